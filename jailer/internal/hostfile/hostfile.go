// Package hostfile has the file operations that jails are made of, with those
// that are safe on a path that a VMM controls.
package hostfile

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Identity changes whenever a file is replaced or written. It leaves out the
// change time, which every new hard link moves.
type Identity struct {
	Inode    uint64 `json:"inode"`
	Size     int64  `json:"size"`
	Modified int64  `json:"modified"`
}

// IdentityOf reads the identity from a stat.
func IdentityOf(info fs.FileInfo) Identity {
	return Identity{info.Sys().(*syscall.Stat_t).Ino, info.Size(), info.ModTime().UnixNano()}
}

// Owner returns the uid in a stat.
func Owner(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

// HardLink follows src if it is a symbolic link.
func HardLink(src, dst string) error {
	if err := unix.Linkat(unix.AT_FDCWD, src, unix.AT_FDCWD, dst, unix.AT_SYMLINK_FOLLOW); err != nil {
		return &os.LinkError{Op: "link", Old: src, New: dst, Err: err}
	}
	return nil
}

// IgnoreMissing drops the error of a file that is not there.
func IgnoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Hash names a file after values. Stored names depend on how it prints them.
func Hash(parts ...any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%#v", parts))
	return hex.EncodeToString(sum[:16])
}

// Set closes a group of files together.
type Set []*os.File

// Add takes the results of a call that opens a file.
func (o *Set) Add(f *os.File, err error) error {
	if err == nil {
		*o = append(*o, f)
	}
	return err
}

// Close closes them all.
func (o *Set) Close() {
	for _, f := range *o {
		f.Close()
	}
	*o = nil
}
