package jail

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"glovebox/internal/filelock"
	"glovebox/jailer/internal/hostfile"
	"glovebox/jailer/snapshot"
)

// fileCache is a directory beside the jails. It holds one copy of each shared file
// that cannot be linked into a jail as it is, with a symbolic link to its source.
type fileCache string

const sourceSuffix = ".source"

// Link is how every shared file gets into a jail: it makes src readable, and not
// writable, as dst.
func (v *VM) Link(src, dst string) error { return v.Dir.cache().link(src, dst) }

func (c fileCache) link(src, dst string) error {
	src, err := filepath.Abs(src)
	if err != nil {
		return err
	}
	info, err := os.Stat(src)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", src)
	}
	if hostfile.Owner(info) == 0 && info.Mode()&0o026 == 0o004 {
		err := hostfile.HardLink(src, dst)
		if !errors.Is(err, syscall.EXDEV) && !errors.Is(err, syscall.EMLINK) && !errors.Is(err, syscall.EPERM) {
			return err
		}
	}
	entry := filepath.Join(string(c), hostfile.Hash(src, hostfile.IdentityOf(info)))
	if hostfile.HardLink(entry, dst) == nil {
		return nil
	}
	if err := os.MkdirAll(string(c), 0o700); err != nil {
		return err
	}
	lock, err := filelock.Acquire(context.Background(), string(c), filelock.Existing)
	if err != nil {
		return err
	}
	defer lock.Release()
	if _, err := os.Stat(entry); err != nil {
		if err := fillEntry(entry, src, info.Size()); err != nil {
			return fmt.Errorf("copy %s beside the jails: %w", src, err)
		}
	}
	return hostfile.HardLink(entry, dst)
}

func fillEntry(entry, src string, size int64) error {
	in, err := os.Open(src)
	if err != nil {
		return err
	}
	defer in.Close()
	if err := os.Symlink(src, entry+sourceSuffix); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	out, err := os.Create(entry + ".tmp")
	if err != nil {
		return err
	}
	defer os.Remove(out.Name())
	defer out.Close()
	if err := snapshot.CopyExtents(out, in, size); err != nil {
		return err
	}
	if err := errors.Join(out.Chmod(0o444), out.Sync()); err != nil {
		return err
	}
	return os.Rename(out.Name(), entry)
}

// sweep drops the copies whose source has changed or gone. A jail that uses one
// has its own link. What it cannot remove is left for the next sweep.
func (c fileCache) sweep() {
	lock, err := filelock.Try(string(c), filelock.Existing)
	if err != nil {
		return
	}
	defer lock.Release()
	entries, _ := os.ReadDir(string(c))
	for _, entry := range entries {
		name := entry.Name()
		path := filepath.Join(string(c), name)
		switch filepath.Ext(name) {
		case ".tmp":
			os.Remove(path)
		case sourceSuffix:
			src, _ := os.Readlink(path)
			if info, err := os.Stat(src); err != nil || hostfile.Hash(src, hostfile.IdentityOf(info))+sourceSuffix != name {
				os.Remove(path[:len(path)-len(sourceSuffix)])
				os.Remove(path)
			}
		}
	}
}
