package files

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"

	"glovebox/guest-agent/internal/agenttest"
	v1 "glovebox/proto/glovebox/v1"
)

func (f *fixture) unpack(dir string, archive []byte) error {
	stream, err := f.ImportArchive(f.ctx)
	f.check(err)
	_ = stream.Send(&v1.ImportArchiveRequest{Path: dir})
	for chunk := range slices.Chunk(archive, 100_000) {
		_ = stream.Send(&v1.ImportArchiveRequest{Data: chunk})
	}
	return errorOf(stream.CloseAndRecv())
}

func (f *fixture) snapshot(dir string) map[string]string {
	all := map[string]string{}
	root := filepath.Join(f.dir, dir)
	f.check(filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == root || info.Mode()&fs.ModeNamedPipe != 0 {
			return err
		}
		content, _ := os.Readlink(path)
		if info.Mode().IsRegular() {
			data, _ := os.ReadFile(path)
			content = string(data)
		}
		all[path[len(root):]] = info.Mode().String() + " " + info.ModTime().String() + " " + content
		return nil
	}))
	return all
}

func TestArchiveRoundTrip(t *testing.T) {
	f := setUp(t)
	f.put("src/bin/tool", "#!/bin/sh", 0o755)
	f.put("src/big", strings.Repeat("0123456789", 300_000), 0o600)
	f.put("src/"+strings.Repeat("long/", 40)+"odd \xff\n", "", 0o444)
	f.check(
		os.Mkdir(f.dir+"/src/empty", 0o700), os.Symlink("/nowhere", f.dir+"/src/link"), os.Link(f.dir+"/src/bin/tool", f.dir+"/src/twin"),
		syscall.Mkfifo(f.dir+"/src/fifo", 0o600), os.Chtimes(f.dir+"/src/bin", time.Unix(1e9, 5), time.Unix(1e9, 5)),
	)
	archive, err := gather(f.ExportArchive(f.ctx, &v1.ExportArchiveRequest{Path: "src"}))
	f.check(err)
	// The second time replaces everything.
	for range 2 {
		f.check(f.unpack("new/dst", append([]byte(archive), make([]byte, 10240)...)))
		if got, want := f.snapshot("new/dst"), f.snapshot("src"); len(want) != 47 || !cmp.Equal(got, want) {
			t.Errorf("%d entries: %.2000s", len(want), cmp.Diff(want, got))
		}
	}
	agenttest.WantFault(t, f.unpack("cut", []byte(archive[:1_000_000])), codes.InvalidArgument, "EINVAL")
	agenttest.WantFault(t, f.unpack("junk", bytes.Repeat([]byte("junk"), 999)), codes.InvalidArgument, "EINVAL")
	agenttest.WantFault(t, errorOf(gather(f.ExportArchive(f.ctx, &v1.ExportArchiveRequest{Path: "missing"}))), codes.NotFound, "ENOENT")
}

func TestImportStaysInItsFolder(t *testing.T) {
	f := setUp(t)
	f.put("outside/file", "mine", 0o644)
	before := f.snapshot("outside")
	link := func(name, target string) tar.Header {
		return tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}
	}
	for name, tc := range map[string]struct {
		entries []tar.Header
		refused bool
	}{
		"dots":             {[]tar.Header{{Name: "../outside/file"}}, true},
		"absolute":         {[]tar.Header{{Name: f.dir + "/outside/file"}}, true},
		"linked directory": {[]tar.Header{link("l", "../outside"), {Name: "l/file"}}, true},
		"hard link":        {[]tar.Header{link("l", "../outside"), {Typeflag: tar.TypeLink, Name: "h", Linkname: "l/file"}}, true},
		"device":           {[]tar.Header{{Typeflag: tar.TypeChar, Name: "d"}}, true},
		"linked file":      {[]tar.Header{link("l", "../outside/file"), {Name: "l"}}, false},
	} {
		var archive bytes.Buffer
		w := tar.NewWriter(&archive)
		for _, h := range tc.entries {
			f.check(w.WriteHeader(&h))
		}
		f.check(w.Close())
		if err := f.unpack(name, archive.Bytes()); (err != nil) != tc.refused {
			t.Errorf("%s: %v", name, err)
		}
		if diff := cmp.Diff(before, f.snapshot("outside")); diff != "" {
			t.Fatalf("%s: %s", name, diff)
		}
	}
}
