package journal

import (
	"context"

	"glovebox/daemon/fault"
)

// ForkPlan is the agent events that a session's forks inherit.
type ForkPlan struct {
	tenant, parent string
	before         uint64
}

// PlanFork refuses a session whose agent is in a run, and copies that its tenant
// has no room for. Call it before the VM is copied: a run that starts later is
// then in neither the forks' logs nor their VMs.
func (j *Journal) PlanFork(ctx context.Context, tenant, parent string, count int) (ForkPlan, error) {
	before, err := j.store.NextOffset(ctx, parent)
	if err != nil {
		return ForkPlan{}, err
	}
	if open, err := j.store.RunIsOpen(ctx, parent, before); err != nil {
		return ForkPlan{}, err
	} else if open {
		return ForkPlan{}, fault.RunInProgress.New("session %s's agent is in the middle of a run: wait for its answer, or interrupt it", parent)
	}
	bytes, err := j.store.StepBytes(ctx, parent)
	if err != nil {
		return ForkPlan{}, err
	}
	return ForkPlan{tenant, parent, before}, j.checkRoomFor(ctx, tenant, uint64(count)*bytes)
}

// CopySteps appends the planned events to a stored fork's log, a chunk to each
// commit. After an error the log has only some, and the fork must be ended.
func (j *Journal) CopySteps(ctx context.Context, plan ForkPlan, child string) (err error) {
	defer j.wakeFollowers(child)
	for offset := uint64(0); offset < plan.before && err == nil; {
		// Other forks may have been planned on the same room.
		if err = j.CheckRoom(ctx, plan.tenant); err == nil {
			offset, err = j.store.CopySteps(ctx, plan.tenant, plan.parent, child, offset, plan.before)
		}
	}
	return err
}
