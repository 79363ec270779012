package images

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"glovebox/images/internal/failure"
	"glovebox/images/oci"
	"glovebox/internal/atomicfile"
	"glovebox/internal/filelock"
)

// Shared stands in a tenant's place for the images that every tenant sees.
const Shared = ""

// Image is a read-only root with the defaults of the processes that run on it.
type Image struct {
	Name string
	// Digest covers the root's bytes and the Config.
	Digest string
	Path   string
	oci.Config
	Size int64
	// Tenant owns the name.
	Tenant string
	// Source says where the image came from, for people.
	Source  string
	Created time.Time
}

// configRecord lies beside a root, and outlasts its names as the root does.
type configRecord struct {
	header
	oci.Config
}

// nameRecord is names/<hash of tenant>/<hash of name>.json.
type nameRecord struct {
	header
	oci.Config
	Name    string    `json:"name"`
	Tenant  string    `json:"tenant"`
	Digest  string    `json:"digest"`
	Size    int64     `json:"size"`
	Source  string    `json:"source"`
	Created time.Time `json:"created"`
}

var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:/@-]{0,254}$`)

// checkName refuses a name that tenant may not write.
func checkName(tenant, name string) error {
	if !namePattern.MatchString(name) || strings.HasPrefix(name, "sha256:") {
		return failure.New(ErrInvalid, "%.300q cannot name an image: use up to 255 letters, digits and ._:/@- and start with a letter or digit, but not with sha256:", name)
	}
	if tenant == Shared && oci.ShortName(name) == Base {
		return failure.New(ErrInvalid, "the image %q belongs to `glovebox setup`: choose another name, or rebuild it with `glovebox setup --refresh`", Base)
	}
	return nil
}

func (s *Store) scope(tenant string) string {
	if tenant == Shared {
		return s.path("names", "shared")
	}
	return s.path("names", hashBytes([]byte(tenant)))
}

func (s *Store) namePath(tenant, name string) string {
	return filepath.Join(s.scope(tenant), hashBytes([]byte(oci.ShortName(name)))+".json")
}

func digestHex(digest string) string { return strings.TrimPrefix(digest, "sha256:") }

// RootPath is the file of the image with this digest.
func (s *Store) RootPath(digest string) string {
	return s.path("roots", digestHex(digest)+".squashfs")
}

func (s *Store) configPath(digest string) string {
	return s.path("roots", digestHex(digest)+".json")
}

func (s *Store) readName(path string) (Image, error) {
	var r nameRecord
	if err := readRecord(path, &r); err != nil {
		return Image{}, err
	}
	return s.imageOf(r), nil
}

// own returns one of a tenant's own images, or fs.ErrNotExist.
func (s *Store) own(tenant, name string) (Image, error) {
	if s.catalog != nil {
		return s.decodeName(s.catalog.Record(tenant, oci.ShortName(name)))
	}
	return s.readName(s.namePath(tenant, name))
}

// allOwn returns a tenant's own images, by name.
func (s *Store) allOwn(tenant string) (all []Image, _ error) {
	if s.catalog == nil {
		return s.readScope(s.scope(tenant))
	}
	records, err := s.catalog.Records(tenant)
	for _, record := range records {
		var image Image
		image, err = s.decodeName(record, err)
		all = append(all, image)
	}
	return all, err
}

func (s *Store) imageOf(r nameRecord) Image {
	return Image{
		Name: r.Name, Digest: r.Digest, Path: s.RootPath(r.Digest), Config: r.Config,
		Size: r.Size, Tenant: r.Tenant, Source: r.Source, Created: r.Created,
	}
}

// Config returns the settings of an image that has a name or is held.
func (s *Store) Config(digest string) (oci.Config, error) {
	if !oci.IsDigest(digest) {
		return oci.Config{}, failure.New(ErrInvalid, "%.80q is not an image's digest", digest)
	}
	var r configRecord
	if err := readRecord(s.configPath(digest), &r); err != nil {
		return oci.Config{}, fmt.Errorf("read the image's settings: %w", err)
	}
	return r.Config, nil
}

func (s *Store) readScope(dir string) ([]Image, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var all []Image
	for _, e := range entries {
		image, err := s.readName(filepath.Join(dir, e.Name()))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		all = append(all, image)
	}
	slices.SortFunc(all, func(a, b Image) int { return cmp.Compare(a.Name, b.Name) })
	return all, nil
}

func scopes(tenant string) []string { return slices.Compact([]string{tenant, Shared}) }

// List returns a tenant's own images and then the shared ones, each by name.
func (s *Store) List(tenant string) ([]Image, error) {
	var all []Image
	for _, t := range scopes(tenant) {
		some, err := s.allOwn(t)
		if err != nil {
			return nil, err
		}
		all = append(all, some...)
	}
	return all, nil
}

// Resolve finds an image by name or digest, among the tenant's own and then
// the shared ones. The empty name is Base. Its root is then in the directory.
func (s *Store) Resolve(tenant, name string) (Image, error) {
	name = cmp.Or(name, Base)
	image, err := s.find(tenant, name)
	if err == nil {
		err = s.fetch(image.Digest)
	}
	if err == nil {
		_, err = os.Stat(image.Path)
	}
	switch {
	case !errors.Is(err, fs.ErrNotExist):
		return image, err
	case oci.ShortName(name) == Base:
		return Image{}, failure.New(ErrNotFound, "the base image is not installed: run `glovebox setup`")
	case slices.Contains(StockNames(), oci.ShortName(name)):
		return Image{}, notInstalled(oci.ShortName(name))
	}
	return Image{}, failure.New(ErrNotFound, "there is no image %.300q: see `glovebox image list`, or add it with `glovebox image import` or `image build`", name)
}

func (s *Store) find(tenant, name string) (Image, error) {
	if oci.IsDigest(name) {
		all, err := s.List(tenant)
		if i := slices.IndexFunc(all, func(m Image) bool { return m.Digest == name }); i >= 0 {
			return all[i], nil
		}
		return Image{}, cmp.Or(err, fs.ErrNotExist)
	}
	image, err := s.own(tenant, name)
	if tenant != Shared && errors.Is(err, fs.ErrNotExist) {
		return s.own(Shared, name)
	}
	return image, err
}

// add stores a finished root and points the record's name at it. The root goes
// in first, so a crash leaves only a file for collect. admit, if not nil, may
// refuse the image while no other can be added.
func (s *Store) add(ctx context.Context, work, root string, r nameRecord, admit func(size int64) error) (Image, error) {
	sum, size, err := hashFile(root)
	if err != nil {
		return Image{}, err
	}
	settings, err := json.Marshal(r.Config)
	if err != nil {
		return Image{}, err
	}
	r.Version, r.Name, r.Size, r.Created = formatVersion, oci.ShortName(r.Name), size, time.Now().UTC()
	r.Digest = "sha256:" + hashBytes(append([]byte(sum), settings...))
	// Session starts wait on the lock, so the slow sync comes before it.
	if err := atomicfile.Sync(root); err != nil {
		return Image{}, err
	}
	check := func() error {
		if admit == nil {
			return nil
		}
		return admit(size)
	}
	lock, err := s.lock(ctx, "catalog", filelock.Exclusive)
	if err != nil {
		return Image{}, err
	}
	defer lock.Release()
	if err := check(); err != nil {
		return Image{}, err
	}
	defer s.collect()
	if !exists(s.RootPath(r.Digest)) {
		if err := publish(root, s.RootPath(r.Digest), 0o444); err != nil {
			return Image{}, err
		}
	}
	if err := writeRecord(work, s.configPath(r.Digest), configRecord{r.header, r.Config}); err != nil {
		return Image{}, err
	}
	if s.catalog != nil {
		lock.Release()
		return s.imageOf(r), s.catalog.Add(ctx, s.imageOf(r), s.Files(r.Digest), check)
	}
	if err := os.MkdirAll(s.scope(r.Tenant), 0o700); err != nil {
		return Image{}, err
	}
	if err := writeRecord(work, s.namePath(r.Tenant, r.Name), r); err != nil {
		return Image{}, err
	}
	return s.readName(s.namePath(r.Tenant, r.Name))
}
