package session

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"glovebox/daemon/store"
	"glovebox/internal/wait"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	fleetWatchPeriod = 250 * time.Millisecond
	// maxFleetBacklog is maxWatchBacklog for a fleet, in changes.
	maxFleetBacklog = 10_000
)

// WatchFleet is Engine.Watch for a replica. It reads the store only while it has a unit of turn.
func WatchFleet(ctx context.Context, s *store.Store, tenant string, turn *semaphore.Weighted, send func(*v1.WatchSessionsResponse) error) error {
	w := &fleetWatch{store: s, tenant: tenant, filter: store.SessionFilter{Tenant: tenant}}
	for {
		if err := turn.Acquire(ctx, 1); err != nil {
			return err
		}
		batch, err := w.next(ctx)
		turn.Release(1)
		for _, c := range batch {
			if err == nil {
				err = send(c)
			}
		}
		if err == nil && w.current {
			err = wait.Sleep(ctx, fleetWatchPeriod)
		}
		if err != nil {
			return err
		}
	}
}

// fleetWatch may repeat a change that came while it listed what there was.
type fleetWatch struct {
	store  *store.Store
	tenant string
	// filter has the place in that list, and current is set after its end.
	filter   store.SessionFilter
	current  bool
	cursor   store.ChangeCursor
	cursorAt time.Time
}

func (w *fleetWatch) next(ctx context.Context) (batch []*change, _ error) {
	from, fromTime := w.cursor, w.cursorAt
	if w.cursor == "" || w.current {
		now, err := w.store.ChangesSoFar(ctx)
		if w.cursor, w.cursorAt = now, time.Now(); err != nil {
			return nil, err
		}
	}
	if !w.current {
		return w.list(ctx)
	}
	batch, err := w.store.Changes(ctx, w.tenant, from, w.cursor, maxFleetBacklog)
	if len(batch) == maxFleetBacklog || time.Since(fromTime) > store.ChangesKept {
		return nil, errWatchTooSlow
	}
	for i, c := range batch {
		if c.GetSession() != nil {
			batch[i] = sessionChange(c.GetSession())
		}
	}
	return batch, err
}

// list gives a page of sessions, and after the last of them the approvals and the mark.
func (w *fleetWatch) list(ctx context.Context) (batch []*change, _ error) {
	err := w.store.ListSessions(ctx, w.filter, func(row store.Session) bool {
		batch, w.filter.After = append(batch, sessionChange(row.Info)), row.Sequence
		return len(batch) < defaultPageSize
	})
	if err != nil || len(batch) == defaultPageSize {
		return batch, err
	}
	approvals, err := w.store.Approvals(ctx, w.tenant, "", maxFleetBacklog)
	for _, a := range approvals {
		batch = append(batch, &change{Change: &v1.WatchSessionsResponse_ApprovalRequested{ApprovalRequested: a}})
	}
	w.current = true
	return append(batch, &change{Change: &v1.WatchSessionsResponse_Current{Current: true}}), err
}
