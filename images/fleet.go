package images

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"glovebox/images/internal/failure"
	"glovebox/images/oci"
	"glovebox/internal/filelock"
)

// The names of an image's files in a Catalog.
const rootName, configName = "root.squashfs", "config.json"

// Catalog has a fleet's images. The directory is then only a cache of their roots.
// A record is a name's, and opaque. What is absent is fs.ErrNotExist.
type Catalog interface {
	// Records returns a tenant's own, by name.
	Records(tenant string) ([][]byte, error)
	Record(tenant, name string) ([]byte, error)
	// Add stores an image's files, which are paths by their names, and then its record. admit,
	// if not nil, may refuse the image while no other of the tenant's can be added.
	Add(ctx context.Context, image Image, files map[string]string, admit func() error) error
	// Remove leaves the last name of an image that is in use.
	Remove(ctx context.Context, tenant, name string) (inUse bool, err error)
	// Fetch writes an image's files into dir.
	Fetch(ctx context.Context, digest, dir string) error
	// Size is that of an image's files, whether or not it has a name.
	Size(digest string) (int64, error)
}

// InFleet returns the same directory as a cache of a fleet's images. Its own names are hidden.
func (s *Store) InFleet(c Catalog) *Store { return &Store{dir: s.dir, catalog: c} }

func (s *Store) decodeName(record []byte, err error) (Image, error) {
	var r nameRecord
	if err == nil {
		err = decodeRecord("an image's record in the fleet's database", record, &r)
	}
	return s.imageOf(r), err
}

// Record returns what a Catalog keeps of the image.
func (m Image) Record() []byte {
	record, _ := json.Marshal(nameRecord{header{formatVersion}, m.Config, m.Name, m.Tenant, m.Digest, m.Size, m.Source, m.Created}) // cannot fail for this type
	return record
}

// Files returns the paths of an image's files, by their names in a Catalog.
func (s *Store) Files(digest string) map[string]string {
	return map[string]string{rootName: s.RootPath(digest), configName: s.configPath(digest)}
}

// ShareStock gives the fleet this directory's stock images, unless it has newer ones or others of those names.
func (s *Store) ShareStock(ctx context.Context) error {
	for _, name := range StockNames() {
		ours, err := (&Store{dir: s.dir}).Stock(name)
		if err != nil {
			continue
		}
		theirs, err := s.find(Shared, name)
		if errors.Is(err, fs.ErrNotExist) || err == nil && theirs.IsStock() && theirs.Digest != ours.Digest && theirs.Created.Before(ours.Created) {
			err = s.catalog.Add(ctx, ours, s.Files(ours.Digest), nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// fetch makes sure that the directory has a fleet's image, and marks it as used.
func (s *Store) fetch(digest string) error {
	if s.catalog == nil || os.Chtimes(s.configPath(digest), time.Time{}, time.Now()) == nil && exists(s.RootPath(digest)) {
		return nil
	}
	// A caller that gives up leaves the image for the next.
	ctx := context.Background()
	work, done, err := s.work(ctx)
	if err != nil {
		return err
	}
	defer done()
	lock, err := s.lock(ctx, "fetch-"+digestHex(digest)[:2], filelock.Exclusive)
	if err != nil {
		return err
	}
	defer lock.Release()
	if exists(s.configPath(digest)) && exists(s.RootPath(digest)) {
		return nil
	}
	if err := s.catalog.Fetch(ctx, digest, work); errors.Is(err, fs.ErrNotExist) {
		return failure.New(ErrNotFound, "the image %s was removed: import it again", digest)
	} else if err != nil {
		return s.withDiskFix(err)
	}
	return errors.Join(publish(filepath.Join(work, configName), s.configPath(digest), 0o444), publish(filepath.Join(work, rootName), s.RootPath(digest), 0o444))
}

// Cached is a root that could be fetched again.
type Cached struct {
	Digest string
	Bytes  int64
	Used   time.Time
}

// Cached lists the roots that nothing on this host holds, and that the directory has no name for.
func (s *Store) Cached() (all []Cached, _ error) {
	names, err := s.nameCounts()
	if err != nil {
		return nil, err
	}
	roots, err := os.ReadDir(s.path("roots"))
	for _, e := range roots {
		sum, isRoot := strings.CutSuffix(e.Name(), ".squashfs")
		if root, err := e.Info(); err == nil && isRoot && names[s.RootPath(sum)] == 0 && !s.held(sum) {
			c := Cached{Digest: "sha256:" + sum, Bytes: root.Size()}
			if config, err := os.Stat(s.configPath(sum)); err == nil {
				c.Used = config.ModTime()
			}
			all = append(all, c)
		}
	}
	return all, err
}

// Evict removes one of those, unless it has been held since.
func (s *Store) Evict(ctx context.Context, digest string) error {
	lock, err := s.lock(ctx, "catalog", filelock.Exclusive)
	if err != nil {
		return err
	}
	defer lock.Release()
	if !oci.IsDigest(digest) || s.held(digest) {
		return nil
	}
	return errors.Join(os.RemoveAll(s.RootPath(digest)), os.RemoveAll(s.configPath(digest)), os.RemoveAll(s.path("holds", digestHex(digest))))
}

// ReleaseAll is Release for a holder whose image is not known.
func (s *Store) ReleaseAll(holder string) (err error) {
	held, _ := os.ReadDir(s.path("holds")) // a missing directory has none
	for _, e := range held {
		err = errors.Join(err, s.Release("sha256:"+e.Name(), holder))
	}
	return err
}
