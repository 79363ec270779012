package firecracker

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"glovebox/internal/must"
	"glovebox/jailer/internal/hostfile"
	"glovebox/jailer/snapshot"
)

func TestPlantedFilesAreNotFollowed(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("d", 200))
	must.Do(t, os.Mkdir(dir, 0o700))
	at := func(name string) string { return filepath.Join(dir, name) }
	defer must.Get(hostfile.ListenSocket(at("socket")))(t).Close()
	must.Do(t, errors.Join(
		os.WriteFile(at("file"), []byte("secret"), 0o600), unix.Mkfifo(at("fifo"), 0o600),
		os.Symlink("socket", at("to-socket")), os.Symlink("file", at("to-file")),
	))
	for _, name := range []string{"socket", "file", "fifo", "to-socket", "to-file", "."} {
		conn, err := hostfile.DialSocket(t.Context(), at(name))
		if err == nil {
			conn.Close()
		}
		if (err == nil) != (name == "socket") {
			t.Errorf("dial %s: %v", name, err)
		}
		f, _, err := openWritten(at(name), 0, 1<<20)
		if f.Close(); (err == nil) != (name == "file") {
			t.Errorf("open %s: %v", name, err)
		}
	}
	w := must.Get(snapshot.NewWriter(t.TempDir(), snapshot.Machine{}))(t)
	if _, _, err := openWritten(at("file"), 0, 5); err == nil {
		t.Error("took a file past the limit")
	}
	if _, err := w.CopyStream(snapshot.MemoryName, strings.NewReader("secret"), 5); err == nil {
		t.Error("took a stream past the limit")
	}
}

func TestOnlyAnExactDiffIsUsed(t *testing.T) {
	const page = snapshot.PageSize
	diff := must.TempFile(t, nil)
	must.Do(t, diff.Truncate(16*page))
	must.Get(diff.WriteAt(make([]byte, 2*page), 3*page))(t)
	for written, exact := range map[int64]bool{2 * page: true, 2*page + 900: true, page + 900: false, 3 * page: false, -1: false} {
		if err := checkDiff(diff, 16*page, written); errors.Is(err, errInexact) == exact {
			t.Errorf("two pages after writes of %d bytes: %v", written, err)
		}
	}
}

func FuzzVsockHandshake(f *testing.F) {
	for _, seed := range []string{"OK 1073741824\nagent", "", "\n", "OK", "NO 1\n", "OK " + strings.Repeat("1", 100) + "\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, reply string) {
		conn := &cannedConn{reply: strings.NewReader(reply)}
		line, rest, whole := strings.Cut(reply, "\n")
		valid := whole && len(line) < 32 && strings.HasPrefix(line, "OK ")
		if err := vsockHandshake(conn); (err == nil) != valid || valid && conn.reply.Len() != len(rest) {
			t.Errorf("got %v with %d bytes unread", err, conn.reply.Len())
		}
	})
}

type cannedConn struct {
	net.Conn
	reply *strings.Reader
}

func (c *cannedConn) Read(p []byte) (int, error) { return c.reply.Read(p) }

func (c *cannedConn) Write(p []byte) (int, error) { return len(p), nil }

func TestYoungTSCIsNotSnapshotted(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for release, waits := range map[string]bool{"5.10.0-8": true, "6.1.0-37-cloud-amd64": true, "6.6.99": true, "6.7.0": false, "6.12.48+deb13": false} {
		if err := awaitRestorableTSC(ended, release, time.Now().Add(time.Hour)); (err != nil) != waits {
			t.Errorf("after a boot on %s: %v", release, err)
		}
		must.Do(t, awaitRestorableTSC(ended, release, time.Time{}))
	}
	booted := time.Now().Add(-1400 * time.Millisecond)
	if must.Do(t, awaitRestorableTSC(t.Context(), "6.1.0", booted)); time.Since(booted) < 1500*time.Millisecond {
		t.Error("it did not wait for the rest of 1.5 s")
	}
}

func TestFirecrackerVersions(t *testing.T) {
	for version, ok := range map[string]bool{
		"1.17.0": true, "1.17.0-dev": true, "1.16.2": true, "1.18.1": true, "2.0.0": true,
		"1.16.0": false, "1.16.1": false, "1.16.1-dev": false, "1.9.0": false,
	} {
		if err := checkVersions(version, version); (err == nil) != ok {
			t.Errorf("%s: %v", version, err)
		}
	}
	if checkVersions("1.17.0", "1.17.1") == nil {
		t.Error("accepted a jailer of another version")
	}
}

func TestOnlyTheHostsFailedWritesCount(t *testing.T) {
	const logged = "[vm:main] Failed to execute Out virtio block request: FileEngine(Sync(Transfer(IOError(Os { code: "
	if !failedWrite.MatchString(logged+`28, kind: StorageFull, message: "No space left on device" }))))`) ||
		failedWrite.MatchString(logged+`9, kind: Uncategorized, message: "Bad file descriptor" }))))`) {
		t.Error("a full disk should match, and a write to the read-only root should not")
	}
}
