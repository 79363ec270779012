package files

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/guest-agent/internal/fault"
	"glovebox/proto/filetar"
	v1 "glovebox/proto/glovebox/v1"
)

// ImportArchive implements the service. Entries replace files of the same name, and
// none can land outside the directory. They are on the disk when it returns.
func (s *Service) ImportArchive(stream v1.FileService_ImportArchiveServer) error {
	first, err := stream.Recv()
	if errors.Is(err, io.EOF) {
		return fault.Invalid("the first message must name the directory")
	} else if err != nil {
		return err
	}
	in := &filetar.Receiver{Data: first.GetData(), Next: func() ([]byte, error) {
		req, err := stream.Recv()
		return req.GetData(), err
	}}
	if err := s.as(first, func(c call) error { return unpack(c.path, in) }); err != nil {
		return err
	}
	// Archives are often padded beyond their end.
	if _, err := io.Copy(io.Discard, in); err != nil {
		return fault.From(err)
	}
	// Files take their times from the coarse clock, which lags the other.
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now); err != nil {
		return fault.From(err)
	}
	return stream.SendAndClose(&v1.ImportArchiveResponse{EndTime: timestamppb.New(time.Unix(now.Unix()))})
}

func unpack(dir string, in io.Reader) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return pathError("open", dir, err)
	}
	defer unix.Close(root)
	u := &unpacker{root: root, archive: filetar.NewReader(in), current: -1}
	defer u.leave()

	var folders []*tar.Header
	for {
		h, err := u.archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if errors.Is(err, tar.ErrHeader) || errors.Is(err, tar.ErrFieldTooLong) || errors.Is(err, io.ErrUnexpectedEOF) {
			return fault.Invalid("the data is not a whole, uncompressed tar archive: %v", err)
		} else if err != nil {
			return err
		}
		if h.Name = path.Clean(h.Name); h.Name == "." || h.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		if err := u.entry(h); err != nil {
			return fmt.Errorf("unpack %q into %s: %w", h.Name, dir, err)
		}
		if h.Typeflag == tar.TypeDir {
			folders = append(folders, &tar.Header{Name: h.Name, Mode: h.Mode, ModTime: h.ModTime})
		}
	}
	// A directory's mode could forbid filling it, and filling it changes its time.
	for _, h := range slices.Backward(folders) {
		if err := u.finishFolder(h); err != nil {
			return fmt.Errorf("unpack %q into %s: %w", h.Name, dir, err)
		}
	}
	return syncFolder(dir)
}

// syncFolder keeps a crash from leaving a workspace that looks deleted.
func syncFolder(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return pathError("sync", dir, unix.Syncfs(int(f.Fd())))
}

type unpacker struct {
	root    int
	archive *filetar.Reader
	// current is the last entry's directory, which is usually the next one's too.
	current     int
	currentName string
}

// openFolder makes a directory if it is missing. The kernel refuses a link that leads out.
func (u *unpacker) openFolder(name string) (int, error) {
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH}
	fd, err := unix.Openat2(u.root, name, how)
	// The kernel gives up on ".." in a link when anything is renamed meanwhile.
	for tries := 0; errors.Is(err, unix.EAGAIN) && tries < 100; tries++ {
		fd, err = unix.Openat2(u.root, name, how)
	}
	if errors.Is(err, unix.EXDEV) {
		return -1, fault.Invalid("%q leads out of the directory", name)
	} else if !errors.Is(err, unix.ENOENT) || name == "." {
		return fd, err
	}
	above, err := u.openFolder(path.Dir(name))
	if err != nil {
		return -1, err
	}
	defer unix.Close(above)
	if err := unix.Mkdirat(above, path.Base(name), 0o755); err != nil {
		return -1, err
	}
	return unix.Openat2(u.root, name, how)
}

