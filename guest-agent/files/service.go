// Package files reads and writes the guest's files for the host. Every path is
// opened with the rights of the call's user.
package files

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/guest-agent/account"
	"glovebox/guest-agent/internal/fault"
	v1 "glovebox/proto/glovebox/v1"
)

// Service implements glovebox.v1.FileService.
type Service struct {
	v1.UnimplementedFileServiceServer
	session *account.Session
}

// New returns a service that takes its defaults from session.
func New(session *account.Session) *Service { return &Service{session: session} }

type request interface {
	GetPath() string
	GetUser() string
}

// call is a request's user, and its path made absolute.
type call struct {
	user  account.User
	path  string
	names func(uid, gid uint32) (string, string)
}

// begin reads a user of "+NAME" as root's rights with NAME as the owner of what is
// made. That is no more than a caller gets by naming root.
func (s *Service) begin(req request) (call, error) {
	name, privileged := strings.CutPrefix(req.GetUser(), "+")
	u, err := s.session.User(name)
	u.Privileged = privileged
	return call{user: u, path: s.session.Path(u, req.GetPath()), names: s.session.Names()}, err
}

// as runs fn with the request's rights, and returns its error as a status.
func (s *Service) as(req request, fn func(call) error) error {
	c, err := s.begin(req)
	if err != nil {
		return err
	}
	return fault.From(c.user.Do(func() error { return fn(c) }))
}

func (c call) describe(path string, info fs.FileInfo) *v1.FileInfo {
	st := info.Sys().(*syscall.Stat_t)
	d := &v1.FileInfo{
		Path: text(filepath.Clean(path)), Type: v1.FileType_FILE_TYPE_OTHER, Size: uint64(info.Size()),
		Mode: st.Mode & 0o7777, ModifyTime: timestamppb.New(info.ModTime()),
	}
	d.Owner, d.Group = c.names(st.Uid, st.Gid)
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		d.Type = v1.FileType_FILE_TYPE_REGULAR
	case unix.S_IFDIR:
		d.Type = v1.FileType_FILE_TYPE_DIRECTORY
	case unix.S_IFLNK:
		target, _ := os.Readlink(path)
		d.Type, d.LinkTarget = v1.FileType_FILE_TYPE_SYMLINK, text(target)
	}
	return d
}

func (c call) stat(path string, stat func(string) (fs.FileInfo, error)) (*v1.FileInfo, error) {
	info, err := stat(path)
	if err != nil {
		return nil, err
	}
	return c.describe(path, info), nil
}

func text(name string) string { return strings.ToValidUTF8(name, "\uFFFD") }

// parent keeps ".." as it is, where filepath.Dir would resolve it wrongly after a link.
func parent(path string) string {
	dir, _ := filepath.Split(strings.TrimRight(path, "/"))
	return dir + "."
}

func pathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}

// StatFile implements the service.
func (s *Service) StatFile(_ context.Context, req *v1.StatFileRequest) (*v1.StatFileResponse, error) {
	stat := os.Lstat
	if req.GetFollowLinks() {
		stat = os.Stat
	}
	reply := &v1.StatFileResponse{}
	return reply, s.as(req, func(c call) (err error) {
		reply.Info, err = c.stat(c.path, stat)
		reply.Writable = unix.Faccessat2(unix.AT_FDCWD, c.path, unix.W_OK, unix.AT_EACCESS) == nil
		return err
	})
}

// RemoveFile implements the service. A link is removed, never what it points to.
func (s *Service) RemoveFile(_ context.Context, req *v1.RemoveFileRequest) (*v1.RemoveFileResponse, error) {
	if req.GetPath() == "" {
		return nil, fault.Invalid("name the file to remove")
	}
	return &v1.RemoveFileResponse{}, s.as(req, func(c call) error {
		path := strings.TrimRight(c.path, "/")
		if base := filepath.Base(path); base == "." || base == ".." || req.GetPath() == "." {
			return fault.Invalid("refusing to remove %q; name the directory itself", req.GetPath())
		}
		if _, err := os.Lstat(path); err != nil {
			return err
		}
		if req.GetRecursive() {
			return os.RemoveAll(path)
		}
		return os.Remove(path)
	})
}

// MakeDirectory implements the service.
func (s *Service) MakeDirectory(_ context.Context, req *v1.MakeDirectoryRequest) (*v1.MakeDirectoryResponse, error) {
	reply := &v1.MakeDirectoryResponse{}
	return reply, s.as(req, func(c call) error {
		info, err := os.Stat(c.path)
		if err == nil && !info.IsDir() {
			return pathError("mkdir", c.path, unix.EEXIST)
		}
		if reply.Created = err != nil; reply.Created {
			if err := os.MkdirAll(c.path, 0o755); err != nil {
				return err
			}
		}
		reply.Info, err = c.stat(c.path, os.Stat)
		return err
	})
}

// RenameFile implements the service. It creates the new path's missing parents.
func (s *Service) RenameFile(_ context.Context, req *v1.RenameFileRequest) (*v1.RenameFileResponse, error) {
	if req.GetPath() == "" || req.GetNewPath() == "" {
		return nil, fault.Invalid("name the file and its new path")
	}
	reply := &v1.RenameFileResponse{}
	return reply, s.as(req, func(c call) error {
		to := s.session.Path(c.user, req.GetNewPath())
		if _, err := os.Lstat(c.path); err != nil {
			return err
		}
		if err := os.MkdirAll(parent(to), 0o755); err != nil {
			return err
		}
		err := unix.Rename(c.path, to)
		if errors.Is(err, unix.EXDEV) {
			err = move(c.path, to)
		}
		if err != nil {
			return &os.LinkError{Op: "rename", Old: c.path, New: to, Err: err}
		}
		reply.Info, err = c.stat(to, os.Lstat)
		return err
	})
}
