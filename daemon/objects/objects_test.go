package objects_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/minio/minio-go/v7"

	"glovebox/daemon/fault"
	"glovebox/daemon/objects"
	"glovebox/daemon/quota"
	"glovebox/daemon/store"
	"glovebox/daemon/store/storetest"
	"glovebox/internal/must"
	"glovebox/test/backend"
)

func TestMain(m *testing.M) { backend.Main(m) }

const mib = 1 << 20

type rig struct {
	*objects.Store
	t       *testing.T
	records *store.Store
	s3      *backend.S3
	at      objects.Location
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, records: storetest.OpenFleet(t, backend.SharedPostgres(t), ""), s3: backend.SharedS3(t)}
	r.at = objects.Location{URL: r.s3.URL + "/" + t.Name(), AccessKey: r.s3.AccessKey, SecretKey: r.s3.SecretKey}
	r.Store = must.Get(objects.Open(r.records, r.at, []byte("key")))(t)
	return r
}

func (r *rig) tryPut(scope, holder string, content []byte) error {
	path := filepath.Join(r.t.TempDir(), "file")
	if err := os.WriteFile(path, content, 0o444); err != nil {
		return err
	}
	u, err := r.Put(r.t.Context(), scope, holder, map[string]string{"dir/file": path})
	if err != nil {
		return err
	}
	return r.records.Write(r.t.Context(), func(tx *store.Tx) error { return tx.PutUpload(u) })
}

func (r *rig) put(scope, holder string, content []byte) {
	must.Do(r.t, r.tryPut(scope, holder, content))
}

func (r *rig) get(holder string) (path string, err error) {
	dir := r.t.TempDir()
	u, err := r.records.Upload(r.t.Context(), holder)
	if err == nil {
		err = r.Get(r.t.Context(), u, func(name string) string { return filepath.Join(dir, name) })
	}
	return filepath.Join(dir, "dir/file"), err
}

func (r *rig) check(holder string, want []byte) (path string) {
	r.t.Helper()
	path = must.Get(r.get(holder))(r.t)
	if !bytes.Equal(must.Get(os.ReadFile(path))(r.t), want) {
		r.t.Fatalf("%s came back changed", holder)
	}
	return path
}

func (r *rig) objects() []string {
	return slices.Sorted(maps.Keys(must.Get(r.s3.List(r.t.Context(), r.t.Name()+"/"))(r.t)))
}

func chunks(letters string) (content []byte) {
	for _, letter := range letters {
		content = append(content, bytes.Repeat([]byte{byte(letter)}, mib)...)
	}
	return content
}

func TestFilesComeBackWholeAndSparse(t *testing.T) {
	r, random := newRig(t), rand.New(rand.NewPCG(18, 1))
	for round := range 12 {
		content := make([]byte, []int{0, 1, mib, mib + 1, random.IntN(6 * mib)}[min(round, 4)])
		written := 0
		for range min(len(content), random.IntN(6)) {
			piece := content[random.IntN(len(content)):]
			for i := range piece[:min(len(piece), 1+random.IntN(9000))] {
				piece[i] = byte(random.Uint32())
			}
			written += 4 * 4096
		}
		r.put("a", "holder", content)
		path := r.check("holder", content)
		if mode, used := must.Get(os.Stat(path))(t).Mode(), quota.Allocated(path); mode != 0o444 || used > uint64(written+4096) {
			t.Errorf("round %d: mode %v, and %d bytes on disk for at most %d", round, mode, used, written)
		}
	}
}

func TestOnlyWhatIsLackingIsSentAndNothingIsReadable(t *testing.T) {
	r := newRig(t)
	for _, c := range []struct {
		scope, holder, letters string
		objects                int
	}{{"a", "1", "xx\x00y", 2}, {"a", "1", "xz\x00y", 3}, {"a", "2", "yzx", 3}, {"b", "3", "x", 4}} {
		if r.put(c.scope, c.holder, chunks(c.letters)); len(r.objects()) != c.objects {
			t.Errorf("after %+v there are %d objects", c, len(r.objects()))
		}
	}
	r.put("a", "4", []byte("a secret in the clear"))
	for _, name := range r.objects() {
		object := must.Get(r.s3.Get(t.Context(), name))(t)
		if len(object) > 1000 || strings.Contains(object, "secret") {
			t.Errorf("%s has %d bytes: %.40q", name, len(object), object)
		}
	}
}

func TestDamageIsNamedAndTheNextUploadMendsIt(t *testing.T) {
	r := newRig(t)
	r.put("a", "1", chunks("xy"))
	names := r.objects()
	other := must.Get(r.s3.Get(t.Context(), names[1]))(t)
	for what, damage := range map[string]func() error{
		"cut short": func() error { return r.s3.Put(t.Context(), names[0], "\x01") },
		"swapped":   func() error { return r.s3.Put(t.Context(), names[0], other) },
		"missing": func() error {
			return r.s3.Client.RemoveObject(t.Context(), backend.Bucket, names[0], minio.RemoveObjectOptions{})
		},
	} {
		must.Do(t, damage())
		if _, err := r.get("1"); !errors.Is(err, fault.Damaged) || !strings.Contains(err.Error(), names[0]) {
			t.Errorf("an object that is %s gave %v", what, err)
		}
		r.put("a", what, chunks("yx"))
		r.check("1", chunks("xy"))
	}
	r.at.SecretKey = "wrong"
	r.Store = must.Get(objects.Open(r.records, r.at, []byte("key")))(t)
	if _, err := r.get("1"); !errors.Is(err, fault.ObjectStoreFailing) || !strings.Contains(err.Error(), "403") {
		t.Errorf("a wrong credential gave %v", err)
	}
}

func TestCollectingTakesWhatNothingUsesEvenBesideUploads(t *testing.T) {
	r := newRig(t)
	r.put("a", "1", chunks("xy"))
	r.put("a", "2", chunks("y"))
	r.put("a", "1", chunks("z"))
	if removed := must.Get(r.Collect(t.Context(), 1<<50))(t); removed != 0 {
		t.Errorf("%d went before their time", removed)
	}
	if removed := must.Get(r.Collect(t.Context(), 0))(t); removed != 1 || len(r.objects()) != 2 {
		t.Errorf("%d went, and %d are left", removed, len(r.objects()))
	}
	var collector sync.WaitGroup
	done := make(chan struct{})
	collector.Go(func() {
		for {
			select {
			case <-done:
				return
			default:
				if _, err := r.Collect(t.Context(), 0); err != nil {
					t.Error(err)
				}
			}
		}
	})
	for round := range 40 {
		content := fmt.Append(nil, "content ", round%2)
		r.put("a", "1", content)
		r.check("1", content)
	}
	close(done)
	collector.Wait()
	must.Do(t, r.records.Write(t.Context(), func(tx *store.Tx) error { return errors.Join(tx.DisownSession("1"), tx.DeleteSnapshot("2")) }))
	if must.Get(r.Collect(t.Context(), 0))(t); len(r.objects()) != 0 {
		t.Errorf("left behind: %v", r.objects())
	}
}
