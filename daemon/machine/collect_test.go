package machine

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"glovebox/daemon/quota"
	"glovebox/daemon/store"
	"glovebox/images"
	"glovebox/internal/filelock"
	"glovebox/internal/must"
	"glovebox/jailer"
	v1 "glovebox/proto/glovebox/v1"
)

func writeAged(t *testing.T, path string, size int, age time.Duration) {
	t.Helper()
	must.Do(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must.Do(t, os.WriteFile(path, []byte(strings.Repeat("x", size)), 0o600))
	must.Do(t, os.Chtimes(path, time.Time{}, time.Now().Add(-age)))
}

func wantDirs(t *testing.T, dir string, want ...string) {
	t.Helper()
	var got []string
	for _, entry := range must.Get(os.ReadDir(dir))(t) {
		if entry.IsDir() {
			got = append(got, entry.Name())
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("%s holds %q, want %q", dir, got, want)
	}
}

func TestATenantsTemplatesAreBoundedAndGoWithIt(t *testing.T) {
	assets := must.Get(images.Open(t.TempDir()))(t)
	add := func(tenant, key string, age time.Duration) template {
		made := templateID{tenant, key}.in(assets)
		writeAged(t, made.memory(), 1<<20, 0)
		writeAged(t, made.lockFile(), 0, age)
		return made
	}
	add("neighbour", "oldest", 9*time.Hour)
	busy := add("a", "busy", 5*time.Hour)
	for key, hours := range map[string]time.Duration{"old": 4, "older": 6, "recent": 2, "new": 1} {
		add("a", key, hours*time.Hour)
	}
	restoring := must.Get(filelock.Try(busy.lockFile(), filelock.Shared))(t)
	must.Do(t, evictTemplates(quota.TemplateDir(assets, "a"), 3<<20+512<<10))
	wantDirs(t, quota.TemplateDir(assets, "a"), "busy", "new", "recent")

	restoring.Release()
	must.Do(t, RemoveTemplates(t.Context(), assets, "a"))
	wantDirs(t, quota.TemplateDir(assets, ""), "neighbour")
	wantDirs(t, quota.TemplateDir(assets, "neighbour"), "oldest")
}

func openStore(t *testing.T) *store.Store {
	s := must.Get(store.Open(t.Context(), t.TempDir()))(t)
	t.Cleanup(func() { s.Close() })
	return s
}

// version1 is a VM's record as the first release wrote it.
const version1 = `{"folder":"s","vmm_dir":"/old/vmm/qemu-running","image_digest":"sha256:3",` +
	`"spec":{"id":"v","uid":70000,"vcpus":1,"memory_bytes":134217728,"root":"/old/roots/3","disk":"/old/sessions/s/disk"}}`

func TestAVersion1RecordIsFoundWhereItsFilesAreNow(t *testing.T) {
	s, assets := openStore(t), must.Get(images.Open(t.TempDir()))(t)
	must.Do(t, s.Write(t.Context(), func(tx *store.Tx) error { return tx.InsertVM("v", "dead", "s", []byte(version1)) }))
	h := &Host{cfg: Config{Store: s, Images: assets, StateDir: "/new"}}
	v := must.Get(h.Inherit(t.Context(), "dead"))(t)[0]
	spec := h.spec(v.record)
	if v.ID() != "v" || v.Dir() != "s" || v.record.VMM != "qemu-running" || spec.UID != 70000 || spec.Disk != "/new/sessions/s/disk" || spec.Root != assets.RootPath("sha256:3") {
		t.Errorf("the record is %+v, with the spec %+v", v.record, spec)
	}
}

func TestOnlyVMMCopiesThatNoOneNeedsAreCollected(t *testing.T) {
	s := openStore(t)
	c := &vmmCopies{dir: t.TempDir()}
	c.current = func() (choice, error) {
		return choice{info: jailer.Info{Dir: filepath.Join(c.dir, "qemu-current")}}, nil
	}
	for _, name := range []string{"current", "running", "paused", "upgraded", "unused", "elsewhere", "unmarked"} {
		writeAged(t, filepath.Join(c.dir, "qemu-"+name, "vmm.json"), 1, 2*vmmRetention)
		if name != "unmarked" {
			writeAged(t, filepath.Join(c.dir, ".used-qemu-"+name), 0, 2*vmmRetention)
		}
	}
	writeAged(t, filepath.Join(c.dir, ".used-qemu-elsewhere"), 0, vmmRetention/2)
	must.Do(t, s.Write(t.Context(), func(tx *store.Tx) error {
		for id, shape := range []string{`"vmm":"qemu-paused"`, `"vmm_dir":"/old/vmm/qemu-upgraded"`} {
			row := store.Session{Info: &v1.Session{Id: fmt.Sprint(id), Tenant: "default"}, Detail: []byte(`{"shape":{` + shape + `}}`)}
			if err := tx.InsertSession(row, "daemon", store.Origin{}); err != nil {
				return err
			}
		}
		return tx.InsertVM("v", "daemon", "s", []byte(version1))
	}))
	for range 2 {
		must.Do(t, c.collect(t.Context(), s))
		wantDirs(t, c.dir, "qemu-current", "qemu-elsewhere", "qemu-paused", "qemu-running", "qemu-unmarked", "qemu-upgraded")
	}
}
