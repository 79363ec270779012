// Package filelock locks a file or a directory across processes. A lock ends
// with its holder.
package filelock

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/gofrs/flock"

	"glovebox/internal/wait"
)

// Mode says what is locked, and how.
type Mode int

const (
	// Exclusive and Shared lock a file, and create it if it is missing.
	Exclusive Mode = iota
	Shared
	// Existing is Exclusive for a file or directory that must be there.
	Existing
)

// ErrHeld says that another holder has the lock.
var ErrHeld = errors.New("the lock is held")

// Lock is a lock that is held.
type Lock struct{ file *flock.Flock }

// Try locks what is at path when it returns, so an exclusive holder may remove it.
func Try(path string, mode Mode) (*Lock, error) {
	flags := os.O_RDONLY | os.O_CREATE
	if mode == Existing {
		flags = os.O_RDONLY
	}
	for {
		lock := &Lock{flock.New(path, flock.SetFlag(flags))}
		try := lock.file.TryLock
		if mode == Shared {
			try = lock.file.TryRLock
		}
		if locked, err := try(); err != nil {
			return nil, fmt.Errorf("lock %s: %w", path, err)
		} else if !locked {
			return nil, ErrHeld
		}
		held, heldErr := lock.file.Stat()
		named, err := os.Stat(path)
		if err = errors.Join(heldErr, err); err == nil && os.SameFile(held, named) {
			return lock, nil
		}
		if lock.Release(); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("lock %s: %w", path, err)
		}
	}
}

// Acquire is Try that waits until ctx ends.
func Acquire(ctx context.Context, path string, mode Mode) (lock *Lock, err error) {
	err = wait.Poll(ctx, func() (done bool, err error) {
		if lock, err = Try(path, mode); errors.Is(err, ErrHeld) {
			return false, nil
		}
		return true, err
	})
	return lock, err
}

// Path returns what is locked.
func (l *Lock) Path() string { return l.file.Path() }

// Release unlocks, even while a child between fork and exec shares the file. It can be repeated.
func (l *Lock) Release() { _ = l.file.Unlock() } // closing the file cannot lose anything

// Remove removes what is locked, with all in it, and releases the lock.
func (l *Lock) Remove() error {
	defer l.Release()
	return os.RemoveAll(l.Path())
}
