package images

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"glovebox/images/internal/failure"
	"glovebox/images/oci"
	"glovebox/internal/atomicfile"
	"glovebox/internal/filelock"
)

// Remove deletes one of the tenant's own names, and the root with its last
// name. It refuses to take the last name from a held image.
func (s *Store) Remove(ctx context.Context, tenant, name string) error {
	if err := checkName(tenant, name); err != nil {
		return err
	}
	remove := s.removeName
	if s.catalog != nil {
		remove = s.catalog.Remove
	}
	switch inUse, err := remove(ctx, tenant, oci.ShortName(name)); {
	case inUse:
		return failure.New(ErrInUse, "the image %q is in use: end the sessions that run on it, paused ones too, and remove their snapshots", name)
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	if _, err := s.own(Shared, name); err == nil {
		return failure.New(fs.ErrPermission, "the image %q is shared: only the operator can remove it", name)
	}
	return failure.New(ErrNotFound, "there is no image %q: see `glovebox image list`", name)
}

// removeName is Catalog.Remove for the directory's own names.
func (s *Store) removeName(ctx context.Context, tenant, name string) (inUse bool, _ error) {
	if err := s.create(); err != nil {
		return false, err
	}
	lock, err := s.lock(ctx, "catalog", filelock.Exclusive)
	if err != nil {
		return false, err
	}
	defer lock.Release()
	image, err := s.own(tenant, name)
	if err != nil {
		return false, err
	}
	names, err := s.nameCounts()
	if inUse = s.held(image.Digest) && names[image.Path] == 1; err != nil || inUse {
		return inUse, err
	}
	if err := os.Remove(s.namePath(tenant, name)); err != nil {
		return false, err
	}
	if err := atomicfile.Sync(s.scope(tenant)); err != nil {
		return false, err
	}
	s.collect()
	return false, nil
}

// RemoveTenant deletes all of a tenant's names. A held root stays until it is free.
// A fleet's go with the tenant's record.
func (s *Store) RemoveTenant(tenant string) error {
	if tenant == Shared {
		return failure.New(ErrInvalid, "the shared images belong to no tenant")
	}
	if s.catalog != nil || !exists(s.scope(tenant)) {
		return nil
	}
	lock, err := s.lock(context.Background(), "catalog", filelock.Exclusive)
	if err != nil {
		return err
	}
	defer lock.Release()
	if err := errors.Join(os.RemoveAll(s.scope(tenant)), atomicfile.Sync(s.path("names"))); err != nil {
		return err
	}
	s.collect()
	return nil
}

// nameCounts says how many names each root's path has.
func (s *Store) nameCounts() (map[string]int, error) {
	dirs, err := os.ReadDir(s.path("names"))
	if err != nil {
		return nil, err
	}
	counts := map[string]int{}
	for _, d := range dirs {
		some, err := s.readScope(s.path("names", d.Name()))
		if err != nil {
			return nil, err
		}
		for _, image := range some {
			counts[image.Path]++
		}
	}
	return counts, nil
}

// collect removes the roots with no name and no holder, and nothing if a
// record is unreadable. The caller has the catalog's lock, exclusively.
func (s *Store) collect() {
	names, err := s.nameCounts()
	if err != nil || s.catalog != nil { // a fleet's are evicted
		return
	}
	roots, _ := os.ReadDir(s.path("roots"))
	for _, e := range roots {
		sum, _, _ := strings.Cut(e.Name(), ".")
		if names[s.RootPath(sum)] == 0 && !s.held(sum) {
			_ = os.Remove(s.path("roots", e.Name()))
			_ = os.Remove(s.path("holds", sum))
		}
	}
}

func (s *Store) held(digest string) bool {
	holders, err := os.ReadDir(s.path("holds", digestHex(digest)))
	return len(holders) > 0 || err != nil && !errors.Is(err, fs.ErrNotExist)
}

func (s *Store) holdPath(digest, holder string) (string, error) {
	if !oci.IsDigest(digest) || holder == "" {
		return "", fmt.Errorf("hold %q for %q: %w digest or holder", digest, holder, ErrInvalid)
	}
	return s.path("holds", digestHex(digest), "by-"+url.PathEscape(holder)), nil
}

// Hold keeps an image's root until holder releases it, across restarts. It can
// be repeated, and wraps ErrNotFound if the image went after Resolve.
func (s *Store) Hold(digest, holder string) error {
	path, err := s.holdPath(digest, holder)
	if err == nil {
		err = s.fetch(digest)
	}
	if err != nil {
		return err
	}
	lock, err := s.lock(context.Background(), "catalog", filelock.Shared)
	if err != nil {
		return err
	}
	defer lock.Release()
	if !exists(s.RootPath(digest)) {
		return failure.New(ErrNotFound, "the image %s was removed: import it again", digest)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(path, nil, 0o600)
}

// Release ends a Hold, if there is one. A root that has lost its name meanwhile
// goes with the next import or removal.
func (s *Store) Release(digest, holder string) error {
	path, err := s.holdPath(digest, holder)
	if err != nil {
		return err
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
