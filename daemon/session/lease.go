package session

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/daemon/guest"
)

// wakeRetry spaces a run's tries to wake its session on a held or full host.
const wakeRetry = time.Second

// Lease is the use of a session's current VM. A call through it fails with
// Unavailable when a snapshot, a stall or the VM's death drops the link.
type Lease struct {
	*guest.Client
	Generation uint32
	// Release ends the use. It can be repeated.
	Release func()
	machine *machine
}

type continuingKey struct{}

// Continuing marks the calls of work that is already under way, such as an
// agent's run. They wait through a pause that a person asked for, a drain and a
// full disk, where a new call would wake the session or be refused.
func Continuing(ctx context.Context) context.Context {
	return context.WithValue(ctx, continuingKey{}, true)
}

// Wake is what Continuing work does first, so that an earlier pause does not hold it.
func (s *Session) Wake(ctx context.Context) error {
	if s.record().info.State == starting || s.ctx.Err() != nil {
		return nil
	}
	lease, err := s.Guest(ctx)
	if err == nil {
		lease.Release()
	}
	return err
}

// Guest leases the session's VM. It waits for one that is starting, resumes a
// paused session, and boots a stopped one.
func (s *Session) Guest(ctx context.Context) (*Lease, error) {
	return s.acquire(ctx, ctx.Value(continuingKey{}) != nil, nil)
}

// again is Guest for a caller whose link dropped under an earlier lease. It is
// Continuing work, and fails once that guest's processes are lost.
func (s *Session) again(ctx context.Context, old *Lease) (*Lease, error) {
	if s.isHung(ctx, old.machine) {
		return nil, status.Errorf(codes.DeadlineExceeded, "session %s's guest has not answered for %s: kill the session, or pause it and resume it cold", s.id, s.engine.cfg.BootTimeout)
	}
	return s.acquire(ctx, true, old)
}

// acquire is the one way to the guest. With old, it gives only that generation.
func (s *Session) acquire(ctx context.Context, continuing bool, old *Lease) (*Lease, error) {
	lost := func(r record) bool { return old != nil && r.info.Generation != old.Generation }
	held := func(r record) bool { return continuing && s.engine.holdsWork(r) }
	for {
		var lease *Lease
		var refusal error
		err := s.await(ctx, func() bool {
			switch stalled := s.vm != nil && s.vm.stalled; {
			case lost(s.rec):
				refusal = status.Errorf(codes.Aborted, "the process was lost with its VM, and its outcome is unknown (%s)", s.lastLoss)
			case stalled && !continuing:
				refusal = errStalled
			case stalled || s.frozen || s.rec.info.State == starting || held(s.rec):
				return false
			default:
				lease = s.leaseLocked()
			}
			return true
		})
		if err = cmp.Or(err, refusal); err != nil {
			return nil, err
		}
		if lease != nil {
			if usable, err := s.refresh(ctx, lease); err != nil {
				return nil, err
			} else if usable {
				return lease, nil
			}
			continue
		}
		err = s.change(ctx, func() error {
			if err := s.syncVM(); err != nil || lost(s.record()) || held(s.record()) {
				return err
			}
			return s.wake(preferMemory, 0)
		})
		if continuing && s.ctx.Err() == nil && (errors.Is(err, errHeld) || isDiskFull(err) || status.Code(err) == codes.Unavailable) {
			err = explain(sleep(ctx, wakeRetry))
		}
		if err != nil {
			return nil, err
		}
	}
}

// holdsWork reports whether Continuing work must leave a session paused. A
// drain's pause holds it only until a release or the next daemon.
func (e *Engine) holdsWork(r record) bool {
	if r.info.Reason == reasonDrained {
		return r.info.State == paused && e.drained.Load()
	}
	return r.info.State == paused && r.info.Reason != reasonIdle
}

// leaseLocked returns nil unless there is a live VM.
func (s *Session) leaseLocked() *Lease {
	if s.vm == nil || s.vm.ctx.Err() != nil {
		return nil
	}
	return &Lease{Client: s.vm.client, Generation: s.rec.info.Generation, Release: s.occupyLocked(&s.leases), machine: s.vm}
}

// refresh prepares a guest whose clock stood still, before its next command. If
// the VM stops or goes meanwhile, the lease is released and not usable.
func (s *Session) refresh(ctx context.Context, lease *Lease) (usable bool, err error) {
	m := lease.machine
	if !m.stale.Load() {
		return true, nil
	}
	bounded, done := s.whileRunning(ctx, m)
	defer done()
	if err = s.prepare(bounded, m); err == nil {
		m.stale.Store(false)
		return true, nil
	}
	lease.Release()
	switch {
	case ctx.Err() != nil:
		return false, explain(ctx.Err())
	case bounded.Err() != nil || m.ctx.Err() != nil:
		return false, nil
	}
	return false, status.Error(codes.Unavailable, s.describe(err))
}

// whileRunning returns a context that also ends once m is not the session's VM,
// or stands still.
func (s *Session) whileRunning(ctx context.Context, m *machine) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_ = s.await(ctx, func() bool { return s.vm != m || s.frozen || m.stalled })
	}()
	return ctx, cancel
}

// isHung waits until m's link is back, or m turns out to be stopped, dead or replaced.
func (s *Session) isHung(ctx context.Context, m *machine) bool {
	ctx, cancel := s.whileRunning(ctx, m)
	defer cancel()
	bounded, done := s.engine.bound(ctx, m)
	defer done()
	return m.client.WaitReady(bounded) != nil && m.ctx.Err() == nil && ctx.Err() == nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
