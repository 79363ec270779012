// Package tarstream writes a directory as tar, and carries byte streams in messages.
package tarstream

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"glovebox/proto/filetar"
)

// A file up to smallFile is read before its header is written, so it may change
// size meanwhile.
const smallFile = 1 << 20

// A file of /sys claims a page and has no blocks, and yet is no hole.
const pageSize = 4096

var errChanged = fmt.Errorf("it changed while it was read; stop what writes it and try again: %w", unix.EBUSY)

// Options vary what Write stores.
type Options struct {
	// Faithful adds owners, extended attributes, devices and FIFOs.
	Faithful bool
	// Links stores a file's later names as hard links.
	Links bool
	// Holes stores sparse files as such.
	Holes bool
	// KeepGoing notes in the archive what cannot be read, in place of failing.
	KeepGoing bool
	// Names, if any, are the only entries.
	Names []string
	// Prune, if set, says which directories are stored without their contents.
	Prune func(name string) bool
	// Describe, if set, returns the records that stand for a regular file's contents.
	Describe func(source string, st *syscall.Stat_t) (map[string]string, error)
	// Source, if set, returns the path to read for an entry.
	Source func(name string) string
	// Edit, if set, may return a function that changes a small file's content.
	Edit func(name string) func([]byte) []byte
}

// Write archives the contents of dir without following links. It leaves out
// sockets, devices and FIFOs, and what is removed while it runs. Anything else that
// it cannot read is an error.
func Write(ctx context.Context, w io.Writer, dir string, opts Options) (err error) {
	if opts.Source == nil {
		opts.Source = func(name string) string { return dir + "/" + name }
	}
	a := &archiver{Options: opts, tar: filetar.NewWriter(w), links: map[[2]uint64]string{}}
	if len(opts.Names) > 0 {
		err = a.entries(ctx, opts.Names)
	} else {
		err = a.folder(ctx, "", dir)
	}
	if err != nil {
		return err
	}
	return a.tar.Close()
}

type archiver struct {
	Options
	tar     *filetar.Writer
	links   map[[2]uint64]string
	content bytes.Buffer
}

func (a *archiver) folder(ctx context.Context, name, source string) error {
	entries, err := os.ReadDir(source)
	if err != nil {
		return err
	}
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = path.Join(name, e.Name())
	}
	return a.entries(ctx, names)
}

func (a *archiver) entries(ctx context.Context, names []string) error {
	for _, name := range names {
		if err := ctx.Err(); err != nil {
			return err
		}
		err := a.entry(ctx, name)
		var unread *fs.PathError
		switch {
		case errors.Is(err, fs.ErrNotExist):
			err = nil
		case a.KeepGoing && errors.As(err, &unread):
			err = a.tar.WriteSkipped(name, unread.Err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *archiver) entry(ctx context.Context, name string) error {
	source := a.Source(name)
	info, err := os.Lstat(source)
	if err != nil {
		return err
	}
	st := info.Sys().(*syscall.Stat_t)
	h := &tar.Header{Name: name, Mode: int64(st.Mode & 0o7777), ModTime: info.ModTime(), Format: tar.FormatPAX}
	if a.Faithful {
		h.Uid, h.Gid, h.ModTime = int(st.Uid), int(st.Gid), h.ModTime.Truncate(time.Second)
		if h.PAXRecords, err = attributes(source); err != nil {
			return err
		}
	}
	switch kind := st.Mode & unix.S_IFMT; {
	case kind == unix.S_IFDIR:
		h.Typeflag, h.Name = tar.TypeDir, name+"/"
		if err := a.tar.WriteHeader(h); err != nil || a.Prune != nil && a.Prune(name) {
			return err
		}
		return a.folder(ctx, name, source)
	case kind == unix.S_IFLNK:
		h.Typeflag = tar.TypeSymlink
		if h.Linkname, err = os.Readlink(source); err != nil {
			return err
		}
	case kind == unix.S_IFREG && a.Describe != nil:
		h.Typeflag, h.ChangeTime = tar.TypeReg, time.Unix(st.Ctim.Unix())
		if h.PAXRecords, err = a.Describe(source, st); err != nil {
			return err
		}
	case kind == unix.S_IFREG:
		inode := [2]uint64{st.Dev, st.Ino}
		if first, ok := a.links[inode]; ok && st.Nlink > 1 {
			h.Typeflag, h.Linkname = tar.TypeLink, first
			break
		}
		err := a.file(h, source)
		if err == nil && a.Links && st.Nlink > 1 && (a.Faithful || !hostMayDrop(name)) {
			a.links[inode] = name
		}
		return err
	case !a.Faithful || kind == unix.S_IFSOCK:
		return nil
	default:
		h.Typeflag = map[uint32]byte{unix.S_IFIFO: tar.TypeFifo, unix.S_IFCHR: tar.TypeChar, unix.S_IFBLK: tar.TypeBlock}[kind]
		h.Devmajor, h.Devminor = int64(unix.Major(st.Rdev)), int64(unix.Minor(st.Rdev))
	}
	return a.tar.WriteHeader(h)
}

// hostMayDrop is true for a name that no hard link should depend on.
func hostMayDrop(name string) bool {
	return strings.Contains("/"+name, "/.git/") && !strings.Contains("/"+name, "/.git/objects/")
}

func (a *archiver) file(h *tar.Header, source string) error {
	// It may have become a FIFO or a link since it was looked at.
	f, err := os.OpenFile(source, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	changed := &fs.PathError{Op: "read", Path: source, Err: errChanged}
	if !info.Mode().IsRegular() {
		return changed
	}
	h.Typeflag, h.Size = tar.TypeReg, info.Size()
	if a.Holes && (h.Size > smallFile || info.Sys().(*syscall.Stat_t).Blocks*512 < h.Size && h.Size > pageSize) {
		err := a.tar.WriteFile(h, f)
		if errors.Is(err, filetar.ErrShrank) {
			return changed
		}
		return err
	}
	var content io.Reader = f
	if h.Size <= smallFile {
		a.content.Reset()
		if _, err := a.content.ReadFrom(io.LimitReader(f, 2*smallFile)); err != nil {
			return err
		}
		data := a.content.Bytes()
		if a.Edit != nil {
			if edit := a.Edit(h.Name); edit != nil {
				data = edit(data)
			}
		}
		h.Size, content = int64(len(data)), bytes.NewReader(data)
	}
	if err := a.tar.WriteHeader(h); err != nil {
		return err
	}
	if small, ok := content.(*bytes.Reader); ok {
		_, err = small.WriteTo(a.tar)
	} else if _, err = io.CopyN(a.tar, content, h.Size); errors.Is(err, io.EOF) {
		return changed
	}
	return err
}

func attributes(source string) (map[string]string, error) {
	size, err := unix.Llistxattr(source, nil)
	if errors.Is(err, unix.ENOTSUP) || (err == nil && size == 0) {
		return nil, nil
	}
	// The kernel allows no more for the list, or for a value.
	buf := make([]byte, 64<<10)
	if size, err = unix.Llistxattr(source, buf); err != nil {
		return nil, &os.PathError{Op: "list the attributes of", Path: source, Err: err}
	}
	records := map[string]string{}
	for name := range strings.SplitSeq(string(buf[:size]), "\x00") {
		if name == "" {
			continue
		}
		n, err := unix.Lgetxattr(source, name, buf)
		if err != nil {
			return nil, &os.PathError{Op: "read " + name + " of", Path: source, Err: err}
		}
		records["SCHILY.xattr."+name] = string(buf[:n])
	}
	return records, nil
}
