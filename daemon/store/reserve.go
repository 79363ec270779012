package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"glovebox/daemon/fault"
	"glovebox/internal/atomicfile"
)

const (
	// reserveName is a file that only takes up room. Removing it lets the store
	// write on a disk that something else has filled.
	reserveName  = "store.reserve"
	reserveBytes = 32 << 20
	// fullBelow is the free space under which a failure is put down to the disk.
	fullBelow = 1 << 20
)

// FreeBytes returns the space that an unprivileged writer has in dir.
func FreeBytes(dir string) (uint64, error) {
	var fs unix.Statfs_t
	err := unix.Statfs(dir, &fs)
	return fs.Bavail * uint64(fs.Bsize), os.NewSyscallError("statfs", err)
}

// Reserve sets room aside for the store, if none is and the disk would still
// have keepFree. A file system that cannot preallocate gets no reserve.
func (s *Store) Reserve(keepFree uint64) error {
	if s.pg != nil {
		return nil
	}
	path := filepath.Join(s.dir, reserveName)
	if info, err := os.Stat(path); err == nil && info.Size() == reserveBytes {
		return nil
	}
	if free, err := FreeBytes(s.dir); err != nil || free < keepFree+reserveBytes {
		return err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := unix.Fallocate(int(file.Fd()), 0, 0, reserveBytes); !errors.Is(err, unix.EOPNOTSUPP) {
		return os.NewSyscallError("fallocate", err)
	}
	return nil
}

// spendReserve gives the reserve up if the disk is full, and reports whether it did.
func spendReserve(dir string) bool {
	if free, err := FreeBytes(dir); err != nil || free >= fullBelow {
		return false
	}
	if os.Remove(filepath.Join(dir, reserveName)) != nil {
		return false
	}
	// ext4 hands out freed blocks only after its journal commits.
	_ = atomicfile.Sync(dir) // the retry shows whether there is room
	return true
}

// typed gives SQLite's full disk, and PostgreSQL's absence, their reasons.
func typed(err error) error {
	if isAway(err) {
		return databaseDown(err)
	}
	if e, ok := errors.AsType[*sqlite.Error](err); ok && e.Code() == sqlite3.SQLITE_FULL && !errors.Is(err, fault.DiskFull) {
		return fault.DiskFull.Wrap(fmt.Errorf("%w; --state-dir says which disk is used", err), "the host's disk is full: free some space, or end a session")
	}
	return err
}
