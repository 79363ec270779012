package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"glovebox/daemon/fault"
	"glovebox/daemon/machine"
	"glovebox/daemon/quota"
	"glovebox/daemon/step"
	"glovebox/daemon/store"
	"glovebox/internal/wait"
)

// Evacuate moves every session of a cordoned host to others, and counts them. It waits
// for builds, whose callers are tied to this host. One failure does not stop the rest.
func (e *Engine) Evacuate(ctx context.Context) (int, error) {
	var count atomic.Int64
	// A session may fork, or arrive, meanwhile.
	for {
		if err := e.takeUpArrivals(ctx); err != nil {
			return int(count.Load()), err
		}
		all := e.Live()
		if len(all) == 0 {
			e.machines.Unpool(func(machine.Shape) bool { return true })
			return int(count.Load()), nil
		}
		err := step.Each(slices.DeleteFunc(all, func(s *Session) bool { return s.Builder() != "" }), func(s *Session) error {
			if err := s.exclusively(ctx, locked.move); err == nil {
				count.Add(1)
			} else if s.ctx.Err() == nil || e.ctx.Err() != nil {
				return fmt.Errorf("session %s: %w", s.id, err)
			}
			return nil
		})
		if err == nil && len(e.Live()) > 0 {
			err = wait.Sleep(ctx, fleetPeriod)
		}
		if err != nil {
			return int(count.Load()), err
		}
	}
}

// move pauses the session, and gives it to another host, which wakes it if it was running.
func (s locked) move() error {
	if err := s.reconcile(); err != nil {
		return err
	}
	r := s.record()
	var need quota.Usage
	if s.vm != nil || r.State == moving {
		need = r.withVM(need)
	}
	to, err := s.chooseHost(need)
	switch {
	case err != nil:
	case s.vm != nil:
		err = s.pause(evMove, reasonMoving)
	case r.State == stopped:
		err = s.pause(evIdle, r.info.Reason)
	}
	if err == nil {
		err = s.handOver(to)
	}
	if err != nil {
		s.wakeIfMoving()
	}
	return err
}

func (s locked) chooseHost(need quota.Usage) (string, error) {
	e := s.engine
	machineType, err := e.machines.Type()
	if s.vm == nil && err == nil {
		machineType, err = e.cfg.Store.MachineType(s.ctx, s.id)
	}
	if err != nil {
		return "", err
	}
	return e.cfg.Fleet.Choose(s.ctx, machineType, need)
}

// handOver ends this host's part in a paused session. From its commit on, the store refuses this host's writes for it.
func (s locked) handOver(to string) error {
	e, r := s.engine, s.record()
	err := e.steps.Do("hand the session over", func() error {
		return e.cfg.Journal.Commit(s.ctx, s.id, func(tx *store.Tx) error { return tx.HandOver(s.id, r.epoch, to) })
	})
	if err != nil {
		return err
	}
	e.cfg.Logger.Info("session moved", "session", s.id, "tenant", s.tenant, "to", to)
	s.cancel(store.Moved(s.id))
	s.modify(s.armTimerLocked)
	// It can come back only once its files here are gone.
	s.warnOfSnapshot(e.evict(s.id))
	e.watchers.forget(s.tenant, s.id)
	e.forget(s.Session)
	return nil
}

// wakeAnywhere is wake for a call that can be made again. A fleet's host that cannot run the session gives it to one that can.
func (s locked) wakeAnywhere(mode wakeMode, lifetime time.Duration) error {
	err := s.wake(mode, lifetime)
	r := s.record()
	if s.engine.cfg.Fleet == nil || r.info.State != apiPaused || !errors.Is(err, fault.HostFull) && !errors.Is(err, fault.HostHeld) {
		return err
	}
	to, nowhere := s.chooseHost(r.withVM(quota.Usage{}))
	if nowhere != nil {
		return err
	}
	return cmp.Or(s.handOver(to), context.Cause(s.ctx))
}

// wakeIfMoving has a session that was running run again, whether or not anyone calls it.
func (s locked) wakeIfMoving() {
	e := s.engine
	e.background(func() {
		for delay := wakeRetry; s.record().State == moving && s.ctx.Err() == nil; delay = min(2*delay, sweepInterval) {
			err := s.exclusively(e.ctx, func(s locked) error {
				if s.record().State != moving {
					return nil
				}
				return s.wakeAnywhere(preferMemory, 0)
			})
			if err == nil || s.ctx.Err() != nil || e.ctx.Err() != nil {
				return
			}
			e.cfg.Logger.Warn("a session that moved did not wake, and will be tried again", "session", s.id, "error", err)
			if wait.Sleep(e.ctx, delay) != nil {
				return
			}
		}
	})
}
