package machine

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"glovebox/internal/atomicfile"
	"glovebox/internal/sparse"
)

const snapshotPrefix = "snapshot-"

// Dir is the directory of a disk and its snapshots. It outlives the VMs that
// use it, one at a time. Its id is a session's, or one that no session has yet.
type Dir struct{ path string }

// DirOf returns the directory with this id.
func DirOf(stateDir, id string) Dir { return Dir{filepath.Join(stateDir, "sessions", id)} }

func (h *Host) dir(id string) Dir { return DirOf(h.cfg.StateDir, id) }

// Path returns the directory's path.
func (d Dir) Path() string { return d.path }

// Disk returns the disk's path.
func (d Dir) Disk() string { return filepath.Join(d.path, "disk") }

// Snapshot returns a snapshot's path.
func (d Dir) Snapshot(name string) string { return filepath.Join(d.path, name) }

// NewSnapshotName returns a name that no snapshot has.
func NewSnapshotName() string { return snapshotPrefix + NewID() }

// DiskStamp changes with every write. It holds the host's boot id, because a
// crash of the host can keep a write and lose its time.
func (d Dir) DiskStamp() (string, error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", err
	}
	info, err := os.Stat(d.Disk())
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%d %.36s", info.ModTime().UnixNano(), boot), nil
}

// Sync makes the directory and its files outlast a crash of the host. A snapshot syncs itself.
func (d Dir) Sync() error {
	paths := []string{d.Disk()}
	entries, err := os.ReadDir(d.path)
	for _, entry := range entries {
		if path := filepath.Join(d.path, entry.Name()); entry.Type().IsRegular() && path != d.Disk() {
			paths = append(paths, path)
		}
	}
	return errors.Join(err, atomicfile.Sync(append(paths, d.path, filepath.Dir(d.path))...))
}

// RemoveSnapshots removes all but keep, which may be empty. A VM that was
// restored from one has its own hold on the memory.
func (d Dir) RemoveSnapshots(keep string) (err error) {
	entries, _ := os.ReadDir(d.path) // a missing directory has none
	for _, entry := range entries {
		if name := entry.Name(); strings.HasPrefix(name, snapshotPrefix) && name != keep {
			err = errors.Join(err, os.RemoveAll(d.Snapshot(name)))
		}
	}
	return err
}

// RemoveUsedSnapshot does not wait while the file system frees the blocks, which
// can take longer than the restore. That happens when the last handle closes.
func (d Dir) RemoveUsedSnapshot(name string) error {
	dir := d.Snapshot(name)
	entries, _ := os.ReadDir(dir) // a missing directory has none
	for _, entry := range entries {
		if file, err := os.Open(filepath.Join(dir, entry.Name())); err == nil {
			defer func() { go file.Close() }()
		}
	}
	return os.RemoveAll(dir)
}

// CopyDir makes the directory to, with a copy of the disk in from.
func (h *Host) CopyDir(shape Shape, from, to string) error {
	return h.makeDir(shape, to, h.dir(from).Disk())
}

func (h *Host) makeDir(shape Shape, id, disk string) error {
	if err := h.cfg.Images.Hold(shape.ImageDigest, id); err != nil {
		return imageFault(err)
	}
	// A first try may have left a disk.
	dir := h.dir(id)
	if err := os.RemoveAll(dir.path); err != nil {
		return err
	}
	if err := os.Mkdir(dir.path, 0o700); err != nil {
		return err
	}
	return sparse.Copy(dir.Disk(), disk)
}

// RemoveDir removes a directory, and lets go of its image. It can be repeated.
func (h *Host) RemoveDir(id, imageDigest string) error {
	return errors.Join(os.RemoveAll(h.dir(id).path), h.cfg.Images.Release(imageDigest, id))
}
