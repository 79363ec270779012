package snapshot

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"glovebox/internal/must"
)

// Each snapshot is made from the one before, which is gone by then.
func TestChainKeepsContentAndSum(t *testing.T) {
	const pages = 640
	machine := Machine{Key: "key", VCPUs: 1, MemoryBytes: pages * PageSize}
	random, root := rand.New(rand.NewPCG(3, 4)), t.TempDir()
	memory, base := make([]byte, machine.MemoryBytes), Base(filepath.Join(root, "base"))
	for round := range 60 {
		diff := must.TempFile(t, nil)
		must.Do(t, diff.Truncate(machine.MemoryBytes))
		for range random.IntN(12) {
			first := random.IntN(pages)
			run := memory[first*PageSize : min(pages, first+1<<random.IntN(8))*PageSize]
			// With so few values, a page often gets zeros, or what it had.
			for at := 0; at < len(run); at += PageSize {
				run[at] = byte(random.IntN(2 + round%2*200))
			}
			must.Get(diff.WriteAt(run, int64(first)*PageSize))(t)
		}
		w, last := must.Get(NewWriter(filepath.Join(root, "snapshot"), machine))(t), base.Open()
		w.Transient = true
		w.State = must.Get(w.CopyStream(StateName, bytes.NewReader(nil), 1))(t)
		if round%3 == 0 {
			w.Memory = new(must.Get(w.FromPages(MemoryName, machine.MemoryBytes, last, func(put func(int64, []byte) error) (err error) {
				for at := 0; at < len(memory); at += PageSize {
					if page := memory[at:][:PageSize]; !isZero(page) || at%3 == 0 {
						err = errors.Join(err, put(int64(at), page))
					}
				}
				return err
			}))(t))
		} else {
			w.Memory = new(must.Get(w.ApplyDiff(MemoryName, last, diff))(t))
		}
		last.Close()
		must.Do(t, base.Keep(&w.Snapshot, MemoryName, os.Link))
		if !bytes.Equal(must.Get(os.ReadFile(w.Path(MemoryName)))(t), memory) {
			t.Fatalf("round %d has other content", round)
		}
		if want := must.Get(sumPages(manifestVersion, must.TempFile(t, memory), machine.MemoryBytes, nil))(t); w.Memory.Sum != want {
			t.Fatalf("round %d has the sum %d, want %d", round, w.Memory.Sum, want)
		}
		w.Discard()
	}

	must.Do(t, errors.Join(os.Chmod(string(base), 0o600), os.WriteFile(string(base), memory, 0)))
	if base.Open() != nil {
		t.Error("a base that was written to is used")
	}
}

func TestSumDependsOnWherePagesAre(t *testing.T) {
	a, b := bytes.Repeat([]byte{1}, PageSize), bytes.Repeat([]byte{2}, PageSize)
	if pageSum(0, a)+pageSum(PageSize, b) == pageSum(0, b)+pageSum(PageSize, a) {
		t.Error("two pages can change places")
	}
}

func TestVersion1Opens(t *testing.T) {
	const manifest = `{"version":1,"id":"MI7ZOFRV5XIZCFMMUZLRIG2M4Q","key":"key","vcpus":1,"memory_bytes":1048576,` +
		`"disk_bytes_per_second":0,"disk_ops_per_second":0,` +
		`"state":{"inode":10010905,"size":5,"modified":1798236206911724939,"sum":2683484942},` +
		`"memory":{"inode":10010907,"size":1048576,"modified":1798236206914400928,"sum":3548726598},` +
		`"sum":"7e8b458f9653f52cd996e229108982a0"}`
	dir, machine := t.TempDir(), Machine{Key: "key", VCPUs: 1, MemoryBytes: 1 << 20}
	write := func(name string, data []byte) { must.Do(t, os.WriteFile(filepath.Join(dir, name), data, 0o600)) }
	write(manifestName, []byte(manifest))
	write(StateName, []byte("state"))
	write(MemoryName, bytes.Repeat([]byte{7}, 1<<20))
	s, base := must.Get(Open(dir, machine, true))(t), Base(filepath.Join(dir, "base"))
	if must.Do(t, base.Keep(s, MemoryName, os.Link)); base.Open() != nil {
		t.Error("a sum of version 1 would be carried on")
	}
	write(MemoryName, bytes.Repeat([]byte{8}, 1<<20))
	if _, err := Open(dir, machine, true); !errors.Is(err, ErrBad) {
		t.Errorf("with other memory: %v", err)
	}
}
