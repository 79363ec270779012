package storage

import (
	"os"

	"golang.org/x/sys/unix"

	"glovebox/internal/sparse"
)

// Status describes the file system that has the sessions.
type Status struct {
	Reflinks  bool   `json:"reflinks"`
	Bytes     uint64 `json:"bytes"`
	FreeBytes uint64 `json:"freeBytes"`
	// File is the storage file, if one is in use.
	File      string `json:"file,omitempty"`
	FileBytes uint64 `json:"fileBytes,omitempty"`
	// HoleBytes is how much of File has lost its preallocation, to fstrim or a sparse copy.
	HoleBytes uint64 `json:"holeBytes,omitempty"`
}

// Describe needs the storage mounted.
func Describe(stateDir string) (s Status, err error) {
	var fs unix.Statfs_t
	if err := unix.Statfs(Dir(stateDir), &fs); err != nil {
		return s, &os.PathError{Op: "statfs", Path: Dir(stateDir), Err: err}
	}
	s.Bytes, s.FreeBytes = fs.Blocks*uint64(fs.Bsize), fs.Bavail*uint64(fs.Bsize)
	if l := layout(stateDir); l.inUse() {
		s.File, s.Reflinks = l.file(), true
		var allocated uint64
		s.FileBytes, allocated, err = sizeOf(s.File)
		s.HoleBytes = s.FileBytes - min(allocated, s.FileBytes)
		return s, err
	}
	s.Reflinks, err = sparse.HasReflinks(Dir(stateDir))
	return s, err
}

func sizeOf(path string) (size, allocated uint64, err error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return 0, 0, &os.PathError{Op: "stat", Path: path, Err: err}
	}
	return uint64(stat.Size), uint64(stat.Blocks) * 512, nil
}
