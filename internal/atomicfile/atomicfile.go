// Package atomicfile makes files appear whole, and outlast a crash of the host.
package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// Write replaces the file at path, or creates it with mode. It is on disk when Write returns.
func Write(path string, data []byte, mode fs.FileMode) error {
	return WriteVia(filepath.Dir(path), path, data, mode)
}

// WriteVia is Write with its temporary file in scratch, on the same file system.
func WriteVia(scratch, path string, data []byte, mode fs.FileMode) error {
	if err := renameio.WriteFile(path, data, mode, renameio.WithTempDir(scratch), renameio.IgnoreUmask()); err != nil {
		return err
	}
	return Sync(filepath.Dir(path))
}

// Sync puts files and directories on disk, in order.
func Sync(paths ...string) error {
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	return nil
}
