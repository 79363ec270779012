package firecracker

import (
	"context"
	"time"

	"glovebox/internal/wait"
	"glovebox/jailer/internal/host"
)

// minSnapshotAge is how long a guest's time-stamp counter must have run. KVM before
// Linux 6.7 discards a restored value of under a second, so the counter steps back
// and each restore of that snapshot stalls until it has caught up.
const minSnapshotAge = 1500 * time.Millisecond

// awaitRestorableTSC works on a paused VM too, whose counter runs on.
func awaitRestorableTSC(ctx context.Context, hostKernel string, bootedBy time.Time) error {
	if host.CompareVersion(hostKernel, 6, 7, 0) >= 0 {
		return nil
	}
	return wait.Poll(ctx, func() (bool, error) { return time.Since(bootedBy) >= minSnapshotAge, nil })
}
