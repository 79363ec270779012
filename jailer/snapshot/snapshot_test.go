package snapshot

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"glovebox/internal/must"
)

func TestCopiesKeepContentAndSum(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 30 {
		data := make([]byte, 1+random.IntN(1<<20))
		for range random.IntN(20) {
			at := random.IntN(len(data))
			for i := at; i < min(len(data), at+1+random.IntN(20000)); i++ {
				data[i] = byte(1 + random.IntN(255))
			}
		}
		size := int64(len(data))
		dense, sparse, again := must.TempFile(t, data), must.TempFile(t, nil), must.TempFile(t, nil)
		must.Do(t, sparse.Truncate(size))
		sum := must.Get(sumPages(manifestVersion, dense, size, sparse))(t)
		must.Do(t, CopyExtents(again, sparse, size))
		if !bytes.Equal(must.Get(os.ReadFile(again.Name()))(t), data) {
			t.Fatalf("a copy of %d bytes differs", size)
		}
		if must.Get(sumPages(manifestVersion, again, size, nil))(t) != sum {
			t.Fatalf("a copy of %d bytes has another sum", size)
		}
		at := random.Int64N(size)
		must.Get(again.WriteAt([]byte{data[at] ^ 4}, at))(t)
		if must.Get(sumPages(manifestVersion, again, size, nil))(t) == sum {
			t.Fatalf("a change at %d of %d bytes keeps the sum", at, size)
		}
	}
}

func TestSnapshotVerification(t *testing.T) {
	const mib = 1 << 20
	machine := Machine{Key: "key", VCPUs: 1, MemoryBytes: mib}
	w := must.Get(NewWriter(filepath.Join(t.TempDir(), "snapshot"), machine))(t)
	w.State = must.Get(w.CopyStream(StateName, strings.NewReader("state"), mib))(t)
	w.Memory = new(must.Get(w.CopyFile(MemoryName, must.TempFile(t, bytes.Repeat([]byte{7}, mib)), mib))(t))
	must.Do(t, w.Commit())
	must.Do(t, errors.Join(os.Chmod(w.dir, 0o700), os.Chmod(w.Path(MemoryName), 0o600), os.Chmod(w.Path(manifestName), 0o600)))
	opens := func(key string) bool {
		_, err := Open(w.dir, Machine{Key: key, VCPUs: 1, MemoryBytes: mib}, true)
		if err != nil && !errors.Is(err, ErrBad) {
			t.Fatal(err)
		}
		return err == nil
	}
	if !opens("key") || opens("other") {
		t.Error("only the key that made a snapshot should open it")
	}
	if _, err := must.Get(NewWriter(w.dir, machine))(t).CopyStream(StateName, strings.NewReader(""), 1); err == nil {
		t.Error("a snapshot was overwritten")
	}
	for _, fill := range []byte{7, 8, 7} {
		must.Do(t, os.WriteFile(w.Path(MemoryName), bytes.Repeat([]byte{fill}, mib), 0o600))
		if got := opens("key"); got != (fill == 7) {
			t.Errorf("with memory full of %d, opens is %t", fill, got)
		}
	}
	manifest := must.Get(os.ReadFile(w.Path(manifestName)))(t)
	for i := range len(manifest) - 1 {
		damaged := bytes.Clone(manifest)
		damaged[i] ^= 1
		must.Do(t, os.WriteFile(w.Path(manifestName), damaged, 0o600))
		// A misspelt name of a field that is zero changes nothing.
		if s, err := Open(w.dir, machine, true); err == nil && s.sum() != w.Sum {
			t.Fatalf("accepted %s", damaged)
		}
	}
}
