package machine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"glovebox/images"
	"glovebox/internal/atomicfile"
	"glovebox/internal/sparse"
)

const (
	diskName       = "disk"
	snapshotPrefix = "snapshot-"
)

// Dir is the directory of a disk and its snapshots. It outlives the VMs that
// use it, one at a time. Its id is a session's, a saved snapshot's, or one that no
// session has yet. Any other file in it never changes, so copies share it.
type Dir struct{ path string }

// DirOf returns the directory with this id.
func DirOf(stateDir, id string) Dir { return Dir{filepath.Join(stateDir, "sessions", id)} }

func (h *Host) dir(id string) Dir { return DirOf(h.cfg.StateDir, id) }

// Path returns the directory's path.
func (d Dir) Path() string { return d.path }

// Disk returns the disk's path.
func (d Dir) Disk() string { return filepath.Join(d.path, diskName) }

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

// Sync makes the directory and what is in it outlast a crash of the host. A snapshot's own files are synced already.
func (d Dir) Sync() error {
	paths := []string{d.Disk()}
	entries, err := os.ReadDir(d.path)
	for _, entry := range entries {
		if entry.Name() != diskName {
			paths = append(paths, filepath.Join(d.path, entry.Name()))
		}
	}
	return errors.Join(err, atomicfile.Sync(append(paths, d.path, filepath.Dir(d.path))...))
}

// RemoveSnapshots removes all but keep, and staged directories too. A VM that was
// restored from one has its own hold on the memory.
func (d Dir) RemoveSnapshots(keep ...string) (err error) {
	entries, _ := os.ReadDir(d.path) // a missing directory has none
	for _, entry := range entries {
		if name := entry.Name(); strings.HasPrefix(name, snapshotPrefix) && !slices.Contains(keep, name) {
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

// LinkSnapshot gives d the snapshot at a path, under this name.
func (d Dir) LinkSnapshot(name, from string) error {
	if err := os.Mkdir(d.Snapshot(name), 0o700); err != nil {
		return err
	}
	return linkFiles(d.Snapshot(name), from)
}

// CopyFrom makes d, with a copy of all that from has but its snapshots.
func (d Dir) CopyFrom(from Dir) error {
	if err := d.create(from.Disk()); err != nil {
		return err
	}
	return linkFiles(d.path, from.path)
}

func (d Dir) create(disk string) error {
	// A first try may have left a disk.
	if err := os.RemoveAll(d.path); err != nil {
		return err
	}
	if err := os.Mkdir(d.path, 0o700); err != nil {
		return err
	}
	return sparse.Copy(d.Disk(), disk)
}

// eachSharedFile calls do with the name of each file in dir but a disk.
func eachSharedFile(dir string, do func(name string) error) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if err == nil && entry.Type().IsRegular() && entry.Name() != diskName {
			err = do(entry.Name())
		}
	}
	return err
}

func linkFiles(to, from string) error {
	return eachSharedFile(from, func(name string) error { return os.Link(filepath.Join(from, name), filepath.Join(to, name)) })
}

// Staged is a directory within d, whose name is from NewSnapshotName, that is to take the place of d's files.
func (d Dir) Staged(name string) Dir { return Dir{d.Snapshot(name)} }

// Install replaces d's files by the staged ones, with their snapshot if they have
// one. It can be repeated after any failure, since the disk moves last.
func (d Dir) Install(staged Dir, snapshot string) error {
	if _, err := os.Stat(staged.Disk()); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := eachSharedFile(d.path, func(name string) error { return os.Remove(filepath.Join(d.path, name)) }); err != nil {
		return err
	}
	if err := linkFiles(d.path, staged.path); err != nil {
		return err
	}
	if snapshot != "" {
		if err := os.Rename(staged.Snapshot(snapshot), d.Snapshot(snapshot)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := os.Rename(staged.Disk(), d.Disk()); err != nil {
		return err
	}
	return errors.Join(atomicfile.Sync(d.path), os.RemoveAll(staged.path))
}

// CopyDir is CopyFrom for a directory that holds its image.
func (h *Host) CopyDir(shape Shape, from, to string) error {
	if err := h.cfg.Images.Hold(shape.ImageDigest, to); err != nil {
		return imageFault(err)
	}
	return h.dir(to).CopyFrom(h.dir(from))
}

func (h *Host) makeDir(shape Shape, id, disk string) error {
	if err := h.cfg.Images.Hold(shape.ImageDigest, id); err != nil {
		return imageFault(err)
	}
	return h.dir(id).create(disk)
}

// RemoveDir removes a directory, and lets go of its image. It can be repeated.
func (h *Host) RemoveDir(id, imageDigest string) error {
	return RemoveDir(h.cfg.StateDir, h.cfg.Images, id, imageDigest)
}

// RemoveDir is Host.RemoveDir with no engine.
func RemoveDir(stateDir string, assets *images.Store, id, imageDigest string) error {
	return errors.Join(os.RemoveAll(DirOf(stateDir, id).path), assets.Release(imageDigest, id))
}
