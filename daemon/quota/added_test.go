package quota

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"glovebox/internal/must"
	"glovebox/internal/sparse"
	"glovebox/test/harness"
)

func TestMain(m *testing.M) {
	harness.InPrivateMounts()
	os.Exit(m.Run())
}

func TestAddedCountsWhatIsNotShared(t *testing.T) {
	const block, blocks, changed = 4096, 2048, 600
	const size = block * blocks
	for name, c := range map[string]struct {
		disk     func(testing.TB, int64) harness.Disk
		reflinks bool
		want     uint64
	}{
		"xfs":  {harness.NewXFS, true, (changed + 1) * block},
		"ext4": {harness.NewExt4, false, size + block},
	} {
		t.Run(name, func(t *testing.T) {
			disk := c.disk(t, 300<<20)
			at := func(name string) string { return filepath.Join(disk.Dir, name) }
			must.Do(t, errors.Join(os.MkdirAll(at("a/memory"), 0o700), os.MkdirAll(at("b/memory"), 0o700),
				os.WriteFile(at("a/memory/pages"), bytes.Repeat([]byte{1}, size), 0o600), os.WriteFile(at("a/linked"), make([]byte, block), 0o600),
				sparse.Copy(at("b/memory/pages"), at("a/memory/pages")), os.Link(at("a/linked"), at("b/linked")),
				os.WriteFile(at("b/new"), make([]byte, block), 0o600)))
			// More extents than one call returns, and none of them synced.
			file, err := os.OpenFile(at("b/memory/pages"), os.O_WRONLY, 0)
			must.Do(t, err)
			defer file.Close()
			for i := range int64(changed) {
				_, err := file.WriteAt(make([]byte, block), 2*i*block)
				must.Do(t, err)
			}
			// The page cache may write back more than a block for each.
			if got := Added(at("b"), at("a")); got < c.want || c.reflinks && got > 2*c.want {
				t.Errorf("added %d, want %d", got, c.want)
			}
			for _, previous := range []string{"", at("missing"), t.TempDir()} {
				if got := Added(at("b"), previous); got != size+2*block {
					t.Errorf("added %d to %q, want all %d", got, previous, size+2*block)
				}
			}
			must.Do(t, sparse.Copy(at("a/new"), at("b/new")))
			must.Do(t, errors.Join(os.Remove(at("a/memory/pages")), sparse.Copy(at("a/memory/pages"), at("b/memory/pages"))))
			if got := Added(at("b"), at("a")); (got == 0) != c.reflinks {
				t.Errorf("a copy added %d", got)
			}

			disk.Fill(0)
			if free := disk.Free(); free > 1<<20 {
				t.Errorf("a full disk has %d free", free)
			}
			space := NewSpace(disk.Dir, 0)
			space.HasReflinks()
			disk.Empty()
			if got := space.HasReflinks(); got != c.reflinks {
				t.Errorf("HasReflinks is %v once the disk has room again", got)
			}
		})
	}
}
