package storage

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"glovebox/internal/filelock"
	"glovebox/internal/must"
	"glovebox/test/harness"
)

const gib = 1 << 30

func TestMain(m *testing.M) {
	harness.InPrivateMounts()
	os.Exit(m.Run())
}

// state is a state directory on ext4, with a sparse disk and a file that has two names.
type state struct {
	layout
	t *testing.T
}

var written = time.Unix(1_700_000_000, 123_456_789)

func newState(t *testing.T) state {
	t.Parallel()
	s := state{layout(filepath.Join(harness.NewExt4(t, 4*gib).Dir, "my state")), t}
	disk := s.path("sessions/a/disk")
	must.Do(t, errors.Join(os.MkdirAll(s.path("sessions/a"), 0o700), os.Mkdir(s.path("sessions/b"), 0o700), os.MkdirAll(s.path("jails/.cache"), 0o700),
		os.WriteFile(disk, []byte("data"), 0o600), os.Truncate(disk, 8*gib), os.Chtimes(disk, written, written),
		os.WriteFile(s.path("sessions/a/memory"), []byte("pages"), 0o444), os.Link(s.path("sessions/a/memory"), s.path("sessions/b/memory"))))
	return s
}

func (s state) setup(bytes uint64) error {
	return Setup(s.t.Context(), string(s.layout), bytes, io.Discard)
}

func (s state) start() error {
	release, err := Open(s.t.Context(), string(s.layout))
	if err == nil {
		release()
	}
	return err
}

func (s state) unmount() { must.Do(s.t, unix.Unmount(s.mountPoint(), unix.MNT_DETACH)) }

func (s state) wantError(err error, text string) {
	s.t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		s.t.Errorf("got %v, want %q", err, text)
	}
}

// wantWhole starts, and checks the sessions and that nothing else is left. A size of zero is no storage.
func (s state) wantWhole(size uint64) {
	s.t.Helper()
	must.Do(s.t, s.start())
	stat := func(name string) os.FileInfo { return must.Get(os.Stat(s.path(name)))(s.t) }
	bytes, allocated, _ := sizeOf(s.path("sessions/a/disk"))
	if bytes != 8*gib || allocated == 0 || allocated > 1<<20 || !stat("sessions/a/disk").ModTime().Equal(written) {
		s.t.Errorf("the disk has %d bytes in %d, from %v", bytes, allocated, stat("sessions/a/disk").ModTime())
	}
	if memory := stat("sessions/a/memory"); !os.SameFile(memory, stat("sessions/b/memory")) || memory.Mode() != 0o444 ||
		string(must.Get(os.ReadFile(s.path("sessions/b/memory")))(s.t)) != "pages" {
		s.t.Error("the memory has changed, or is no longer one file")
	}
	must.Do(s.t, errors.Join(os.Link(s.path("sessions/a/disk"), s.path("jails/disk")), os.Remove(s.path("jails/disk"))))
	want := []string{"jails", "sessions", "storage.lock"}
	if size > 0 {
		want = []string{"jails", "sessions", "storage", "storage.lock", "storage.xfs"}
	}
	var names []string
	for _, entry := range must.Get(os.ReadDir(s.path()))(s.t) {
		names = append(names, entry.Name())
	}
	if !slices.Equal(names, want) {
		s.t.Errorf("the state directory holds %q, want %q", names, want)
	}
	status := must.Get(Describe(string(s.layout)))(s.t)
	if status.FileBytes != size || status.Reflinks != (size > 0) || status.HoleBytes > 0 || size > 0 && (status.Bytes > size || status.Bytes < size*9/10) {
		s.t.Errorf("the status is %+v, want a size of %d", status, size)
	}
}

func (s state) device() string {
	loop := must.Get(openLoop(s.file()))(s.t)
	defer loop.Close()
	return filepath.Base(loop.Name())
}

func TestSetupMovesTheSessionsInAndGrows(t *testing.T) {
	s := newState(t)
	must.Do(t, s.setup(gib+1))
	s.wantWhole(gib)
	if direct := must.Get(os.ReadFile(fmt.Sprintf("/sys/block/%s/loop/dio", s.device())))(t); string(direct) != "1\n" {
		t.Error("the loop device does not use direct I/O")
	}
	must.Do(t, s.setup(gib))
	s.wantWhole(gib)

	// As a running daemon and its VM would, through the growth and a restart.
	release := must.Get(Open(t.Context(), string(s.layout)))(t)
	defer release()
	held := must.Get(os.Open(s.path("sessions/a/disk")))(t)
	defer held.Close()
	must.Do(t, s.setup(2*gib))
	s.unmount()
	s.wantWhole(2 * gib)
	if !os.SameFile(must.Get(held.Stat())(t), must.Get(os.Stat(s.path("sessions/a/disk")))(t)) {
		t.Error("the file system was mounted a second time")
	}
	s.wantError(s.setup(gib), "has 2 GiB, and XFS cannot shrink")
	s.wantError(s.setup(4*gib), "free some space, or give a smaller size")

	file := must.Get(os.OpenFile(s.file(), os.O_WRONLY, 0))(t)
	defer file.Close()
	must.Do(t, unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 2*gib-16<<20, 8<<20))
	if status := must.Get(Describe(string(s.layout)))(t); status.HoleBytes < 7<<20 {
		t.Errorf("after a hole, the status is %+v", status)
	}
	must.Do(t, s.setup(2*gib))
	s.wantWhole(2 * gib)
}

