package process

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"glovebox/internal/must"
)

func TestPagesReadLeavesOutWrittenAndUntouchedOnes(t *testing.T) {
	const size, skipped = 32 << 20, 4 << 20
	f := must.Get(os.Create(filepath.Join(t.TempDir(), "memory")))(t)
	defer f.Close()
	must.Do(t, f.Truncate(size))
	memory := must.Get(unix.Mmap(int(f.Fd()), skipped, size-skipped, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE))(t)
	defer func() { must.Do(t, unix.Munmap(memory)) }()
	const read, written, untouched = 29 << 20, 8 << 20, 16 << 20
	memory[written-skipped] = memory[read-skipped] + 1

	p := &Process{PID: os.Getpid()}
	got := slices.Collect(p.PagesRead("memory", size))
	if !slices.Contains(got, read) || slices.Contains(got, written) || slices.Contains(got, untouched) {
		t.Errorf("the pages are at %v", got)
	}
	if got := slices.Collect(p.PagesRead("memory", 8<<20)); len(got) > 0 {
		t.Errorf("past the limit, it found %v", got)
	}
}
