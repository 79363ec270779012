package snapshot

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"glovebox/internal/must"
)

// BenchmarkDiff times the file system's share of a snapshot, with no VM and so no
// emulation. The sizes are those of a default guest after one small command.
func BenchmarkDiff(b *testing.B) {
	const memoryBytes, usedBytes, hotBlocks, hotBytes, runs = 512 << 20, 80 << 20, 90, 64 << 10, 270
	dir, source := b.TempDir(), rand.NewChaCha8([32]byte{})
	random, memory := rand.New(source), make([]byte, memoryBytes)
	must.Get(source.Read(memory[:usedBytes]))(b)
	hot, base := random.Perm(usedBytes / hotBytes)[:hotBlocks], Base(filepath.Join(dir, "base"))

	// dump writes and syncs a memory file as Firecracker does.
	dump := func(fill func(*os.File)) *os.File {
		f := must.Get(os.CreateTemp(dir, ""))(b)
		must.Do(b, errors.Join(os.Remove(f.Name()), f.Truncate(memoryBytes)))
		fill(f)
		must.Do(b, f.Sync())
		return f
	}
	all := func(f *os.File) { must.Get(f.Write(memory))(b) }
	changes := func(f *os.File) {
		for range runs {
			at := hot[random.IntN(hotBlocks)]*hotBytes + random.IntN(14)*PageSize
			memory[at]++
			must.Get(f.WriteAt(memory[at:][:2*PageSize], int64(at)))(b)
		}
	}
	saved := 0
	save := func(store func(*Writer) (File, error)) {
		saved++
		w := must.Get(NewWriter(filepath.Join(dir, strconv.Itoa(saved)), Machine{}))(b)
		w.Memory = new(must.Get(store(w))(b))
		must.Do(b, errors.Join(w.Commit(), base.Keep(&w.Snapshot, MemoryName, os.Link)))
	}
	first := dump(all)
	defer first.Close()
	save(func(w *Writer) (File, error) { return w.CopyFile(MemoryName, first, memoryBytes) })

	var fulls, diffs []time.Duration
	for b.Loop() {
		start := time.Now()
		full := dump(all)
		fulls = append(fulls, time.Since(start))

		start = time.Now()
		diff, last := dump(changes), base.Open()
		save(func(w *Writer) (File, error) { return w.ApplyDiff(MemoryName, last, diff) })
		last.Close()
		must.Do(b, diff.Close())
		diffs = append(diffs, time.Since(start))
		must.Do(b, full.Close())
	}
	p50 := func(times []time.Duration) float64 {
		slices.Sort(times)
		return times[len(times)/2].Seconds() * 1000
	}
	b.ReportMetric(p50(diffs), "diff-ms")
	b.ReportMetric(p50(fulls), "full-ms")
	b.ReportMetric(p50(diffs)/p50(fulls), "ratio")
}
