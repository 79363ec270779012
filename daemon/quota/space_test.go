package quota

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"glovebox/daemon/fault"
	"glovebox/daemon/storage"
	"glovebox/internal/must"
	"glovebox/internal/sparse"
	"glovebox/test/harness"
)

const mib = 1 << 20

func TestSpaceWatchesTheSessionsAndTheStore(t *testing.T) {
	state, sessions := harness.NewExt4(t, 300*mib), harness.NewXFS(t, 300*mib)
	must.Do(t, os.Symlink(sessions.Dir, storage.SessionsDir(state.Dir)))
	space := NewSpace(state.Dir, 64*mib)
	if !space.HasReflinks() || !space.Excludes(state.Dir) {
		t.Error("the space is not that of the sessions")
	}
	for _, c := range []struct {
		disk harness.Disk
		left int64
		want Shortage
	}{{sessions, 48 * mib, LowSpace}, {sessions, 16 * mib, NoSpace}, {state, 48 * mib, NoShortage}, {state, 16 * mib, NoSpace}} {
		must.Do(t, space.Check())
		c.disk.Fill(c.left)
		err := space.Check()
		if got, _ := space.Shortage(); got != c.want || !errors.Is(err, fault.DiskFull) || strings.Contains(err.Error(), "--storage") != (c.disk == sessions) {
			t.Errorf("%+v has the shortage %d, and %v", c, got, err)
		}
		c.disk.Empty()
	}
}

func TestGrowthCountsOverwritesOfSharedBlocks(t *testing.T) {
	dir := harness.NewXFS(t, 300*mib).Dir
	disk, snapshot := filepath.Join(dir, "disk"), filepath.Join(dir, "snapshot")
	file := must.Get(os.Create(disk))(t)
	defer file.Close()
	write := func(offset, bytes int64) { must.Get(file.WriteAt(make([]byte, bytes), offset))(t) }
	write(0, 16*mib)
	must.Do(t, sparse.Copy(snapshot, disk))
	grown := sparse.WatchGrowth(disk)
	want := func(when string, bytes uint64) {
		t.Helper()
		if got := grown(); got < bytes || got > bytes+mib/2 {
			t.Errorf("%s, it has grown by %d, want %d", when, got, bytes)
		}
	}
	want("at first", 0)
	write(0, 4*mib)
	want("with an overwrite in the page cache", 4*mib)
	must.Do(t, file.Sync())
	want("with that on disk", 4*mib)
	must.Do(t, os.Truncate(snapshot, 0))
	write(0, 16*mib)
	must.Do(t, file.Sync())
	want("after overwriting its own blocks", 4*mib)
}
