package files

import (
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"glovebox/guest-agent/internal/fault"
	"glovebox/guest-agent/internal/tarstream"
	v1 "glovebox/proto/glovebox/v1"
)

// ReadFile implements the service. It reads to the end of the file whatever its
// size claims, which in /proc is zero.
func (s *Service) ReadFile(req *v1.ReadFileRequest, stream v1.FileService_ReadFileServer) error {
	if req.GetOffset() > math.MaxInt64 {
		return fault.Invalid("offset %d is beyond any file", req.GetOffset())
	}
	reply, fd := &v1.ReadFileResponse{}, -1
	err := s.as(req, func(c call) error {
		info, err := statRegular("read", c.path)
		if err != nil {
			return err
		}
		reply.Info = c.describe(c.path, info)
		// An os.File would wait for a file such as /proc/kmsg.
		fd, err = unix.Open(c.path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
		return pathError("open", c.path, err)
	})
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	path := reply.GetInfo().GetPath()
	if req.GetOffset() > 0 {
		if _, err := unix.Seek(fd, int64(req.GetOffset()), io.SeekStart); err != nil {
			return fault.From(pathError("seek", path, err))
		}
	}
	left := req.GetLimit()
	if left == 0 {
		left = math.MaxUint64
	}
	buf := make([]byte, min(left, max(reply.GetInfo().GetSize(), 16<<10), tarstream.ChunkSize))
	for left > 0 {
		n, err := unix.Read(fd, buf[:min(left, uint64(len(buf)))])
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil && !errors.Is(err, unix.EAGAIN) {
			return fault.From(pathError("read", path, err))
		}
		if n <= 0 {
			break
		}
		reply.Data, left = buf[:n], left-uint64(n)
		if err := stream.Send(reply); err != nil {
			return err
		}
		reply = &v1.ReadFileResponse{}
	}
	if reply.GetInfo() != nil {
		return stream.Send(reply)
	}
	return nil
}

// statRegular refuses what could block or never end, before it is opened.
func statRegular(op, path string) (fs.FileInfo, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, pathError(op, path, unix.EISDIR)
	case !info.Mode().IsRegular():
		return nil, fault.Invalid("%s %s: it is a device, FIFO or socket; use a command for those", op, path)
	}
	return info, nil
}

// ExportArchive implements the service.
func (s *Service) ExportArchive(req *v1.ExportArchiveRequest, stream v1.FileService_ExportArchiveServer) error {
	return s.as(req, func(c call) error {
		exact := req.GetExact()
		options := tarstream.Options{Links: exact, Holes: exact, KeepGoing: exact}
		if info, err := os.Stat(c.path); exact && err == nil && info.Mode().IsRegular() {
			file, err := filepath.EvalSymlinks(c.path)
			if err != nil {
				return err
			}
			options = tarstream.Options{Holes: true, Names: []string{filepath.Base(c.path)}, Source: func(string) string { return file }}
		}
		return tarstream.Send(
			func(data []byte) error { return stream.Send(&v1.ExportArchiveResponse{Data: data}) },
			func(w io.Writer) error { return tarstream.Write(stream.Context(), w, c.path, options) },
		)
	})
}
