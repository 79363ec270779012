package session

import (
	"context"
	"fmt"
	"sync/atomic"

	"glovebox/daemon/fault"
	"glovebox/daemon/machine"
	"glovebox/daemon/step"
)

var errHeld = fault.HostHeld.New("the host is drained and held, so no session can start or wake: wait for its restart, or run `glovebox drain --release`")

var errCordoned = fault.HostHeld.New("the host is cordoned, and takes no new session: see `glovebox host list`")

// Drain pauses every running session, and counts those that it paused. One
// failure does not stop the rest. With hold, no VM starts until Release.
func (e *Engine) Drain(ctx context.Context, hold bool) (int, error) {
	e.drained.Store(true)
	if hold {
		// Under the lock of admit, so that the list below has all that were admitted.
		e.mu.Lock()
		e.held.Store(true)
		e.mu.Unlock()
	}
	var count atomic.Int64
	err := step.Each(e.Live(), func(s *Session) error {
		// The VM is looked for under the lock, since a start or a wake may be under way.
		err := s.exclusively(ctx, func(s locked) error {
			if err := s.reconcile(); err != nil || s.vm == nil {
				return err
			}
			if err := s.pause(evDrain, reasonDrained); err != nil {
				// The host may go down anyway, and then only the disk is left.
				s.syncGuest()
				return err
			}
			count.Add(1)
			return nil
		})
		if err != nil && (s.ctx.Err() == nil || e.ctx.Err() != nil) {
			return fmt.Errorf("session %s: %w", s.id, err)
		}
		return nil
	})
	e.machines.Unpool(func(machine.Shape) bool { return true })
	return int(count.Load()), err
}

// Release ends a hold, and lets the runs of drained sessions wake them.
func (e *Engine) Release() {
	e.held.Store(false)
	e.drained.Store(false)
	for _, s := range e.Live() {
		s.modify(func() {})
	}
	e.warmDefault()
}

// Held reports whether a drain keeps VMs from starting.
func (e *Engine) Held() bool { return e.held.Load() }
