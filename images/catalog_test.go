package images

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"glovebox/images/internal/check"
	"glovebox/images/oci"
	"glovebox/internal/must"
)

func tryAdd(s *Store, tenant, name, content string) (Image, error) {
	work, done, err := s.work(context.Background())
	if err != nil {
		return Image{}, err
	}
	defer done()
	root := filepath.Join(work, "root")
	if err := os.WriteFile(root, []byte(content), 0o600); err != nil {
		return Image{}, err
	}
	return s.add(context.Background(), work, root, nameRecord{Tenant: tenant, Name: name, Config: oci.Config{User: "app"}}, nil)
}

func addTestImage(t *testing.T, s *Store, tenant, name, content string) Image {
	t.Helper()
	image, err := tryAdd(s, tenant, name, content)
	must.Do(t, err)
	return image
}

func TestTenantsSeeTheirOwnThenShared(t *testing.T) {
	s := newStore(t)
	_, err := s.Resolve("acme", "")
	check.WantError(t, err, ErrNotFound, "glovebox setup")
	shared, own := addTestImage(t, s, Shared, "app", "shared"), addTestImage(t, s, "acme", "app:latest", "own")
	addTestImage(t, s, "acme", "private", "own")
	for _, c := range [][3]string{
		{"acme", "app", own.Digest}, {"acme", own.Digest, own.Digest}, {"other", "app:latest", shared.Digest}, {"shared", "app", shared.Digest},
		{"other", "private", ""}, {"other", own.Digest, ""}, {Shared, "private", ""}, {"other", "../acme/private", ""},
	} {
		if got, err := s.Resolve(c[0], c[1]); got.Digest != c[2] || errors.Is(err, ErrNotFound) != (c[2] == "") {
			t.Errorf("%q resolves %q to %q, %v", c[0], c[1], got.Digest, err)
		}
	}
	check.WantError(t, s.Remove(t.Context(), "other", "app"), fs.ErrPermission, "only the operator")
	check.WantError(t, s.Remove(t.Context(), "other", "private"), ErrNotFound, "image list")
	check.WantError(t, s.Remove(t.Context(), Shared, Base), ErrInvalid, "setup --refresh")
	must.Do(t, s.RemoveTenant("acme"))
	if all, _ := s.List("acme"); len(all) != 1 || all[0].Digest != shared.Digest || exists(own.Path) {
		t.Errorf("after its removal, the tenant has %v", all)
	}
	for path, want := range map[string]fs.FileMode{shared.Path: 0o444, s.dir: 0o700, s.path("roots"): 0o700} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: %v, %v", path, info, err)
		}
	}
}

func TestHeldImageStays(t *testing.T) {
	s := newStore(t)
	image := addTestImage(t, s, Shared, "app", "1")
	addTestImage(t, s, Shared, "alias", "1")
	must.Do(t, errors.Join(s.Hold(image.Digest, "a"), s.Hold(image.Digest, "a"), s.Hold(image.Digest, "../b")))
	must.Do(t, s.Remove(t.Context(), Shared, "alias"))
	must.Do(t, errors.Join(s.Release(image.Digest, "a"), s.Release(image.Digest, "a")))
	check.WantError(t, s.Remove(t.Context(), Shared, "app"), ErrInUse, "in use")
	addTestImage(t, s, Shared, "app", "2")
	if !exists(image.Path) {
		t.Fatal("the held root went with its name")
	}
	must.Do(t, errors.Join(s.Release(image.Digest, "../b"), s.Remove(t.Context(), Shared, "app")))
	wantNothingStored(t, s)
	check.WantError(t, s.Hold(image.Digest, "late"), ErrNotFound, "was removed")
}

func TestHoldRacesRemove(t *testing.T) {
	s := newStore(t)
	var wg sync.WaitGroup
	for worker := range 4 {
		wg.Go(func() {
			holder := fmt.Sprint(worker)
			for range 10 {
				image, err := tryAdd(s, Shared, "app", "1")
				if err != nil {
					t.Error(err)
				}
				held := s.Hold(image.Digest, holder) == nil
				_ = s.Remove(t.Context(), Shared, "app")
				if held && !exists(image.Path) {
					t.Error("a held root was removed")
				}
				_ = s.Release(image.Digest, holder)
				_ = s.Remove(t.Context(), Shared, "app")
			}
		})
	}
	wg.Wait()
}

func TestNamesAndQuota(t *testing.T) {
	s, app := newStore(t), imageOf(t, entries{file("a", "1")})
	for _, name := range []string{"-x", "a b", "a\x1b[2J", "sha256:00", "base", "base:latest"} {
		_, err := importImage(t, s, app, Options{Name: name})
		check.WantError(t, err, ErrInvalid, "")
	}
	_, err := importImage(t, s, app, Options{Tenant: "acme", Limits: Limits{TenantBytes: 100}})
	check.WantError(t, err, ErrTooLarge, "glovebox image rm")
	wantNothingStored(t, s)
	one := Options{Tenant: "acme", Name: "base", Limits: Limits{TenantImages: 1}}
	for range 2 {
		_, err = importImage(t, s, app, one)
		must.Do(t, err)
	}
	one.Name = "second"
	_, err = importImage(t, s, app, one)
	check.WantError(t, err, ErrTooLarge, "may keep 1 images")
}

func TestAReplacedImageCountsWhileItIsInUse(t *testing.T) {
	s := newStore(t)
	shared, old := addTestImage(t, s, Shared, "base", "shared"), addTestImage(t, s, "acme", "app", "old")
	must.Do(t, s.Hold(old.Digest, "session"))
	inUse := []string{shared.Digest, old.Digest, old.Digest}
	o := Options{Tenant: "acme", Name: "app", InUse: inUse, Limits: Limits{TenantImages: 1}}
	app := imageOf(t, entries{file("a", "1")})
	_, err := importImage(t, s, app, o)
	check.WantError(t, err, ErrTooLarge, "a replaced one")
	o.Limits.TenantImages = 2
	added := must.Get(importImage(t, s, app, o))(t)
	if got := must.Get(s.KeptBytes("acme", inUse))(t); got != old.Size+added.Size {
		t.Errorf("the tenant keeps %d bytes, want %d and %d", got, old.Size, added.Size)
	}
}

func TestWorkOfTheDeadIsRemoved(t *testing.T) {
	s := newStore(t)
	live, done, err := s.work(t.Context())
	must.Do(t, err)
	defer done()
	must.Do(t, os.MkdirAll(s.path("work", "dead", "half"), 0o700))
	addTestImage(t, s, Shared, "app", "1")
	if exists(s.path("work", "dead")) || !exists(live) {
		t.Error("the wrong work directory was removed")
	}
}

func TestOtherFormatsAreRefused(t *testing.T) {
	for content, text := range map[string]string{`{"version":2}`: "upgrade it", `{"vers`: "damaged", `{}`: "damaged"} {
		dir := t.TempDir()
		must.Do(t, os.WriteFile(filepath.Join(dir, "format.json"), []byte(content), 0o600))
		_, err := Open(dir)
		check.WantError(t, err, nil, text)
	}
}
