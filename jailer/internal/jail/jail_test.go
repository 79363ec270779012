package jail

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"glovebox/internal/must"
	"glovebox/jailer/cgroup"
	"glovebox/jailer/internal/hostfile"
)

func TestFileCacheSharesOnlyWhatNoVMMCanWrite(t *testing.T) {
	must.BeRoot(t)
	for _, c := range []struct {
		mode   os.FileMode
		owner  int
		linked bool
	}{{0o444, 0, true}, {0o644, 0, true}, {0o666, 0, false}, {0o600, 0, false}, {0o444, 1000, false}} {
		dir := t.TempDir()
		cache, src := fileCache(dir+"/cache"), must.TempFile(t, []byte("kernel"))
		must.Do(t, errors.Join(src.Chmod(c.mode), src.Chown(c.owner, 0), cache.link(src.Name(), dir+"/a"), cache.link(src.Name(), dir+"/b")))
		a, b := must.Get(os.Stat(dir+"/a"))(t), must.Get(os.Stat(dir+"/b"))(t)
		if os.SameFile(a, must.Get(src.Stat())(t)) != c.linked || !os.SameFile(a, b) || hostfile.Owner(a) != 0 || a.Mode()&0o026 != 0o004 {
			t.Errorf("%+v: got mode %v and owner %d", c, a.Mode(), hostfile.Owner(a))
		}
		cache.sweep()
		kept, _ := os.ReadDir(string(cache))
		must.Do(t, os.Remove(src.Name()))
		cache.sweep()
		if left, _ := os.ReadDir(string(cache)); len(left) > 0 || (len(kept) == 0) != c.linked {
			t.Errorf("%+v: the cache had %v, and then %v", c, kept, left)
		}
		if got := must.Get(os.ReadFile(dir + "/a"))(t); string(got) != "kernel" {
			t.Errorf("%+v: read %q", c, got)
		}
	}
}

func TestUIDStaysReservedForItsVM(t *testing.T) {
	must.BeRoot(t)
	for _, releaseFirst := range []bool{true, false} {
		uid, release, err := AllocateUID()
		must.Do(t, err)
		must.Do(t, claimUID(uid, "vm"))
		if claimUID(uid, "other") == nil {
			t.Error("two VMs have one uid")
		}
		must.Do(t, unclaimUID(uid, "other"))
		steps := []func(){release, func() { must.Do(t, unclaimUID(uid, "vm")) }}
		if !releaseFirst {
			slices.Reverse(steps)
		}
		for i, step := range steps {
			step()
			if _, err := os.Stat(uidPath(uid)); (err == nil) != (i == 0) {
				t.Errorf("release first is %t, after step %d: %v", releaseFirst, i, err)
			}
		}
	}
}

func TestDestroyOfHalfBuiltJails(t *testing.T) {
	host, outside := Host{JailDir: t.TempDir()}, must.TempFile(t, nil).Name()
	j := must.Get(DirOf(host, "vm"))(t)
	for name, build := range map[string]func() error{
		"no record":   func() error { return nil },
		"torn record": func() error { return os.WriteFile(j.Path(recordName), []byte(`{"version":1,"cg`), 0o600) },
		"no cgroup yet": func() error {
			return j.writeRecord(recordName, record{Cgroup: cgroup.Group{Path: "a/b", Bases: map[string]string{"pids": t.TempDir()}}})
		},
		"a link out": func() error { return os.Symlink(filepath.Dir(outside), j.Path("root")) },
	} {
		must.Do(t, errors.Join(j.Create(), build()))
		for range 2 {
			must.Do(t, j.Destroy(t.Context(), Spec{ID: "vm"}))
		}
		if _, err := os.Stat(outside); err != nil || len(must.Get(os.ReadDir(host.JailDir))(t)) > 0 {
			t.Errorf("%s: the jail is still there, or %v", name, err)
		}
	}
	for _, id := range []string{"", ".", "..", "a/b", ".cache"} {
		if _, err := DirOf(host, id); err == nil {
			t.Errorf("accepted the id %q", id)
		}
	}
	must.Do(t, errors.Join(j.Create(), os.WriteFile(j.Path(recordName), []byte(`{"version":2}`), 0o600)))
	if err := j.Destroy(t.Context(), Spec{ID: "vm"}); err == nil || len(must.Get(os.ReadDir(string(j)))(t)) == 0 {
		t.Errorf("a newer record was not left alone: %v", err)
	}
}

