// Package images keeps what a VM boots from: the guest kernel, the initramfs,
// and read-only roots made from Debian or from OCI images. It also formats disks.
//
// Several processes share one directory. A file is built in a locked work directory,
// synced, and renamed into place, so a reader sees all of it or none. Large
// files are named by their content and never change.
package images

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"glovebox/images/internal/failure"
	"glovebox/internal/atomicfile"
	"glovebox/internal/filelock"
)

// formatVersion covers the directory's layout and every record in it.
const formatVersion = 1

// An error that is the caller's to mend matches one of these, or fs.ErrPermission.
var (
	ErrNotFound = failure.ErrNotFound
	ErrInUse    = failure.ErrInUse
	ErrInvalid  = failure.ErrInvalid
	ErrTooLarge = failure.ErrTooLarge
	ErrRegistry = failure.ErrRegistry
)

// Store is an assets directory. It is safe for concurrent use.
type Store struct {
	dir string
	// catalog is nil outside a fleet.
	catalog Catalog
}

// Open checks the directory's format. It creates nothing: the first write does.
func Open(assetsDir string) (*Store, error) {
	dir, err := filepath.Abs(assetsDir)
	if err != nil {
		return nil, err
	}
	s := &Store{dir: dir}
	switch err := readRecord(s.path("format.json"), &header{}); {
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("the assets in %s are root's: run with sudo (%w)", dir, fs.ErrPermission)
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return nil, err
	}
	return s, nil
}

// Dir is the assets directory.
func (s *Store) Dir() string { return s.dir }

func (s *Store) path(elem ...string) string {
	return filepath.Join(s.dir, filepath.Join(elem...))
}

// create makes the directory. Each subdirectory is private too, since the directory
// itself may have been made by someone else with a wider mode.
func (s *Store) create() error {
	if _, err := os.Stat(s.path("format.json")); err == nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(s.dir), 0o755); err != nil {
		return err
	}
	// Nothing here uses "disks", but older readers of this format do.
	for _, sub := range []string{"boot", "disks", "firecracker", "holds", "kernels", "locks", "names", "roots", "work"} {
		if err := os.MkdirAll(s.path(sub), 0o700); err != nil {
			return err
		}
	}
	return writeRecord(s.path("."), s.path("format.json"), header{formatVersion})
}

// lock takes a named lock across processes.
func (s *Store) lock(ctx context.Context, name string, mode filelock.Mode) (*filelock.Lock, error) {
	return filelock.Acquire(ctx, s.path("locks", name), mode)
}

// work makes a scratch directory on the store's file system, and removes those
// whose owners died. A directory's owner holds a lock on it.
func (s *Store) work(ctx context.Context) (dir string, done func(), err error) {
	if err := s.create(); err != nil {
		return "", nil, err
	}
	all, err := s.lock(ctx, "work", filelock.Exclusive)
	if err != nil {
		return "", nil, err
	}
	defer all.Release()
	entries, _ := os.ReadDir(s.path("work"))
	for _, e := range entries {
		if stale, err := filelock.Try(s.path("work", e.Name()), filelock.Existing); err == nil {
			defer func() {
				all.Release()
				_ = stale.Remove() // the next call tries again
			}()
		}
	}
	if dir, err = os.MkdirTemp(s.path("work"), ""); err != nil {
		return "", nil, err
	}
	own, err := filelock.Try(dir, filelock.Existing)
	return dir, func() { _ = own.Remove() }, err
}

// header starts every record.
type header struct {
	Version int `json:"version"`
}

func (h header) version() int { return h.Version }

func readRecord(path string, record interface{ version() int }) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return decodeRecord(path, data, record)
}

func decodeRecord(path string, data []byte, record interface{ version() int }) error {
	err := json.Unmarshal(data, record)
	if v := record.version(); v > formatVersion {
		return fmt.Errorf("%s has format %d, and this Glovebox reads format %d: upgrade it, or use another --assets-dir", path, v, formatVersion)
	}
	if err != nil || record.version() != formatVersion {
		return fmt.Errorf("%s is damaged: remove it and run `glovebox setup`", path)
	}
	return nil
}

func writeRecord(work, path string, record any) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return writeFile(work, path, append(data, '\n'))
}

// writeFile goes through work, so that a crash leaves no stray file beside path.
func writeFile(work, path string, data []byte) error {
	return atomicfile.WriteVia(work, path, data, 0o444)
}

// publish durably moves a finished file into place.
func publish(from, to string, mode fs.FileMode) error {
	if err := os.Chmod(from, mode); err != nil {
		return err
	}
	if err := atomicfile.Sync(from); err != nil {
		return err
	}
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return atomicfile.Sync(filepath.Dir(to))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func hashBytes(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func hashFile(path string) (sum string, size int64, err error) {
	f, err := os.Open(path)
	if err != nil {
		return "", 0, err
	}
	defer f.Close()
	h := sha256.New()
	size, err = io.Copy(h, f)
	return hex.EncodeToString(h.Sum(nil)), size, err
}

// withDiskFix adds the fix to the errors that any write can meet.
func (s *Store) withDiskFix(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return fmt.Errorf("the disk that holds %s is full: free some space, or use another --assets-dir (%w)", s.dir, syscall.ENOSPC)
	}
	return err
}
