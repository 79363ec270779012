package workspace

import (
	"archive/tar"
	"bytes"
	"context"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"glovebox/daemon/diff"
	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

const testLimit = 64 << 20

// sh runs a script with a git that has no settings but an identity.
func sh(t testing.TB, dir, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "GIT_ALLOW_PROTOCOL=file",
		"GIT_AUTHOR_NAME=T", "GIT_AUTHOR_EMAIL=t@example.com", "GIT_COMMITTER_NAME=T", "GIT_COMMITTER_EMAIL=t@example.com",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=init.defaultBranch", "GIT_CONFIG_VALUE_0=main"}, withoutSettings...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s\n%v: %s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want(t testing.TB, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

// baselines holds what the daemon would, for each directory that stands for a guest.
var baselines = map[string]*diff.Source{}

// copyIn packs a directory and unpacks it with tar(1), in place of a guest.
func copyIn(t testing.TB, dir string, o Options) (_ *Source, guest string) {
	t.Helper()
	s, err := Open(User{}, dir, o)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	var archive bytes.Buffer
	options := &v1.DiffOptions{}
	if dir != "" {
		options, err = s.DiffOptions(t.Context())
		must(t, err)
	}
	must(t, diff.CheckOptions(options))
	must(t, s.Pack(t.Context(), &archive))
	guest, packed := t.TempDir(), archive.Bytes()
	baselines[guest] = &diff.Source{Dir: "/workspace", Options: options, Open: func(context.Context, guestv1.ScanDetail, [][]byte) (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(packed)), nil
	}}
	cmd := exec.Command("tar", "-xp", "-C", guest)
	cmd.Stdin = &archive
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("tar: %v: %s", err, out)
	}
	return s, guest
}

func exportOf(guest string) Export {
	open := func() (io.ReadCloser, error) {
		archive, err := exec.Command("tar", "-cS", "--format=posix", "--sparse-version=0.1", "-C", guest, ".").Output()
		return io.NopCloser(bytes.NewReader(archive)), err
	}
	current := &diff.Source{Dir: "/workspace", Open: func(context.Context, guestv1.ScanDetail, [][]byte) (io.ReadCloser, error) { return open() }}
	return Export{Name: "test", Limit: testLimit, Open: open, Diff: func(w io.Writer) (*v1.DiffSessionResponse, error) {
		scratch, err := os.OpenFile(os.TempDir(), os.O_RDWR|unix.O_TMPFILE, 0o600)
		if err != nil {
			return nil, err
		}
		defer scratch.Close()
		result, err := diff.Write(context.Background(), w, diff.Request{
			Baseline: []*diff.Source{baselines[guest]}, Current: current, Scratch: scratch, CheckSpace: func(int64) error { return nil },
		})
		if err != nil {
			return nil, err
		}
		return &v1.DiffSessionResponse{Files: result.Files, Summary: result.Summary}, nil
	}}
}

func save(t testing.TB, s *Source, guest string) *Saved {
	t.Helper()
	dir := t.TempDir()
	saved, err := s.Save(exportOf(guest), Targets{Out: dir + "/out", Patch: dir + "/patch"})
	must(t, err)
	if len(saved.Problems) > 0 {
		t.Fatal(saved.Problems)
	}
	return saved
}

func changed(saved *Saved) string {
	var list []string
	for _, c := range saved.Changes.Files {
		list = append(list, c.Kind+" "+c.Path)
	}
	return strings.Join(list, ", ")
}

// listing names everything below dir but the insides of .git.
func listing(t testing.TB, dir string) string {
	t.Helper()
	var names []string
	must(t, filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == dir {
			return err
		}
		names = append(names, name[len(dir)+1:])
		if entry.Name() == ".git" && entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	}))
	return strings.Join(names, " ")
}

func omitted(list []Omission) string {
	var b strings.Builder
	for _, o := range list {
		b.WriteString(o.Path + ": " + o.Reason + "\n")
	}
	return b.String()
}

type member struct {
	kind       byte
	name, data string
	mode       int64
}

func archiveOf(t testing.TB, members ...member) []byte {
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, m := range members {
		h := &tar.Header{Typeflag: m.kind, Name: m.name, Mode: 0o644 | m.mode, Linkname: m.data}
		if m.kind == tar.TypeReg {
			h.Size, h.Linkname = int64(len(m.data)), ""
		}
		must(t, w.WriteHeader(h))
		_, err := io.WriteString(w, m.data[:h.Size])
		must(t, err)
	}
	must(t, w.Close())
	return b.Bytes()
}
