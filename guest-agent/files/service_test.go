package files

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"glovebox/guest-agent/internal/agenttest"
	v1 "glovebox/proto/glovebox/v1"
)

type fixture struct {
	*testing.T
	v1.FileServiceClient
	ctx context.Context
	dir string
}

func setUp(t *testing.T) *fixture {
	session, dir := agenttest.Session(t)
	conn := agenttest.Serve(t, func(s *grpc.Server) { v1.RegisterFileServiceServer(s, New(session)) })
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return &fixture{t, v1.NewFileServiceClient(conn), ctx, dir}
}

func (f *fixture) check(errs ...error) {
	f.Helper()
	agenttest.Check(f.T, errors.Join(errs...))
}

func (f *fixture) put(name, content string, mode os.FileMode) {
	f.Helper()
	path := filepath.Join(f.dir, name)
	f.check(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), mode), os.Chmod(path, mode))
}

func (f *fixture) want(name, content string, mode os.FileMode) {
	f.Helper()
	got, err := os.ReadFile(filepath.Join(f.dir, name))
	f.check(err)
	if info, _ := os.Stat(filepath.Join(f.dir, name)); string(got) != content || info.Mode() != mode {
		f.Errorf("%s holds %.40q with mode %v, want %.40q and %v", name, got, info.Mode(), content, mode)
	}
}

func (f *fixture) write(first *v1.WriteFileRequest, chunks ...string) error {
	stream, err := f.WriteFile(f.ctx)
	f.check(err)
	_ = stream.Send(first)
	for _, chunk := range chunks {
		_ = stream.Send(&v1.WriteFileRequest{Data: []byte(chunk)})
	}
	return errorOf(stream.CloseAndRecv())
}

func (f *fixture) read(req *v1.ReadFileRequest) (string, error) {
	return gather(f.ReadFile(f.ctx, req))
}

