// Package storage gives a state directory reflinks where its own file system has
// none, by keeping the sessions' directories and the jails in an XFS file.
//
//	storage.xfs  the file, preallocated
//	storage/     where it is mounted: format, sessions/ and jails/
//	sessions     a link to storage/sessions
//	jails        a link to storage/jails
//
// One mount holds both, since a jail has a hard link of its disk. The storage is
// in use from the moment that sessions is that link, and while it is not mounted
// the link leads nowhere, so that no release takes it for an empty directory.
package storage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"glovebox/internal/atomicfile"
	"glovebox/internal/filelock"
)

const (
	mountName, sessionsName, jailsName = "storage", "sessions", "jails"
	// format is the text of the file of that name in the storage.
	format = "1\n"
)

// layout names the files of a state directory.
type layout string

func (l layout) path(names ...string) string {
	return filepath.Join(string(l), filepath.Join(names...))
}
func (l layout) file() string       { return l.path("storage.xfs") }
func (l layout) mountPoint() string { return l.path(mountName) }
func (l layout) formatFile() string { return l.path(mountName, "format") }

// newFile is the storage file until the setup is over.
func (l layout) newFile() string { return l.file() + ".new" }

// swap is the link to the storage before it changes places with the sessions' directory, and that directory after.
func (l layout) swap() string { return l.path("sessions.swap") }

// useLock is held shared by all who use the sessions' directories, and exclusive to move them.
func (l layout) useLock() string { return l.path("storage.lock") }

// lock is held to mount or to grow the storage. It is taken after useLock.
func (l layout) lock(ctx context.Context) (*filelock.Lock, error) {
	return filelock.Acquire(ctx, string(l), filelock.Existing)
}

func (l layout) isLinked(name string) bool {
	target, _ := os.Readlink(l.path(name)) // empty for anything but a link
	return target == filepath.Join(mountName, name)
}

func (l layout) inUse() bool { return l.isLinked(sessionsName) }

// SessionsDir holds a directory for each session and snapshot.
func SessionsDir(stateDir string) string { return layout(stateDir).path(sessionsName) }

// JailsDir holds the jails.
func JailsDir(stateDir string) string { return layout(stateDir).path(jailsName) }

// Dir returns a directory on the file system that has, or will have, the sessions and the jails.
func Dir(stateDir string) string {
	if _, err := os.Lstat(SessionsDir(stateDir)); err != nil {
		return stateDir
	}
	return SessionsDir(stateDir)
}

// Root returns where the storage is mounted, or without one the state directory.
func Root(stateDir string) string {
	if l := layout(stateDir); l.inUse() {
		return l.mountPoint()
	}
	return stateDir
}

// Lend makes another state directory keep its sessions and jails in dir, unless it has them already.
func Lend(dir, stateDir string) error {
	for _, name := range []string{sessionsName, jailsName} {
		if link, target := filepath.Join(stateDir, name), filepath.Join(dir, name); !exists(link) {
			if err := errors.Join(os.MkdirAll(stateDir, 0o711), os.MkdirAll(target, 0o700), os.Symlink(target, link)); err != nil {
				return err
			}
		}
	}
	return nil
}

// Open mounts the state directory's storage, if it has one, and keeps Setup from
// moving the sessions until release. The mount stays, since VMs outlive their daemon.
func Open(ctx context.Context, stateDir string) (release func(), err error) {
	l := layout(stateDir)
	// Others may pass through, to the socket, but not list.
	if err := os.MkdirAll(stateDir, 0o711); err != nil {
		return nil, fmt.Errorf("create the state directory: %w", err)
	}
	use, err := filelock.Acquire(ctx, l.useLock(), filelock.Shared)
	if err != nil {
		return nil, err
	}
	if err := l.open(ctx); err != nil {
		use.Release()
		return nil, err
	}
	return use.Release, nil
}

// open first ends what a setup left when it was killed. The caller holds useLock.
func (l layout) open(ctx context.Context) error {
	lock, err := l.lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Release()
	if err := l.settle(); err != nil {
		return fmt.Errorf("clear up after `glovebox setup --storage`: %w", err)
	}
	switch hasFile := exists(l.file()); {
	case !l.inUse() && !hasFile:
		return nil
	case !l.inUse():
		return fmt.Errorf("%s holds the sessions, but %s is not the link into it: move that away, and run `ln -s %s/%s %[2]s`",
			l.file(), l.path(sessionsName), mountName, sessionsName)
	case !hasFile:
		return fmt.Errorf("%s is missing, and holds every session's disk: put it back, or give those up with `rm %s %s`",
			l.file(), l.path(sessionsName), l.path(jailsName))
	}
	if err := mount(l.file(), l.mountPoint()); err != nil {
		return err
	}
	if found, err := os.ReadFile(l.formatFile()); err != nil {
		return fmt.Errorf("%s is damaged, or is not Glovebox's storage (%w): restore it from a backup", l.file(), err)
	} else if string(found) != format {
		return fmt.Errorf("%s was made by a newer Glovebox: use that version", l.file())
	}
	if l.isLinked(jailsName) {
		return nil
	}
	return errors.Join(os.RemoveAll(l.path(jailsName)), os.Symlink(filepath.Join(mountName, jailsName), l.path(jailsName)))
}

// settle undoes a setup that did not get as far as the link, and finishes one that did.
func (l layout) settle() error {
	switch {
	case !exists(l.newFile()):
		return nil
	case l.inUse():
		// The link must outlast a crash of the host before the only other copy goes.
		if err := atomicfile.Sync(string(l)); err != nil {
			return err
		}
		if err := os.RemoveAll(l.swap()); err != nil {
			return err
		}
		return os.Rename(l.newFile(), l.file())
	}
	_ = unix.Unmount(l.mountPoint(), unix.MNT_DETACH) // it may not have got that far
	for _, path := range []string{l.swap(), l.mountPoint(), l.newFile()} {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// exists is true unless path is known to be missing.
func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
