package session

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"glovebox/daemon/machine"
	"glovebox/daemon/quota"
	"glovebox/daemon/snapshot"
)

const (
	cachePeriod = 10 * time.Second
	// minImageAge leaves an image to the start or the build that has just asked for it.
	minImageAge = time.Minute
)

// cached is something on a fleet's host that it could download again.
type cached struct {
	used  time.Time
	bytes uint64
	evict func() error
}

// evict removes a directory that is the host's to do without, and lets go of its image.
func (e *Engine) evict(id string) error {
	return errors.Join(machine.DirOf(e.cfg.StateDir, id).Evict(), e.machines.ReleaseImages(id))
}

func (e *Engine) directories() (ids []string) {
	entries, _ := os.ReadDir(machine.DirOf(e.cfg.StateDir, "").Path()) // a missing directory has none
	for _, entry := range entries {
		ids = append(ids, entry.Name())
	}
	return ids
}

// removeStrays removes the directories of sessions that moved while the host was away, and
// of transfers that were cut short. It comes before anything else can make one.
func (e *Engine) removeStrays(kept map[string]*Session) (err error) {
	for _, id := range e.directories() {
		if kept[id] == nil && !snapshot.IsID(id) {
			err = errors.Join(err, e.evict(id))
		}
	}
	return err
}

// trimCache removes what has gone from the fleet, and then the least recently used until the rest
// fits, and the disk is not short. An image can go in the round after its last holder.
func (e *Engine) trimCache(ctx context.Context) error {
	all, err := e.listCache(ctx)
	var total uint64
	for _, c := range all {
		total += c.bytes
	}
	slices.SortFunc(all, func(a, b cached) int { return a.used.Compare(b.used) })
	for _, c := range all {
		if level, _ := e.shortage(); total <= e.cfg.Fleet.CacheBytes && level == quota.NoShortage {
			break
		}
		total, err = total-c.bytes, errors.Join(err, c.evict())
	}
	return err
}

func (e *Engine) listCache(ctx context.Context) (all []cached, err error) {
	for _, id := range e.directories() {
		path, remove := machine.DirOf(e.cfg.StateDir, id).Path(), func() error { return e.evict(id) }
		if s := e.live(id); s != nil && s.IsPaused() {
			all = append(all, cached{s.record().PauseTime, quota.Allocated(path), s.evictIfPaused})
		} else if snapshot.IsID(id) {
			err = errors.Join(err, e.snapshots.Evict(ctx, id, true, remove))
			if info, gone := os.Stat(path); gone == nil {
				all = append(all, cached{info.ModTime(), quota.Allocated(path), func() error { return e.snapshots.Evict(ctx, id, false, remove) }})
			}
		}
	}
	if e.cfg.Images == nil {
		return all, err
	}
	roots, listErr := e.cfg.Images.Cached()
	for _, root := range roots {
		if time.Since(root.Used) > minImageAge {
			all = append(all, cached{root.Used, uint64(root.Bytes), func() error { return e.cfg.Images.Evict(ctx, root.Digest) }})
		}
	}
	return all, errors.Join(err, listErr)
}

// evictIfPaused leaves a session that is busy.
func (s *Session) evictIfPaused() error {
	select {
	case s.transitionLock <- struct{}{}:
		defer locked{s}.unlock()
	default:
		return nil
	}
	if r := s.record(); pauseEvents[r.State] == "" || s.ctx.Err() != nil {
		return nil
	}
	return errors.Join(s.engine.machines.Vacate(s.id), s.engine.evict(s.id))
}
