// Package images keeps what a VM boots from: the guest kernel, the initramfs,
// read-only roots made from Debian or from OCI images, and empty scratch disks.
//
// Several processes share one folder. A file is built in a locked work folder,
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
	"time"

	"golang.org/x/sys/unix"
)

// formatVersion covers the folder's layout and every record in it.
const formatVersion = 1

var (
	// ErrNotFound means that an image, the kernel or Firecracker is not there.
	ErrNotFound = errors.New("not found")
	// ErrInUse means that a session holds the image.
	ErrInUse = errors.New("in use")
	// ErrInvalid means that a name, an archive or a layer is malformed.
	ErrInvalid = errors.New("invalid")
	// ErrTooLarge means that an image is past one of its Limits.
	ErrTooLarge = errors.New("too large")
)

// kindError matches a sentinel without repeating its text.
type kindError struct{ kind, error error }

func (e kindError) Error() string   { return e.error.Error() }
func (e kindError) Unwrap() []error { return []error{e.kind, e.error} }

func failf(kind error, format string, args ...any) error {
	return kindError{kind, fmt.Errorf(format, args...)}
}

// Store is an assets folder. It is safe for concurrent use.
type Store struct{ dir string }

// Open checks the folder's format. It creates nothing: the first write does.
func Open(assetsDir string) (*Store, error) {
	dir, err := filepath.Abs(assetsDir)
	if err != nil {
		return nil, err
	}
	s := &Store{dir}
	switch err := readRecord(s.path("format.json"), &header{}); {
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("the assets in %s are root's: run with sudo (%w)", dir, fs.ErrPermission)
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return nil, err
	}
	return s, nil
}

// Dir is the assets folder.
func (s *Store) Dir() string { return s.dir }

func (s *Store) path(elem ...string) string {
	return filepath.Join(s.dir, filepath.Join(elem...))
}

// create makes the folder. Each subfolder is private too, since the folder
// itself may have been made by someone else with a wider mode.
func (s *Store) create() error {
	if _, err := os.Stat(s.path("format.json")); err == nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(s.dir), 0o755); err != nil {
		return err
	}
	for _, sub := range []string{"boot", "disks", "firecracker", "holds", "kernels", "locks", "names", "roots", "work"} {
		if err := os.MkdirAll(s.path(sub), 0o700); err != nil {
			return err
		}
	}
	return writeRecord(s.path("work"), s.path("format.json"), header{formatVersion})
}

// lock takes a named lock across processes. It calls waiting, if that is not
// nil, once before it first blocks.
func (s *Store) lock(ctx context.Context, name string, how int, waiting func()) (unlock func(), err error) {
	f, err := os.OpenFile(s.path("locks", name), os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	for delay := time.Millisecond; ; delay = min(2*delay, 100*time.Millisecond) {
		err := unix.Flock(int(f.Fd()), how|unix.LOCK_NB)
		if err == nil {
			return func() { release(f) }, nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) {
			f.Close()
			return nil, fmt.Errorf("lock %s: %w", f.Name(), err)
		}
		if waiting != nil {
			waiting()
			waiting = nil
		}
		select {
		case <-ctx.Done():
			f.Close()
			return nil, ctx.Err()
		case <-time.After(delay):
		}
	}
}

// release unlocks before it closes: a child between fork and exec shares the lock.
func release(f *os.File) {
	_ = unix.Flock(int(f.Fd()), unix.LOCK_UN)
	f.Close()
}

// work makes a scratch folder on the store's file system, and removes those
// whose owners died. A folder's owner holds a lock on it.
func (s *Store) work(ctx context.Context) (dir string, done func(), err error) {
	if err := s.create(); err != nil {
		return "", nil, err
	}
	unlock, err := s.lock(ctx, "work", unix.LOCK_EX, nil)
	if err != nil {
		return "", nil, err
	}
	var stale []*os.File
	entries, _ := os.ReadDir(s.path("work"))
	for _, e := range entries {
		if !e.IsDir() {
			continue
		}
		if f, err := claim(s.path("work", e.Name())); err == nil {
			stale = append(stale, f)
		}
	}
	var own *os.File
	if dir, err = os.MkdirTemp(s.path("work"), ""); err == nil {
		own, err = claim(dir)
	}
	unlock()
	discard := func(f *os.File) {
		_ = os.RemoveAll(f.Name())
		release(f)
	}
	for _, f := range stale {
		discard(f)
	}
	if err != nil {
		return "", nil, err
	}
	return dir, func() { discard(own) }, nil
}

func claim(dir string) (*os.File, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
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
	err = json.Unmarshal(data, record)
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

func writeFile(work, path string, data []byte) error {
	f, err := os.CreateTemp(work, "file")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(data)
	if err = errors.Join(err, f.Close()); err != nil {
		return err
	}
	return publish(f.Name(), path, 0o444)
}

// publish durably moves a finished file into place.
func publish(from, to string, mode fs.FileMode) error {
	if err := os.Chmod(from, mode); err != nil {
		return err
	}
	if err := syncPath(from); err != nil {
		return err
	}
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return syncPath(filepath.Dir(to))
}

func syncPath(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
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
