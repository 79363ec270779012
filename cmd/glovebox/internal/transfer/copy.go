package transfer

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"glovebox/cmd/glovebox/internal/output"
	"glovebox/internal/client"
	"glovebox/internal/workspace"
	v1 "glovebox/proto/glovebox/v1"
)

// A Copy is one copy between a host path and a guest path. In and Out may add
// the source's name to the target.
type Copy struct {
	client.Session
	Host, Guest string
	HostUser    workspace.User
	GuestUser   string

	meter *progress
}

// Bytes is how much was copied.
func (t *Copy) Bytes() uint64 { return t.meter.done }

func (t *Copy) stat(ctx context.Context) (*v1.FileInfo, error) {
	reply, err := t.Files.StatFile(ctx, &v1.StatFileRequest{SessionId: t.ID, Path: t.Guest, User: t.GuestUser, FollowLinks: true})
	return reply.GetInfo(), err
}

// In copies from the host to the guest.
func (t *Copy) In(ctx context.Context) error {
	t.meter = newProgress("copying")
	defer t.meter.clear()
	source := os.Stdin
	var mode *uint32
	if t.Host != "-" {
		var err error
		if source, err = t.HostUser.Open(t.Host); err != nil {
			return err
		}
		defer source.Close()
		info, err := source.Stat()
		if err != nil {
			return err
		}
		target, _ := t.stat(ctx)
		if base := filepath.Base(t.Host); base != ".." && (target.GetType() == v1.FileType_FILE_TYPE_DIRECTORY || !info.IsDir() && strings.HasSuffix(t.Guest, "/")) {
			t.Guest = path.Join(t.Guest, base)
		}
		if info.IsDir() {
			return t.folderIn(ctx)
		}
		if hasHoles(source, info) {
			return t.sparseFileIn(ctx, source, info)
		}
		mode, t.meter.total = new(uint32(info.Mode().Perm())), uint64(info.Size())
	}
	// A read of a pipe cannot be cancelled, so it is not waited for.
	done := make(chan error, 1)
	go func() {
		done <- t.WriteFile(ctx, t.Guest, t.GuestUser, mode, func(w io.Writer) error {
			_, err := io.CopyBuffer(w, io.TeeReader(source, t.meter), make([]byte, 256<<10))
			return err
		})
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t *Copy) folderIn(ctx context.Context) error {
	source, err := workspace.Open(t.HostUser, t.Host, workspace.Options{Verbatim: true})
	if err != nil {
		return err
	}
	defer source.Close()
	err = t.ImportArchive(ctx, t.Guest, t.GuestUser, nil, func(w io.Writer) error { return source.Pack(ctx, io.MultiWriter(w, t.meter)) })
	t.meter.done = uint64(source.Bytes)
	ReportOmissions("left out", source.LeftOut)
	if err == nil && workspace.AnyLost(source.LeftOut) {
		return fmt.Errorf("%s was copied only in part", t.Host)
	}
	return err
}

// Out copies from the guest to the host. It takes host names from the arguments
// alone, never from the guest's replies.
func (t *Copy) Out(ctx context.Context) error {
	t.meter = newProgress("copying")
	defer t.meter.clear()
	info, err := t.stat(ctx)
	if err != nil {
		return err
	}
	session, err := t.Info(ctx)
	if err != nil {
		return err
	}
	isDir := info.Type == v1.FileType_FILE_TYPE_DIRECTORY
	var target fs.FileInfo
	_ = t.HostUser.Do(func() error {
		target, _ = os.Stat(t.Host)
		if base := path.Base(t.Guest); t.Host != "-" && base != ".." && (target != nil && target.IsDir() || !isDir && strings.HasSuffix(t.Host, "/")) {
			t.Host = filepath.Join(t.Host, base)
			target, _ = os.Stat(t.Host)
		}
		return nil
	})
	if isDir {
		return t.folderOut(ctx, folderLimit(ctx, t.Session, session))
	}
	if target != nil && t.Host != "-" && !target.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file: name a file, or - for standard output", t.Host)
	}
	limit := folderLimit(ctx, t.Session, session) + int64(session.GetSpec().GetMemoryBytes())
	if t.Host != "-" && info.Size > minSparseFile {
		// An old guest agent makes archives only of directories.
		if err := t.sparseFileOut(ctx, limit); client.Errno(err) != "ENOTDIR" {
			return err
		}
	}
	file, info, err := t.ReadFile(ctx, t.Guest, t.GuestUser)
	if err != nil {
		return err
	}
	defer file.Close()
	t.meter.total = info.GetSize()
	receive := func(w io.Writer) error {
		n, err := io.CopyBuffer(io.MultiWriter(w, t.meter), io.LimitReader(file, limit+1), make([]byte, 256<<10))
		if n > limit {
			return t.tooLarge()
		}
		return err
	}
	if t.Host == "-" {
		stdout, flush := output.Stdout()
		defer flush()
		return receive(stdout)
	}
	return workspace.WriteFile(t.HostUser, t.Host, fs.FileMode(info.GetMode())|0o400, func(f *os.File) error {
		if err := receive(f); err != nil {
			return err
		}
		_ = os.Chtimes(f.Name(), time.Time{}, info.GetModifyTime().AsTime())
		return nil
	})
}

func (t *Copy) tooLarge() error {
	return fmt.Errorf("%s is larger than the session's disk and memory together", t.Guest)
}

func (t *Copy) folderOut(ctx context.Context, limit int64) error {
	if t.Host == "-" {
		return fmt.Errorf("%s is a directory: name a host directory, or run tar with `glovebox session exec`", t.Guest)
	}
	if err := workspace.CheckFolder(t.HostUser, t.Host); err != nil {
		return err
	}
	archive, err := t.ExportArchive(ctx, t.Guest, t.GuestUser)
	if err != nil {
		return err
	}
	defer archive.Close()
	if err := t.HostUser.Do(func() error { return os.MkdirAll(t.Host, 0o777) }); err != nil {
		return err
	}
	tree, err := workspace.Extract(t.HostUser, t.Host, t.meter.count(archive), limit)
	if err != nil {
		return fmt.Errorf("%s holds only part of %s: %w", t.Host, t.Guest, err)
	}
	ReportOmissions("not copied", tree.Dropped)
	if workspace.AnyLost(tree.Dropped) {
		return fmt.Errorf("%s holds only part of %s", t.Host, t.Guest)
	}
	return nil
}
