package snapshot

import (
	"context"
	"errors"
	"slices"

	"glovebox/daemon/store"
)

// Remove removes one snapshot.
func (c *Catalog) Remove(ctx context.Context, s Snapshot) error {
	return c.remove(ctx, s.Info.SessionId, func(ready []store.Snapshot) []store.Snapshot {
		return filter(ready, func(row store.Snapshot) bool { return row.Info.Id == s.Info.Id })
	})
}

// RemoveOldSteps removes all but a session's newest.
func (c *Catalog) RemoveOldSteps(ctx context.Context, session string) error {
	return c.remove(ctx, session, func(ready []store.Snapshot) []store.Snapshot {
		all := steps(ready)
		return all[:max(0, len(all)-keptSteps)]
	})
}

// RemoveUnnamed removes the snapshots that end with their session.
func (c *Catalog) RemoveUnnamed(ctx context.Context, session string) error {
	return errors.Join(c.RemoveUnfinished(ctx, session), c.remove(ctx, session, func(ready []store.Snapshot) []store.Snapshot {
		return filter(ready, func(row store.Snapshot) bool { return row.Info.Name == "" })
	}))
}

// RemoveUnfinished removes what a failure or a crash left between Begin and Finish.
// None of the session's snapshots may be being taken.
func (c *Catalog) RemoveUnfinished(ctx context.Context, session string) error {
	return c.deleteAll(ctx, store.SnapshotFilter{State: store.SnapshotMaking, Session: session})
}

// Sweep finishes the removals that failed, and those of a deleted tenant's snapshots.
func (c *Catalog) Sweep(ctx context.Context) error {
	return c.deleteAll(ctx, store.SnapshotFilter{State: store.SnapshotRemoving})
}

func filter(rows []store.Snapshot, keep func(store.Snapshot) bool) []store.Snapshot {
	return slices.DeleteFunc(slices.Clone(rows), func(row store.Snapshot) bool { return !keep(row) })
}

func steps(rows []store.Snapshot) []store.Snapshot {
	return filter(rows, func(row store.Snapshot) bool { return row.Info.Step != nil })
}

func (c *Catalog) remove(ctx context.Context, session string, choose func(ready []store.Snapshot) []store.Snapshot) error {
	dropped, err := c.drop(ctx, session, choose)
	if err != nil {
		return err
	}
	return c.delete(dropped)
}

// drop takes the chosen snapshots out of use, and charges the ones that followed them for what they shared.
func (c *Catalog) drop(ctx context.Context, session string, choose func(ready []store.Snapshot) []store.Snapshot) ([]store.Snapshot, error) {
	unlock, err := c.sessions.Lock(ctx, session)
	if err != nil {
		return nil, err
	}
	defer unlock()
	ready, err := c.ready(ctx, session)
	chosen := choose(ready)
	if err != nil || len(chosen) == 0 {
		return nil, err
	}
	var kept []store.Snapshot
	sizes, followsGap := map[string]uint64{}, false
	for _, row := range ready {
		if slices.ContainsFunc(chosen, func(other store.Snapshot) bool { return other.Sequence == row.Sequence }) {
			followsGap = true
			continue
		}
		if followsGap && !c.cfg.Store.InFleet() {
			sizes[row.Info.Id] = c.added(row.Info.Id, kept)
		}
		kept, followsGap = append(kept, row), false
	}
	return chosen, c.cfg.Steps.Do("drop the snapshots", func() error {
		return c.cfg.Store.Write(context.WithoutCancel(ctx), func(tx *store.Tx) (err error) {
			for _, row := range chosen {
				err = errors.Join(err, tx.DropSnapshot(row))
			}
			for id, bytes := range sizes {
				err = errors.Join(err, tx.ResizeSnapshot(id, bytes))
			}
			return err
		})
	})
}

func (c *Catalog) deleteAll(ctx context.Context, chosen store.SnapshotFilter) error {
	rows, err := c.cfg.Store.Snapshots(ctx, chosen)
	return errors.Join(err, c.delete(rows))
}

// delete removes the files of snapshots that are not ready, and then their rows. It can be repeated.
func (c *Catalog) delete(rows []store.Snapshot) (err error) {
	if len(rows) == 0 {
		return nil
	}
	ctx, tenants := context.Background(), map[string]string{}
	for _, row := range rows {
		tenants[row.Info.SessionId] = row.Tenant
	}
	for session, tenant := range tenants {
		unlock, _ := c.sessions.Lock(ctx, session) // this context never ends
		err = errors.Join(err, c.recount(tenant, session))
		unlock()
	}
	for _, row := range rows {
		err = errors.Join(err, c.cfg.Steps.Do("remove a snapshot", func() error { return c.cfg.RemoveDir(row.Info.Id, row.Info.ImageDigest) }))
	}
	if err != nil {
		return err
	}
	return c.cfg.Steps.Do("forget the snapshots", func() error {
		return c.cfg.Store.Write(ctx, func(tx *store.Tx) (err error) {
			for _, row := range rows {
				err = errors.Join(err, tx.DeleteSnapshot(row.Info.Id))
			}
			return err
		})
	})
}
