package filetar

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"testing"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// archiveWithHoles returns a random sparse file, and an archive of it and of one more entry.
func archiveWithHoles(t testing.TB, seed uint64, name string) (content, archive []byte) {
	random := rand.New(rand.NewPCG(seed, 0))
	f, err := os.Create(t.TempDir() + "/f")
	must(t, err)
	defer f.Close()
	size := 1<<20 + random.Int64N(1<<20)
	for range seed % 5 {
		_, err := f.WriteAt(bytes.Repeat([]byte("data"), random.IntN(9000)), random.Int64N(size))
		must(t, err)
	}
	must(t, f.Truncate(size))
	var b bytes.Buffer
	w := NewWriter(&b)
	must(t, w.WriteFile(&tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o644, Size: size}, f))
	must(t, errors.Join(w.WriteHeader(&tar.Header{Name: "last", Mode: 0o644}), w.Close()))
	content, err = os.ReadFile(f.Name())
	must(t, err)
	return content, b.Bytes()
}

func TestHolesAreReadByUsAndByOthers(t *testing.T) {
	const name = "odd \xff name"
	for seed := range uint64(15) {
		content, archive := archiveWithHoles(t, seed, name)
		if len(archive) > 256<<10 {
			t.Errorf("seed %d: the archive has %d bytes", seed, len(archive))
		}
		dir := t.TempDir()
		gnu := exec.Command("tar", "-xC", dir)
		gnu.Stdin = bytes.NewReader(archive)
		must(t, gnu.Run())

		r := NewReader(bytes.NewReader(archive))
		h, err := r.Next()
		must(t, err)
		f, err := os.Create(dir + "/ours")
		must(t, err)
		must(t, errors.Join(r.CopyTo(WithoutZeros{f}), f.Truncate(h.Size), f.Close()))
		if last, err := r.Next(); err != nil || h.Name != name || last.Name != "last" {
			t.Fatalf("seed %d: %q, then %v, %v", seed, h.Name, last, err)
		}

		plain := tar.NewReader(bytes.NewReader(archive))
		_, err = plain.Next()
		must(t, err)
		byGo, _ := io.ReadAll(plain)
		byGNU, _ := os.ReadFile(dir + "/" + name)
		byUs, _ := os.ReadFile(dir + "/ours")
		for reader, got := range map[string][]byte{"archive/tar": byGo, "GNU tar": byGNU, "Reader": byUs} {
			if !bytes.Equal(got, content) {
				t.Errorf("seed %d: %s read other contents", seed, reader)
			}
		}
	}
}

type boundsCheck struct {
	t    *testing.T
	size int64
}

func (b boundsCheck) WriteAt(p []byte, offset int64) (int, error) {
	if offset < 0 || offset > b.size-int64(len(p)) {
		b.t.Fatalf("%d bytes at %d of a file of %d", len(p), offset, b.size)
	}
	return len(p), nil
}

func FuzzReader(f *testing.F) {
	for seed := range uint64(2) {
		_, archive := archiveWithHoles(f, seed, "f")
		f.Add(archive)
	}
	f.Fuzz(func(t *testing.T, archive []byte) {
		r := NewReader(bytes.NewReader(archive))
		for h, err := r.Next(); err == nil; h, err = r.Next() {
			if r.Stored() < 1<<24 {
				_ = r.CopyTo(boundsCheck{t, h.Size})
			}
		}
	})
}
