package root

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"glovebox/internal/sparse"
)

// Stage mirrors a directory that others may be changing, by hard links where it can.
func Stage(dst, src string, skip []string) error {
	src, err := filepath.EvalSymlinks(src)
	if err != nil {
		return err
	}
	return filepath.WalkDir(src, func(path string, entry fs.DirEntry, err error) error {
		name, _ := filepath.Rel(src, path)
		if err == nil {
			err = stageEntry(filepath.Join(dst, name), path, entry)
		}
		if err == nil && entry.IsDir() && slices.Contains(skip, name) {
			return fs.SkipDir
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}

func stageEntry(dst, src string, entry fs.DirEntry) error {
	info, err := entry.Info()
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return errors.Join(os.MkdirAll(dst, 0o755), copyAccess(dst, info))
	case os.Link(src, dst) == nil:
		return nil
	case info.Mode().IsRegular():
		if err := sparse.Copy(dst, src); err != nil {
			return err
		}
		return copyAccess(dst, info)
	case info.Mode().Type() == fs.ModeSymlink:
		target, err := os.Readlink(src)
		if err != nil {
			return err
		}
		return os.Symlink(target, dst)
	}
	return nil
}

func copyAccess(dst string, from fs.FileInfo) error {
	owner := from.Sys().(*syscall.Stat_t)
	return errors.Join(os.Chown(dst, int(owner.Uid), int(owner.Gid)), os.Chmod(dst, from.Mode()))
}
