package session

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"glovebox/daemon/objects"
	"glovebox/daemon/snapshot"
	"glovebox/daemon/step"
	"glovebox/daemon/store"
)

// Export pauses one host's sessions, and sends them and the snapshots to a fleet's object store. It adds
// their rows and uploads to in, and returns the digests of their images. The engine starts no VM afterwards.
func (e *Engine) Export(ctx context.Context, to *objects.Store, in *store.Import) (digests []string, _ error) {
	if _, err := e.Drain(ctx, true); err != nil {
		return nil, err
	}
	var mu sync.Mutex // guards in and digests
	add := func(digest string, u store.Upload, rows ...store.Session) {
		mu.Lock()
		defer mu.Unlock()
		digests, in.Uploads, in.Sessions = append(digests, digest), append(in.Uploads, u), append(in.Sessions, rows...)
	}
	err := step.Each(e.Live(), func(s *Session) error {
		err := s.exclusively(ctx, func(s locked) error {
			if s.record().State == stopped {
				if err := s.pause(evIdle, s.record().info.Reason); err != nil {
					return err
				}
			}
			u, err := s.send(to, s.record().Snapshot)
			r := s.record().clone()
			if r.State == drained {
				r.State, r.info.Reason = moving, reasonMoving
			}
			row, encodeErr := r.encode()
			add(r.Shape.ImageDigest, u, row)
			return cmp.Or(err, encodeErr)
		})
		if err != nil {
			return fmt.Errorf("session %s: %w", s.id, err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	saved, err := e.cfg.Store.Snapshots(ctx, store.SnapshotFilter{State: store.SnapshotReady})
	if err != nil {
		return nil, err
	}
	err = step.Each(saved, func(row store.Snapshot) error {
		u, err := remote{e, to}.Upload(ctx, row.Tenant, row.Info.Id, row.Info.Id, snapshot.MemoryOf(row.Info))
		add(row.Info.ImageDigest, u)
		return err
	})
	return digests, err
}
