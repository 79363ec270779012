package session

import (
	"context"
	"errors"
	"time"

	"glovebox/daemon/machine"
	"glovebox/daemon/objects"
	"glovebox/daemon/quota"
	"glovebox/daemon/step"
	"glovebox/internal/wait"
)

// Fleet makes an engine one host of many. Each session then belongs to one host at a time.
// A paused one is exactly its upload, so its files here are a cache, and it can move at any time.
type Fleet struct {
	// Host is this one's id.
	Host    string
	Objects *objects.Store
	// Choose returns another host that has room for need, and of this machine type if one does.
	Choose func(ctx context.Context, machineType string, need quota.Usage) (host string, err error)
	// UploadEvery is how often a session that is not paused is uploaded. Zero is never.
	UploadEvery time.Duration
	// CacheBytes bounds the files that the host keeps and could download again. It defaults to a quarter of the disk.
	CacheBytes uint64
}

// fleetPeriod bounds how long a session that has moved here waits, when no one calls it.
const fleetPeriod = time.Second

// Welcome takes up the sessions that move here, and calls arrived with each. It also begins the
// uploads and the upkeep of the cache. It comes before any call that a replica passes on.
func (e *Engine) Welcome(arrived func(*Session)) {
	e.arrived = arrived
	e.every(fleetPeriod, "sessions that moved here were not taken up", e.takeUpArrivals)
	if period := e.cfg.Fleet.UploadEvery; period > 0 {
		e.every(min(period/4, sweepInterval/4), "a session was not uploaded", e.uploadDue)
	}
	e.every(cachePeriod, "the cache was not trimmed", e.trimCache)
}

func (e *Engine) every(period time.Duration, failure string, do func(context.Context) error) {
	e.background(func() {
		for wait.Sleep(e.ctx, period) == nil {
			if err := do(e.ctx); err != nil && e.ctx.Err() == nil {
				e.cfg.Logger.Warn(failure, "error", err)
			}
		}
	})
}

// MachineType is Host.machine_type.
func (e *Engine) MachineType() (string, error) { return e.machines.Type() }

// Fence makes every VM stand still, for a host whose lease has run out. It needs no
// store, and waits for no session's lock. Close follows, and the next engine lets them run.
func (e *Engine) Fence(ctx context.Context) error {
	var all []*sessionVM
	for _, s := range e.Live() {
		if v, _ := s.attachedVM(); v != nil {
			all = append(all, v)
		}
	}
	return step.Each(all, func(v *sessionVM) error {
		if err := v.Stop(ctx, machine.ForFence); !v.isDead() && !errors.Is(err, context.Canceled) {
			return err
		}
		return nil
	})
}
