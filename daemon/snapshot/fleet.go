package snapshot

import (
	"context"
	"errors"
	"os"
	"time"

	"glovebox/daemon/quota"
	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

// In a fleet a snapshot is ready only once it is uploaded, and a host's directory of it is a cache.
// It is charged for the chunks that its session's snapshot before it lacks.

// Remote moves a directory's files to and from a fleet's object store.
type Remote interface {
	// Upload sends a directory, with the memory of this name if there is one, for a holder.
	Upload(ctx context.Context, tenant, holder, dir, memory string) (store.Upload, error)
	// Download makes a holder's directory, unless the host has it.
	Download(ctx context.Context, holder, imageDigest, memory string) error
}

// MemoryOf returns MemoryName, or nothing for a snapshot of a disk alone.
func MemoryOf(info *v1.Snapshot) string {
	if info.HasMemory {
		return MemoryName
	}
	return ""
}

func (c *Catalog) finishInFleet(ctx context.Context, s *Snapshot) error {
	upload, err := c.cfg.Remote.Upload(ctx, s.Tenant, s.Info.Id, s.Info.Id, MemoryOf(s.Info))
	if err != nil {
		return err
	}
	return c.commit(ctx, s, func(tx *store.Tx) error {
		if err := errors.Join(tx.PutUpload(upload), tx.FinishSnapshot(s.Snapshot)); err != nil {
			return err
		}
		return quota.CheckAdded(tx, s.Tenant, quota.OfSnapshots([]store.Snapshot{s.Snapshot}))
	})
}

// fetch needs the lock of the snapshot's session. The directory's time is that of its last use.
func (c *Catalog) fetch(ctx context.Context, s Snapshot) error {
	if c.cfg.Remote == nil {
		return nil
	}
	if err := c.cfg.Remote.Download(ctx, s.Info.Id, s.Info.ImageDigest, MemoryOf(s.Info)); err != nil {
		return err
	}
	return os.Chtimes(c.Dir(s.Info.Id).Path(), time.Time{}, time.Now())
}

// IsID reports whether a directory's id is a snapshot's.
func IsID(id string) bool { return likeAnID.MatchString(id) }

// Evict calls remove for a snapshot's directory, while no one uses it. With onlyRemoved it leaves one that is ready.
func (c *Catalog) Evict(ctx context.Context, id string, onlyRemoved bool, remove func() error) error {
	session, state, err := c.cfg.Store.SnapshotByID(ctx, id)
	if err != nil && !errors.Is(err, store.ErrNotFound) || state == store.SnapshotMaking || onlyRemoved && state == store.SnapshotReady {
		return err
	}
	unlock, err := c.sessions.Lock(ctx, session)
	if err != nil {
		return err
	}
	defer unlock()
	return remove()
}
