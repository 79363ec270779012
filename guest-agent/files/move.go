package files

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// move renames across mounts, which /tmp, the home directory and /workspace are to
// each other. The source goes only once the whole copy is in place.
func move(from, to string) error {
	from = strings.TrimRight(from, "/")
	if err := unix.Faccessat(unix.AT_FDCWD, parent(from), unix.W_OK, unix.AT_EACCESS); err != nil {
		return err
	}
	temporary := temporaryPath(parent(to))
	err := copyTree(from, temporary)
	if err == nil {
		err = unix.Rename(temporary, to)
	}
	if err != nil {
		_ = os.RemoveAll(temporary)
		return err
	}
	return os.RemoveAll(from)
}

func copyTree(from, to string) error {
	info, err := os.Lstat(from)
	if err != nil {
		return err
	}
	switch info.Mode().Type() {
	case fs.ModeSymlink:
		target, err := os.Readlink(from)
		if err != nil {
			return err
		}
		return os.Symlink(target, to)
	case fs.ModeDir:
		err = copyFolder(from, to)
	case 0:
		err = copyFile(from, to)
	default:
		err = pathError("copy the special file", filepath.Clean(from), unix.EXDEV)
	}
	if err != nil {
		return err
	}
	if err := os.Chmod(to, info.Mode()); err != nil {
		return err
	}
	return os.Chtimes(to, info.ModTime(), info.ModTime())
}

func copyFolder(from, to string) error {
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	if err := os.Mkdir(to, 0o700); err != nil {
		return err
	}
	for _, e := range entries {
		if err := copyTree(from+"/"+e.Name(), to+"/"+e.Name()); err != nil {
			return err
		}
	}
	return nil
}

func copyFile(from, to string) error {
	src, err := os.Open(from)
	if err != nil {
		return err
	}
	defer src.Close()
	dst, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer dst.Close()
	_, err = io.Copy(dst, src)
	return err
}