func TestDescribeExit(t *testing.T) {
	const panicked = "noise\r\n[ 1.0] Kernel panic - not syncing: \x1b[2Jboom\r\n[ 1.1] CPU: 0\r\n"
	killed, failed, clean := syscall.WaitStatus(9), syscall.WaitStatus(1<<8), syscall.WaitStatus(0)
	for _, c := range []struct {
		status        *syscall.WaitStatus
		oom           bool
		console, want string
	}{
		{&killed, true, panicked, causeOOM},
		{&killed, false, panicked, "the VMM was killed by SIGKILL"},
		{nil, false, panicked, `guest kernel panic: \x1b[2Jboom`},
		{&failed, false, "a\nb\nc\nd\n", "the VMM exited with status 1: b; c; d"},
		{&clean, false, "", "the guest shut down"},
		{nil, false, "", "the VMM was killed"},
	} {
		if got := describeExit(c.status, c.oom, []byte(c.console)); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestConsoleKeepsTheTail(t *testing.T) {
	c := must.Get(createConsole(filepath.Join(t.TempDir(), consoleName), func([]byte) {}))(t)
	defer c.close()
	w := must.Get(c.writer(os.O_WRONLY))(t)
	defer w.Close()
	must.Get(w.WriteString(strings.Repeat("x", 5*pipeSize) + "end"))(t)
	if tail := string(c.tail()); len(tail) != consoleTail || !strings.HasSuffix(tail, "xend") {
		t.Errorf("kept %d bytes", len(tail))
	}
}

func TestAFailedWriteIsSeenOnTheConsole(t *testing.T) {
	for line, want := range map[string]bool{"the write has failed": true, "the write has worked": false} {
		v := must.Get(New(Host{JailDir: t.TempDir()}, Spec{ID: "vm"}))(t)
		v.Bare = true
		must.Do(t, errors.Join(v.Dir.Create(), v.Prepare(0, regexp.MustCompile("write has failed"))))
		w := must.Get(v.OpenConsole(unix.O_WRONLY))(t)
		// The line comes in two reads, and more than the tail holds comes after it.
		for _, part := range []string{line[:10], line[10:] + strings.Repeat("x", consoleTail+1)} {
			must.Get(w.WriteString(part))(t)
			v.console.flush()
		}
		if seen := v.CheckWrites() != nil; seen != want {
			t.Errorf("%q: seen is %v", line, seen)
		}
		must.Do(t, errors.Join(w.Close(), v.Close()))
	}
}

func TestASidecarIsFoundAgainAndEndsWithItsJail(t *testing.T) {
	must.BeRoot(t)
	host := Host{JailDir: t.TempDir(), CgroupParent: "glovebox-test-" + rand.Text()}
	dir := must.Get(DirOf(host, "vm"))(t)
	t.Cleanup(func() { must.Do(t, dir.Destroy(context.Background(), Spec{ID: "vm"})) })
	first := must.Get(OpenSidecar(host, "vm", 64<<20, 1))(t)
	if diff := cmp.Diff(first, must.Get(OpenSidecar(host, "vm", 128<<20, 1))(t)); diff != "" {
		t.Error(diff)
	}
	parts := []string{first.Dir, uidPath(first.UID), filepath.Join(first.Cgroup.Bases["memory"], first.Cgroup.Path)}
	for _, path := range parts {
		must.Get(os.Stat(path))(t)
	}
	must.Do(t, dir.Destroy(t.Context(), Spec{ID: "vm"}))
	for _, path := range parts {
		if _, err := os.Stat(path); err == nil {
			t.Errorf("%s is left", path)
		}
	}
	os.Remove(filepath.Dir(parts[2])) // v2 keeps the parent
}
