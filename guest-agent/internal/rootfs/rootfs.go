// Package rootfs reads and changes a root file system from outside it, following its
// symbolic links as its own programs would.
package rootfs

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxLinks = 40
	maxFile  = 8 << 20
)

// Resolve follows the symbolic links in path as if root were "/". The result need
// not exist.
func Resolve(root, path string) string {
	real, rest := "/", strings.Split(path, "/")
	for links := 0; len(rest) > 0; {
		next := filepath.Join(real, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(root + next)
		if err != nil || links == maxLinks {
			real = next
			continue
		}
		links++
		if filepath.IsAbs(target) {
			real = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return real
}

// Root takes absolute paths, none of which can lead out of it. Its changes leave every
// modification time as it was, so that undoing one leaves no trace in an image's layer.
type Root struct{ root *os.Root }

// Open returns the root at dir.
func Open(dir string) (Root, error) {
	root, err := os.OpenRoot(dir)
	return Root{root}, err
}

// Close releases the root.
func (r Root) Close() error { return r.root.Close() }

// Resolve returns the real path.
func (r Root) Resolve(path string) string { return Resolve(r.root.Name(), path) }

// entry names path for os.Root, and does not follow a link at its end.
func (r Root) entry(path string) string {
	return filepath.Join(".", r.Resolve(filepath.Dir(path)), filepath.Base(path))
}

// Lstat does not follow a link at the end of path.
func (r Root) Lstat(path string) (fs.FileInfo, error) { return r.root.Lstat(r.entry(path)) }

// Has reports whether path leads to anything.
func (r Root) Has(path string) bool {
	_, err := r.root.Lstat("." + r.Resolve(path))
	return err == nil
}

// Glob returns the real paths below dir that match a pattern, in which "/*" is any one name.
func (r Root) Glob(dir, pattern string) (found []string) {
	fixed, rest, wild := strings.Cut(pattern, "/*")
	if dir = r.Resolve(dir + fixed); !wild && r.Has(dir) {
		return []string{dir}
	} else if !wild {
		return nil
	}
	for _, entry := range r.ReadDir(dir) {
		if rest == "" || !entry.Type().IsRegular() {
			found = append(found, r.Glob(dir+"/"+entry.Name(), rest)...)
		}
	}
	return found
}

// ReadDir returns what can be listed of a directory.
func (r Root) ReadDir(dir string) []fs.DirEntry {
	f, err := r.root.OpenFile("."+r.Resolve(dir), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	entries, _ := f.ReadDir(-1)
	return entries
}

// ReadFile reads a regular file of at most 8 MiB.
func (r Root) ReadFile(path string) ([]byte, error) {
	name := "." + r.Resolve(path)
	if info, err := r.root.Lstat(name); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() || info.Size() > maxFile {
		return nil, &fs.PathError{Op: "read", Path: path, Err: fs.ErrInvalid}
	}
	f, err := r.root.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, maxFile))
}

// Edit changes a file in place, so that its owner, links and attributes stay. It does
// not write what is unchanged.
func (r Root) Edit(path string, edit func([]byte) ([]byte, error)) error {
	old, err := r.ReadFile(path)
	if err != nil {
		return err
	}
	data, err := edit(old)
	if err != nil {
		return &fs.PathError{Op: "edit", Path: path, Err: err}
	} else if bytes.Equal(data, old) {
		return nil
	}
	name := "." + r.Resolve(path)
	return r.keepingTime(name, func() error {
		f, err := r.root.OpenFile(name, os.O_WRONLY|unix.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		defer f.Close()
		// Growing first means that a full disk leaves the file whole.
		if len(data) > len(old) {
			if _, err := f.WriteAt(data[len(old):], int64(len(old))); err != nil {
				return errors.Join(err, f.Truncate(int64(len(old))))
			}
		}
		_, err = f.WriteAt(data, 0)
		return errors.Join(err, f.Truncate(int64(len(data))))
	})
}

// MkdirAll returns the real paths of the directories that it made, outermost first.
func (r Root) MkdirAll(dir string) (made []string, err error) {
	if dir = r.Resolve(dir); r.Has(dir) || dir == "/" {
		return nil, nil
	}
	if made, err = r.MkdirAll(filepath.Dir(dir)); err != nil {
		return made, err
	}
	err = r.changeEntry(dir, func(name string) error { return errors.Join(r.root.Mkdir(name, 0o755), r.root.Chmod(name, 0o755)) })
	if err != nil {
		return made, err
	}
	return append(made, dir), nil
}

// Create makes an empty file that anyone can read.
func (r Root) Create(path string) error {
	return r.changeEntry(path, func(name string) error {
		f, err := r.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
		if err != nil {
			return err
		}
		return errors.Join(f.Chmod(0o644), f.Close())
	})
}

// Symlink makes path a link to target.
func (r Root) Symlink(target, path string) error {
	return r.changeEntry(path, func(name string) error { return r.root.Symlink(target, name) })
}

// Lchown sets an entry's owner.
func (r Root) Lchown(path string, uid, gid int) error { return r.root.Lchown(r.entry(path), uid, gid) }

// Remove removes a file, a link or an empty directory.
func (r Root) Remove(path string) error { return r.changeEntry(path, r.root.Remove) }

func (r Root) changeEntry(path string, change func(name string) error) error {
	name := r.entry(path)
	return r.keepingTime(filepath.Dir(name), func() error { return change(name) })
}

func (r Root) keepingTime(name string, change func() error) error {
	info, err := r.root.Lstat(name)
	if err == nil {
		err = change()
	}
	if err != nil {
		return err
	}
	return r.root.Chtimes(name, time.Time{}, info.ModTime())
}
