package journal

import (
	"context"

	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

// End returns the offset after all that has been handed over for a session.
func (j *Journal) End(ctx context.Context, session string) (uint64, error) {
	j.flush(session)
	return j.store.NextOffset(ctx, session)
}

// CheckRoomForCopies refuses copies of a session's steps that its tenant has no room for.
func (j *Journal) CheckRoomForCopies(ctx context.Context, tenant, session string, count int) error {
	bytes, err := j.store.StepBytes(ctx, session)
	if err != nil {
		return err
	}
	return j.checkRoomFor(ctx, tenant, uint64(count)*bytes)
}

// CopySteps appends a timeline's agent events to a stored fork's log, a chunk to
// each commit, and leaves off a run that is open in them. After an error the log
// has only some, and the fork must be ended.
func (j *Journal) CopySteps(ctx context.Context, tenant string, from store.Timeline, child string) (err error) {
	defer j.wakeFollowers(child)
	for _, span := range from.Spans {
		for offset := span.From; offset < span.To; {
			// Other forks may have been planned on the same room.
			if err = j.CheckRoom(ctx, tenant); err == nil {
				offset, err = j.store.CopySteps(ctx, tenant, from.Session, child, offset, span.To)
			}
			if err != nil {
				return err
			}
		}
	}
	if open, err := j.store.RunIsOpen(ctx, child); err != nil || !open {
		return err
	}
	return j.Append(ctx, child, Restored(nil))
}

// Restored is the step after which a copied or rewound conversation has no run under way.
func Restored(checkpoint *v1.Checkpoint) *v1.Event {
	return &v1.Event{Kind: &v1.Event_Agent{Agent: &v1.AgentEvent{Step: &v1.AgentEvent_Restored{Restored: true}, Checkpoint: checkpoint}}}
}
