package sparse

import (
	"bytes"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestCopiesKeepContentAndHoles(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for round := range 20 {
		dir := t.TempDir()
		src, want := filepath.Join(dir, "src"), make([]byte, 4<<20+r.IntN(5000))
		f, err := os.Create(src)
		if err != nil {
			t.Fatal(err)
		}
		_, err = f.WriteAt(make([]byte, 1<<20), 1<<20)
		for range round % 5 {
			at := []int{0, r.IntN(len(want)), len(want) - 3}[r.IntN(3)]
			n := copy(want[at:], bytes.Repeat([]byte{byte(round)}, 1+r.IntN(10_000)))
			_, failed := f.WriteAt(want[at:at+n], int64(at))
			err = errors.Join(err, failed)
		}
		if err := errors.Join(err, f.Truncate(int64(len(want))), f.Close()); err != nil {
			t.Fatal(err)
		}
		for name, c := range map[string]struct {
			copy func(dst, src string) error
			most int64
		}{"copy": {Copy, 3 << 19}, "compact": {Compact, 1 << 19}} {
			dst := filepath.Join(dir, name)
			var st unix.Stat_t
			if err := errors.Join(c.copy(dst, src), unix.Stat(dst, &st)); err != nil {
				t.Fatal(err)
			}
			if got, _ := os.ReadFile(dst); !bytes.Equal(got, want) || st.Blocks*512 > c.most || st.Mode&0o777 != 0o600 {
				t.Errorf("round %d, %s: equal %t, %d bytes allocated, mode %o", round, name, bytes.Equal(got, want), st.Blocks*512, st.Mode)
			}
		}
	}
}

func TestCopyRefuses(t *testing.T) {
	dir := t.TempDir()
	file, fifo := filepath.Join(dir, "file"), filepath.Join(dir, "fifo")
	if err := errors.Join(os.WriteFile(file, []byte("kept"), 0o600), unix.Mkfifo(fifo, 0o600)); err != nil {
		t.Fatal(err)
	}
	if err := Copy(file, file); !errors.Is(err, fs.ErrExist) {
		t.Errorf("onto an existing file: %v", err)
	}
	if err := Copy(filepath.Join(dir, "new"), fifo); err == nil {
		t.Error("a FIFO was copied")
	}
	left, _ := os.ReadDir(dir)
	if got, _ := os.ReadFile(file); string(got) != "kept" || len(left) != 2 {
		t.Errorf("the file holds %q, and the directory %v", got, left)
	}
}
