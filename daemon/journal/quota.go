package journal

import (
	"cmp"
	"context"

	"glovebox/daemon/fault"
	"glovebox/internal/units"
)

// DefaultQuota bounds the journals of a tenant whose Quota.journal_bytes is zero.
const DefaultQuota = 10 << 30

// CheckRoom returns fault.JournalFull if a tenant's journals have reached its
// quota. Call it before a step begins, and never for a step's end: so the quota
// is passed by no more than the steps that are under way.
func (j *Journal) CheckRoom(ctx context.Context, tenant string) error {
	return j.checkRoomFor(ctx, tenant, 0)
}

func (j *Journal) checkRoomFor(ctx context.Context, tenant string, more uint64) error {
	used, quota, err := j.store.JournalUsage(ctx, tenant)
	if quota = cmp.Or(quota, DefaultQuota); err != nil || used+more < quota {
		return err
	}
	needs := ""
	if more > 0 {
		needs = ", and this needs " + units.Bytes(more)
	}
	return fault.JournalFull.New("tenant %s's journals are full: they hold %s of its quota of %s%s. "+
		"An ended session's is freed when its retention passes, or the operator can raise the quota with `glovebox tenant update`",
		tenant, units.Bytes(used), units.Bytes(quota), needs)
}
