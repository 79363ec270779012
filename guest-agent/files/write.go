package files

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"glovebox/guest-agent/internal/fault"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	temporaryPrefix = ".glovebox-write-"
	maxLinks        = 40
)

func temporaryPath(dir string) string { return dir + "/" + temporaryPrefix + rand.Text() }

// WriteFile implements the service.
func (s *Service) WriteFile(stream v1.FileService_WriteFileServer) error {
	first, err := stream.Recv()
	if errors.Is(err, io.EOF) || (err == nil && first.GetPath() == "") {
		return fault.Invalid("the first message must name the file")
	} else if err != nil {
		return err
	}
	if first.GetMode() > 0o7777 {
		return fault.Invalid("mode %#o is more than permission bits", first.GetMode())
	}
	var w replacement
	defer w.close()
	// The data is received without the user's rights, which would tie up a thread.
	if err := s.as(first, func(c call) error { return w.open(c.path) }); err != nil {
		return err
	}
	for req := first; err == nil; req, err = stream.Recv() {
		if _, err := w.spool.Write(req.GetData()); err != nil {
			return fault.From(pathError("write", w.path, errors.Unwrap(err)))
		}
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	reply := &v1.WriteFileResponse{}
	err = s.as(first, func(c call) (err error) {
		if err := w.commit(first.Mode, first.GetSync()); err != nil {
			return err
		}
		reply.Info, err = c.stat(c.path, os.Stat)
		return err
	})
	if err != nil {
		return err
	}
	return stream.SendAndClose(reply)
}

// replacement gathers a file's new content beside it, and then renames it into
// place. Where that would change more than the content (the file has other names
// or another owner) or cannot be done (/proc, a directory that is not writable), the
// content is gathered elsewhere and then copied over the old.
type replacement struct {
	path  string
	mode  uint32
	spool *os.File
	// Either temporary is the spool's path, or inPlace is the old file.
	temporary string
	inPlace   *os.File
}

func (w *replacement) open(path string) error {
	if strings.HasSuffix(path, "/") {
		return pathError("write", path, unix.EISDIR)
	}
	w.path, w.mode = followLinks(path), 0o644
	info, err := statRegular("write", w.path)
	if errors.Is(err, fs.ErrNotExist) {
		if err := os.MkdirAll(parent(w.path), 0o755); err != nil {
			return err
		}
		return w.spoolBeside()
	} else if err != nil {
		return err
	}
	// Opening the file proves the right to write it, which a rename would not ask for.
	old, err := os.OpenFile(w.path, os.O_WRONLY|unix.O_NONBLOCK, 0)
	if err != nil && !errors.Is(err, unix.ETXTBSY) {
		return err
	}
	st := info.Sys().(*syscall.Stat_t)
	w.mode = st.Mode & 0o7777
	if (st.Nlink == 1 || old == nil) && w.spoolBeside() == nil && w.spool.Chown(int(st.Uid), int(st.Gid)) == nil {
		_ = old.Close()
		return nil
	}
	if w.close(); old == nil {
		return err
	}
	w.inPlace = old
	w.spool, err = os.OpenFile(os.TempDir(), os.O_RDWR|unix.O_TMPFILE, 0o600)
	return err
}

func (w *replacement) spoolBeside() (err error) {
	path := temporaryPath(parent(w.path))
	if w.spool, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
		return pathError("write", w.path, errors.Unwrap(err))
	}
	w.temporary = path
	return nil
}

func (w *replacement) commit(mode *uint32, sync bool) error {
	if w.inPlace != nil {
		return w.overwrite(mode, sync)
	}
	if mode != nil {
		w.mode = *mode
	}
	if err := unix.Fchmod(int(w.spool.Fd()), w.mode); err != nil {
		return pathError("chmod", w.path, err)
	}
	if sync {
		if err := w.spool.Sync(); err != nil {
			return err
		}
	}
	if err := unix.Rename(w.temporary, w.path); err != nil {
		return pathError("write", w.path, err)
	}
	w.temporary = ""
	// Under the real name, watchers see the mode being set, and then a write: that
	// is what setting only the time of modification shows as.
	_ = unix.Fchmod(int(w.spool.Fd()), w.mode)
	_ = unix.UtimesNanoAt(unix.AT_FDCWD, w.path, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Nsec: unix.UTIME_NOW}}, 0)
	if sync {
		// On ext4 this commits the rename and any new parents, which came before.
		return w.spool.Sync()
	}
	return nil
}

func (w *replacement) overwrite(mode *uint32, sync bool) error {
	fd := int(w.inPlace.Fd())
	if mode != nil && *mode != w.mode {
		if err := unix.Fchmod(fd, *mode); err != nil {
			return pathError("chmod", w.path, err)
		}
	}
	size, err := w.spool.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	// A full disk must show before the old content is touched.
	if err := unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, 0, size); errors.Is(err, unix.ENOSPC) {
		return pathError("write", w.path, err)
	}
	if _, err := io.Copy(w.inPlace, io.NewSectionReader(w.spool, 0, size)); err != nil {
		return err
	}
	// The kernel's own files take neither call.
	if err := w.inPlace.Truncate(size); err != nil && !errors.Is(err, unix.EINVAL) {
		return err
	}
	if sync {
		if err := w.inPlace.Sync(); !errors.Is(err, unix.EINVAL) {
			return err
		}
	}
	return nil
}

func (w *replacement) close() {
	_ = w.spool.Close()
	_ = w.inPlace.Close()
	if w.temporary != "" {
		_ = os.Remove(w.temporary)
		w.temporary = ""
	}
}

// followLinks returns the file that writing to path would change, existing or not.
func followLinks(path string) string {
	for range maxLinks {
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if !filepath.IsAbs(target) {
			target = parent(path) + "/" + target
		}
		path = target
	}
	return path
}
