package hostcmd

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"glovebox/daemon/storage"
	"glovebox/internal/units"
)

func describeStorage(stateDir string, s storage.Status) string {
	kind := "no reflinks"
	if s.Reflinks {
		kind = "reflinks"
	}
	return fmt.Sprintf("%s has %s, and %s free of %s", cmp.Or(s.File, stateDir), kind, units.Bytes(s.FreeBytes), units.Bytes(s.Bytes))
}

func (d *doctor) storage(ctx context.Context) {
	release, err := storage.Open(ctx, d.StateDir)
	if err != nil {
		d.addError("storage", checkFail, err)
		return
	}
	defer release()
	s, err := storage.Describe(d.StateDir)
	if err != nil {
		d.add("storage", checkWarn, err.Error(), "")
		return
	}
	switch what := describeStorage(d.StateDir, s); {
	case !s.Reflinks:
		d.add("storage", checkWarn, what+"\neach fork, snapshot and rewind copies the disk, each snapshot takes room for all of memory, and --snapshot-steps is refused",
			"run `sudo glovebox setup --storage 100G`, with a size that holds every session's disk, or put --state-dir on XFS or Btrfs")
	case s.HoleBytes > 0:
		size := strings.ReplaceAll(units.Size(s.FileBytes).Exact(), " ", "")
		d.add("storage", checkWarn, fmt.Sprintf("%s\n%s of it is no longer preallocated, so a full disk would fail every guest's writes", what, units.Bytes(s.HoleBytes)),
			"run `sudo glovebox setup --storage "+size+"`, and keep fstrim off it")
	case d.Settings().FullSnapshots:
		d.add("storage", checkOK, what+"\na fork or a snapshot shares the disk's blocks, and with full_snapshots writes all of memory", "")
	default:
		d.add("storage", checkOK, what+"\na fork or a snapshot shares the disk's blocks, and on Firecracker writes only the memory that changed", "")
	}
}