// enter returns the descriptor of name's directory, which the unpacker keeps, and name's last part.
func (u *unpacker) enter(name string) (dir int, base string, err error) {
	if !filepath.IsLocal(name) {
		return -1, "", fault.Invalid("the name leads out of the directory")
	}
	if folder := path.Dir(name); u.current < 0 || folder != u.currentName {
		u.leave()
		fd, err := u.openFolder(folder)
		if err != nil {
			return -1, "", err
		}
		u.current, u.currentName = fd, folder
	}
	return u.current, path.Base(name), nil
}

func (u *unpacker) leave() {
	if u.current >= 0 {
		_ = unix.Close(u.current)
		u.current = -1
	}
}

func (u *unpacker) entry(h *tar.Header) error {
	dir, base, err := u.enter(h.Name)
	if err != nil {
		return err
	}
	var create func() error
	switch h.Typeflag {
	case tar.TypeDir:
		create = func() error { return unix.Mkdirat(dir, base, 0o755) }
	case tar.TypeReg, tar.TypeGNUSparse:
		create = func() error { return u.file(dir, base, h) }
	case tar.TypeSymlink:
		create = func() error { return unix.Symlinkat(h.Linkname, dir, base) }
	case tar.TypeLink:
		create = func() error { return u.link(dir, base, path.Clean(h.Linkname)) }
	case tar.TypeFifo:
		create = func() error { return unix.Mkfifoat(dir, base, uint32(h.Mode&0o777)) }
	default:
		return fault.Invalid("entries of type %q, such as devices, are not supported", h.Typeflag)
	}
	// Removing what is in the way keeps a write from following a link.
	if err = create(); errors.Is(err, unix.EEXIST) {
		if err = unix.Unlinkat(dir, base, 0); err == nil {
			err = create()
		} else if h.Typeflag == tar.TypeDir && isFolder(dir, base) {
			err = nil
		}
	}
	if err != nil || h.Typeflag == tar.TypeDir || h.Typeflag == tar.TypeLink {
		return err
	}
	return setTime(dir, base, h)
}

func (u *unpacker) file(dir int, base string, h *tar.Header) error {
	fd, err := unix.Openat(dir, base, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), base)
	defer f.Close()
	if u.archive.Sparse() {
		err = errors.Join(u.archive.CopyTo(filetar.WithoutZeros{WriterAt: f}), f.Truncate(h.Size))
	} else {
		err = u.archive.CopyTo(f)
	}
	if err != nil {
		_ = unix.Unlinkat(dir, base, 0)
		if errors.Is(err, io.ErrUnexpectedEOF) {
			return fault.Invalid("the archive ends inside this file")
		}
		return err
	}
	return unix.Fchmod(fd, uint32(h.Mode&0o7777))
}

func (u *unpacker) link(dir int, base, target string) error {
	if !filepath.IsLocal(target) {
		return fault.Invalid("the hard link leads out of the directory")
	}
	from, err := u.openFolder(path.Dir(target))
	if err != nil {
		return err
	}
	defer unix.Close(from)
	return unix.Linkat(from, path.Base(target), dir, base, 0)
}

func (u *unpacker) finishFolder(h *tar.Header) error {
	dir, base, err := u.enter(h.Name)
	if err != nil {
		return err
	}
	if !isFolder(dir, base) {
		return nil
	}
	if err = unix.Fchmodat(dir, base, uint32(h.Mode&0o7777), 0); err == nil {
		err = setTime(dir, base, h)
	}
	// A directory that was there already may be another user's.
	if errors.Is(err, unix.EPERM) {
		return nil
	}
	return err
}

func isFolder(dir int, base string) bool {
	var st unix.Stat_t
	return unix.Fstatat(dir, base, &st, unix.AT_SYMLINK_NOFOLLOW) == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR
}

func setTime(dir int, base string, h *tar.Header) error {
	t := unix.Timespec{Sec: h.ModTime.Unix(), Nsec: int64(h.ModTime.Nanosecond())}
	return unix.UtimesNanoAt(dir, base, []unix.Timespec{t, t}, unix.AT_SYMLINK_NOFOLLOW)
}