func gather[T any](stream grpc.ServerStreamingClient[T], err error) (string, error) {
	var all strings.Builder
	for err == nil {
		var m *T
		m, err = stream.Recv()
		all.Write(any(m).(interface{ GetData() []byte }).GetData())
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return all.String(), err
}

func errorOf[T any](_ T, err error) error { return err }

func TestWriteThenRead(t *testing.T) {
	f := setUp(t)
	big := strings.Repeat("\x00\xffdata", 200_000)
	f.check(f.write(&v1.WriteFileRequest{Path: "new/deep/file", Data: []byte("a"), Sync: true}, big, "", "z"))
	f.want("new/deep/file", "a"+big+"z", 0o644)
	f.check(f.write(&v1.WriteFileRequest{Path: "empty", Mode: proto.Uint32(0o777)}))
	f.want("empty", "", 0o777)
	for _, tc := range []struct {
		req  *v1.ReadFileRequest
		want string
	}{
		{&v1.ReadFileRequest{Path: "new/deep/file"}, "a" + big + "z"},
		{&v1.ReadFileRequest{Path: f.dir + "/new/deep/file", Offset: 1, Limit: 300_000}, big[:300_000]},
		{&v1.ReadFileRequest{Path: "new/deep/file", Offset: 1 << 40}, ""},
		{&v1.ReadFileRequest{Path: "empty"}, ""},
		{&v1.ReadFileRequest{Path: "/proc/self/cmdline"}, strings.Join(os.Args, "\x00") + "\x00"},
	} {
		if got, err := f.read(tc.req); err != nil || got != tc.want {
			t.Errorf("%v: %d bytes, %v", tc.req, len(got), err)
		}
	}
}

func TestWriteKeepsWhatTheFileWas(t *testing.T) {
	f := setUp(t)
	f.put("dir/script", "old and long", 0o750)
	f.put("twin", "old and long", 0o600)
	f.check(os.Symlink("dir/script", f.dir+"/link"), os.Symlink("dir/later", f.dir+"/dangling"), os.Link(f.dir+"/twin", f.dir+"/twin2"))
	for _, path := range []string{"link", "dangling", "twin"} {
		f.check(f.write(&v1.WriteFileRequest{Path: path}, "new"))
	}
	f.want("dir/script", "new", 0o750)
	f.want("dir/later", "new", 0o644)
	f.want("twin2", "new", 0o600)
}

func TestCutWriteChangesNothing(t *testing.T) {
	f := setUp(t)
	f.put("file", "old", 0o644)
	ctx, cancel := context.WithCancel(f.ctx)
	stream, err := f.WriteFile(ctx)
	f.check(err, stream.Send(&v1.WriteFileRequest{Path: "file", Data: []byte("half")}))
	awaitEntries := func(n int) {
		for entries, _ := os.ReadDir(f.dir); len(entries) != n; entries, _ = os.ReadDir(f.dir) {
			f.check(f.ctx.Err())
			time.Sleep(time.Millisecond)
		}
	}
	awaitEntries(2)
	cancel()
	awaitEntries(1)
	f.want("file", "old", 0o644)
}

func TestFailuresNameTheirErrno(t *testing.T) {
	f := setUp(t)
	f.put("dir/file", "", 0o644)
	f.check(syscall.Mkfifo(f.dir+"/fifo", 0o666), os.Symlink("loop", f.dir+"/loop"))
	for path, want := range map[string]struct {
		code  codes.Code
		errno string
	}{
		"dir":        {codes.FailedPrecondition, "EISDIR"},
		"dir/file/x": {codes.FailedPrecondition, "ENOTDIR"},
		"loop":       {codes.FailedPrecondition, "ELOOP"},
		"fifo":       {codes.InvalidArgument, "EINVAL"},
		"/dev/zero":  {codes.InvalidArgument, "EINVAL"},
		"nul\x00":    {codes.InvalidArgument, "EINVAL"},

		strings.Repeat("é", 50_000): {codes.InvalidArgument, "ENAMETOOLONG"},
	} {
		agenttest.WantFault(t, errorOf(f.read(&v1.ReadFileRequest{Path: path})), want.code, want.errno)
		if !filepath.IsAbs(path) {
			agenttest.WantFault(t, f.write(&v1.WriteFileRequest{Path: path}), want.code, want.errno)
		}
	}
	agenttest.WantFault(t, errorOf(f.read(&v1.ReadFileRequest{Path: "missing"})), codes.NotFound, "ENOENT")
	agenttest.WantFault(t, errorOf(f.RemoveFile(f.ctx, &v1.RemoveFileRequest{Path: "missing", Recursive: true})), codes.NotFound, "ENOENT")
	agenttest.WantFault(t, errorOf(f.RemoveFile(f.ctx, &v1.RemoveFileRequest{Path: "dir"})), codes.FailedPrecondition, "ENOTEMPTY")
	agenttest.WantFault(t, errorOf(f.RemoveFile(f.ctx, &v1.RemoveFileRequest{Recursive: true})), codes.InvalidArgument, "EINVAL")
	agenttest.WantFault(t, errorOf(f.MakeDirectory(f.ctx, &v1.MakeDirectoryRequest{Path: "dir/file"})), codes.AlreadyExists, "EEXIST")
	agenttest.WantFault(t, errorOf(f.ListFiles(f.ctx, &v1.ListFilesRequest{Path: "fifo"})), codes.FailedPrecondition, "ENOTDIR")
}

func TestCallsHaveTheUsersRights(t *testing.T) {
	agenttest.NeedRoot(t)
	f := setUp(t)
	f.put("secret", "s", 0o600)
	f.put("readable", "r", 0o644)
	f.put("closed/shared", "old", 0o660)
	f.check(os.Chown(f.dir+"/closed/shared", 0, 54322))
	denied := func(err error) {
		t.Helper()
		agenttest.WantFault(t, err, codes.PermissionDenied, "EACCES")
	}
	denied(errorOf(f.read(&v1.ReadFileRequest{Path: "secret", User: "other"})))
	denied(f.write(&v1.WriteFileRequest{Path: "readable", User: "other"}))
	denied(f.write(&v1.WriteFileRequest{Path: "closed/new", User: "other"}))
	denied(errorOf(f.RemoveFile(f.ctx, &v1.RemoveFileRequest{Path: "closed/shared", User: "other"})))
	denied(errorOf(gather(f.ExportArchive(f.ctx, &v1.ExportArchiveRequest{User: "other"}))))

	f.check(f.write(&v1.WriteFileRequest{Path: "closed/shared", User: "other"}, "by group"))
	f.want("closed/shared", "by group", 0o660)
	f.check(f.write(&v1.WriteFileRequest{Path: "theirs", User: "other"}), f.write(&v1.WriteFileRequest{Path: "theirs"}, "by root"))
	if got, err := f.StatFile(f.ctx, &v1.StatFileRequest{Path: "theirs"}); got.GetInfo().GetOwner() != "other" || got.GetInfo().GetGroup() != "other" {
		t.Errorf("%v, %v", got, err)
	}
	f.check(errorOf(f.read(&v1.ReadFileRequest{Path: "secret"})))

	// With "+" the user owns what is made, and has root's rights for that call alone.
	f.check(f.write(&v1.WriteFileRequest{Path: "closed/d/f", User: "+other"}), errorOf(f.read(&v1.ReadFileRequest{Path: "secret", User: "+other"})))
	if got, err := f.StatFile(f.ctx, &v1.StatFileRequest{Path: "closed/d"}); got.GetInfo().GetOwner() != "other" {
		t.Errorf("%v, %v", got, err)
	}
	denied(errorOf(f.read(&v1.ReadFileRequest{Path: "secret", User: "other"})))
}

func TestListPages(t *testing.T) {
	f := setUp(t)
	for _, name := range []string{"a/b/c/too-deep", "a/z", "a.txt", "b\xff", "c/d"} {
		f.put(name, "", 0o644)
	}
	f.check(os.Symlink("a", f.dir+"/link"))
	want := []string{"a", "a/b", "a/b/c", "a/z", "a.txt", "b\uFFFD", "c", "c/d", "link"}
	for size := range uint32(len(want) + 1) {
		var got []string
		for req := (&v1.ListFilesRequest{Depth: 3, PageSize: size}); ; {
			page, err := f.ListFiles(f.ctx, req)
			f.check(err)
			for _, file := range page.GetFiles() {
				got = append(got, strings.TrimPrefix(file.GetPath(), f.dir+"/"))
			}
			if req.PageToken = page.GetNextPageToken(); req.PageToken == "" {
				break
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("pages of %d: %q", size, got)
		}
	}
}

func TestMakeRenameRemove(t *testing.T) {
	f := setUp(t)
	for _, created := range []bool{true, false} {
		if got, err := f.MakeDirectory(f.ctx, &v1.MakeDirectoryRequest{Path: "a/b"}); err != nil || got.GetCreated() != created {
			t.Errorf("%v, %v", got, err)
		}
	}
	f.put("a/b/file", "x", 0o640)
	f.check(errorOf(f.RenameFile(f.ctx, &v1.RenameFileRequest{Path: "a", NewPath: "new/a"})))
	f.check(move(f.dir+"/new", f.dir+"/copied"), os.Symlink("copied", f.dir+"/link"))
	f.check(errorOf(f.RemoveFile(f.ctx, &v1.RemoveFileRequest{Path: "link/", Recursive: true})))
	f.want("copied/a/b/file", "x", 0o640)
	f.check(errorOf(f.RemoveFile(f.ctx, &v1.RemoveFileRequest{Path: "copied", Recursive: true})))
	if left, _ := os.ReadDir(f.dir); len(left) > 0 {
		t.Errorf("left: %v", left)
	}
}

func TestWatch(t *testing.T) {
	f := setUp(t)
	f.put("w/old/file", "", 0o644)
	stream, err := f.WatchFiles(f.ctx, &v1.WatchFilesRequest{Path: "w", Recursive: true})
	f.check(err)
	await := func(name string, change v1.FileChange) {
		t.Helper()
		for {
			m, err := stream.Recv()
			f.check(err)
			if strings.Contains(m.GetName(), temporaryPrefix) {
				t.Errorf("saw %v", m)
			}
			if m.GetName() == name && m.GetChange() == change {
				return
			}
		}
	}
	await("", v1.FileChange_FILE_CHANGE_UNSPECIFIED)
	f.check(f.write(&v1.WriteFileRequest{Path: "w/old/file"}, "x"))
	await("old/file", v1.FileChange_FILE_CHANGE_WRITE)
	f.put("w/new/deep/file", "", 0o644)
	await("new/deep/file", v1.FileChange_FILE_CHANGE_CREATE)
	f.check(os.Remove(f.dir + "/w/new/deep/file"))
	await("new/deep/file", v1.FileChange_FILE_CHANGE_REMOVE)
	f.check(os.RemoveAll(f.dir + "/w"))
	for err == nil {
		_, err = stream.Recv()
	}
	if !errors.Is(err, io.EOF) {
		t.Errorf("after the directory went: %v", err)
	}
}
