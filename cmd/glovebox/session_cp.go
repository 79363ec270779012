package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"glovebox/internal/client"
	"glovebox/internal/terminal"
	"glovebox/internal/workspace"
	v1 "glovebox/proto/glovebox/v1"
)

// A transfer is one copy between a host path and a guest path.
type transfer struct {
	client.Session
	host, guest string
	hostUser    workspace.User
	guestUser   string
	meter       *progress
}

func (a *app) sessionCopy() *cobra.Command {
	var t transfer
	cmd := a.clientCommand("cp [flags] SOURCE TARGET", "Copy a file or a folder into or out of a session", 2, 2,
		func(cmd *cobra.Command, c *client.Client, args []string) (err error) {
			fromID, from := splitGuestPath(args[0])
			toID, to := splitGuestPath(args[1])
			if (fromID == "") == (toID == "") {
				return errors.New("one of the two paths must be a session's: write it as SESSION:PATH, and a host path that has a colon as ./PATH")
			}
			if t.hostUser, err = workspace.InvokingUser(); err != nil {
				return err
			}
			in := catchInterrupts(cmd.Context())
			t.Session, t.meter = c.Session(fromID+toID), newProgress("copying")
			if toID != "" {
				t.host, t.guest = from, to
				err = t.in(in.ctx)
				to = toID + ":" + t.guest
			} else {
				t.host, t.guest = to, from
				err = t.out(in.ctx)
				to = t.host
			}
			t.meter.clear()
			if err != nil {
				return in.or(err)
			}
			if to == "-" {
				return nil
			}
			if a.json {
				return printJSONLine(cmd.OutOrStdout(), map[string]any{"target": to, "bytes": t.meter.done})
			}
			notef("copied %s to %s", humanize.IBytes(t.meter.done), to)
			return nil
		})
	cmd.Long = `Copy a file or a folder. One path is SESSION:PATH; a relative PATH starts at the
session's working folder. As with cp -r, a source goes inside a target folder
that exists, and DIR/. names a folder's contents. - is standard input or output.

Everything goes in, files that git ignores too. A folder comes out only into a
new or empty folder, with the same care as --out. Holes and hard links are kept.
If a file cannot be copied, the others still are, and the status is 125.`
	cmd.Example = "  glovebox session cp data.csv $id:\n  glovebox session cp $id:/workspace/dist ./dist\n  glovebox session cp $id:build.log - | tail"
	cmd.Flags().StringVarP(&t.guestUser, "user", "u", "", "the guest's user (default: the session's)")
	return cmd
}

func splitGuestPath(argument string) (id, name string) {
	id, name, found := strings.Cut(argument, ":")
	if !found || id == "" || strings.Contains(id, "/") {
		return "", argument
	}
	if name == "" {
		name = "."
	}
	return id, name
}

func (t *transfer) stat(ctx context.Context) (*v1.FileInfo, error) {
	reply, err := t.Files.StatFile(ctx, &v1.StatFileRequest{SessionId: t.ID, Path: t.guest, User: t.guestUser, FollowLinks: true})
	return reply.GetInfo(), err
}

func (t *transfer) in(ctx context.Context) error {
	source := os.Stdin
	var mode *uint32
	if t.host != "-" {
		err := t.hostUser.Do(func() (err error) {
			source, err = os.Open(t.host)
			return err
		})
		if err != nil {
			return err
		}
		defer source.Close()
		info, err := source.Stat()
		if err != nil {
			return err
		}
		target, _ := t.stat(ctx)
		if base := filepath.Base(t.host); base != ".." && (target.GetType() == v1.FileType_FILE_TYPE_DIRECTORY || !info.IsDir() && strings.HasSuffix(t.guest, "/")) {
			t.guest = path.Join(t.guest, base)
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
		done <- t.WriteFile(ctx, t.guest, t.guestUser, mode, func(w io.Writer) error {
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

func (t *transfer) folderIn(ctx context.Context) error {
	source, err := workspace.Open(t.hostUser, t.host, workspace.Options{Verbatim: true})
	if err != nil {
		return err
	}
	defer source.Close()
	err = t.ImportArchive(ctx, t.guest, t.guestUser, nil, func(w io.Writer) error { return source.Pack(ctx, io.MultiWriter(w, t.meter)) })
	t.meter.done = uint64(source.Bytes)
	reportOmissions("left out", source.LeftOut)
	if err == nil && workspace.AnyLost(source.LeftOut) {
		return fmt.Errorf("%s was copied only in part", t.host)
	}
	return err
}

// out takes host names from the arguments alone, never from the guest's replies.
func (t *transfer) out(ctx context.Context) error {
	info, err := t.stat(ctx)
	if err != nil {
		return err
	}
	session, err := t.Sessions.GetSession(ctx, &v1.GetSessionRequest{SessionId: t.ID})
	if err != nil {
		return err
	}
	isDir := info.Type == v1.FileType_FILE_TYPE_DIRECTORY
	var target fs.FileInfo
	_ = t.hostUser.Do(func() error {
		target, _ = os.Stat(t.host)
		if base := path.Base(t.guest); t.host != "-" && base != ".." && (target != nil && target.IsDir() || !isDir && strings.HasSuffix(t.host, "/")) {
			t.host = filepath.Join(t.host, base)
			target, _ = os.Stat(t.host)
		}
		return nil
	})
	if isDir {
		return t.folderOut(ctx, folderLimit(ctx, t.Session, session.Session))
	}
	if target != nil && t.host != "-" && !target.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file: name a file, or - for standard output", t.host)
	}
	limit := folderLimit(ctx, t.Session, session.Session) + int64(session.Session.GetSpec().GetMemoryBytes())
	if t.host != "-" && info.Size > minSparseFile {
		// An old guest agent makes archives only of folders.
		if err := t.sparseFileOut(ctx, limit); errnoName(err) != "ENOTDIR" {
			return err
		}
	}
	file, info, err := t.ReadFile(ctx, t.guest, t.guestUser)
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
	switch {
	case t.host == "-" && terminal.Is(os.Stdout):
		text := &terminal.Inert{W: os.Stdout}
		defer text.Flush()
		return receive(text)
	case t.host == "-":
		return receive(os.Stdout)
	}
	return workspace.WriteFile(t.hostUser, t.host, fs.FileMode(info.GetMode())|0o400, func(f *os.File) error {
		if err := receive(f); err != nil {
			return err
		}
		_ = os.Chtimes(f.Name(), time.Time{}, info.GetModifyTime().AsTime())
		return nil
	})
}

func (t *transfer) tooLarge() error {
	return fmt.Errorf("%s is larger than the session's disk and memory together", t.guest)
}

func (t *transfer) folderOut(ctx context.Context, limit int64) error {
	if t.host == "-" {
		return fmt.Errorf("%s is a folder: name a host folder, or run tar with `glovebox session exec`", t.guest)
	}
	if err := workspace.CheckFolder(t.hostUser, t.host); err != nil {
		return err
	}
	archive, err := t.ExportArchive(ctx, t.guest, t.guestUser)
	if err != nil {
		return err
	}
	defer archive.Close()
	if err := t.hostUser.Do(func() error { return os.MkdirAll(t.host, 0o777) }); err != nil {
		return err
	}
	tree, err := workspace.Extract(t.hostUser, t.host, t.meter.watch(archive), limit)
	if err != nil {
		return fmt.Errorf("%s holds only part of %s: %w", t.host, t.guest, err)
	}
	reportOmissions("not copied", tree.Dropped)
	if workspace.AnyLost(tree.Dropped) {
		return fmt.Errorf("%s holds only part of %s", t.host, t.guest)
	}
	return nil
}