func TestARefusedSetupChangesNothing(t *testing.T) {
	s := newState(t)
	s.wantError(s.setup(gib-1<<20), "1023 MiB is too small")
	s.wantError(s.setup(3*gib), "must leave 1.0 GiB for the store")

	release := must.Get(Open(t.Context(), string(s.layout)))(t)
	s.wantError(s.setup(gib), "a daemon or another command uses")
	release()
	must.Do(t, os.Mkdir(s.path("owners"), 0o700))
	older := must.Get(filelock.Try(s.path("owners/daemon-1"), filelock.Exclusive))(t)
	s.wantError(s.setup(gib), "a daemon or another command uses")
	older.Release()
	must.Do(t, os.Mkdir(s.path("jails/vm"), 0o700))
	s.wantError(s.setup(gib), "a VM is running")
	must.Do(t, errors.Join(os.RemoveAll(s.path("owners")), os.Remove(s.path("jails/vm"))))
	s.wantWhole(0)
}

func TestSessionsThatDoNotFitStay(t *testing.T) {
	s := newState(t)
	must.Do(t, os.WriteFile(s.path("sessions/b/disk"), []byte(strings.Repeat("x", 8<<20)), 0o600))
	must.Do(t, s.makeFileSystem(t.Context(), gib))
	filler := must.Get(os.Create(s.path(mountName, "filler")))(t)
	var fs unix.Statfs_t
	must.Do(t, unix.Statfs(s.mountPoint(), &fs))
	must.Do(t, errors.Join(unix.Fallocate(int(filler.Fd()), 0, 0, int64(fs.Bavail)*fs.Bsize-4<<20), filler.Close()))
	s.wantError(s.moveSessions(t.Context(), io.Discard), "do not fit")
	s.wantWhole(0)
}

func TestAKilledSetupIsUndoneOrFinished(t *testing.T) {
	s := newState(t)
	must.Do(t, os.WriteFile(s.newFile(), nil, 0o600))
	s.wantWhole(0)

	must.Do(t, s.makeFileSystem(t.Context(), gib))
	must.Do(t, errors.Join(os.MkdirAll(s.path("storage/sessions/a"), 0o700), os.Symlink("storage/sessions", s.swap())))
	s.wantWhole(0)

	must.Do(t, s.makeFileSystem(t.Context(), gib))
	must.Do(t, s.moveSessions(t.Context(), io.Discard))
	s.unmount()
	s.wantWhole(gib)
}

func TestAStorageThatCannotBeUsedStopsTheStart(t *testing.T) {
	s := newState(t)
	must.Do(t, s.setup(gib))
	aside := s.path("aside")
	for path, text := range map[string]string{s.file(): "is missing", s.path(sessionsName): "is not the link", s.formatFile(): "is damaged"} {
		must.Do(t, os.Rename(path, path+".away"))
		s.wantError(s.start(), text)
		must.Do(t, os.Rename(path+".away", path))
	}
	must.Do(t, os.WriteFile(s.formatFile(), []byte("2\n"), 0o400))
	s.wantError(s.start(), "newer Glovebox")
	must.Do(t, os.WriteFile(s.formatFile(), []byte(format), 0o400))

	must.Do(t, errors.Join(os.Rename(s.file(), aside), os.WriteFile(s.file(), make([]byte, 1<<20), 0o600)))
	s.wantError(s.start(), "something other than")
	s.unmount()
	s.wantError(s.start(), "does not mount")
	if err := os.MkdirAll(s.path(sessionsName), 0o700); err == nil {
		t.Error("a release without storage would start, with no sessions")
	}
	must.Do(t, os.Rename(aside, s.file()))
	s.wantWhole(gib)
}

func TestADirectoryWithReflinksGetsNoFile(t *testing.T) {
	t.Parallel()
	dir := harness.NewXFS(t, 4*gib).Dir
	var said strings.Builder
	must.Do(t, Setup(t.Context(), dir, gib, &said))
	if status := must.Get(Describe(dir))(t); !status.Reflinks || status.File != "" || !strings.Contains(said.String(), "has reflinks already") {
		t.Errorf("the status is %+v, after %q", status, said.String())
	}
}
