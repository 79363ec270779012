package session

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/daemon/fault"
	"glovebox/daemon/guest"
	"glovebox/daemon/step"
	"glovebox/internal/wait"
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

	session *Session
	vm      *sessionVM
}

type continuingKey struct{}

// Continuing marks the calls of work that is already under way, such as an
// agent's run. They wait through a pause that a person asked for, a drain and a
// full disk, where a new call would wake the session or be refused.
func Continuing(ctx context.Context) context.Context {
	return context.WithValue(ctx, continuingKey{}, true)
}

func isContinuing(ctx context.Context) bool { return ctx.Value(continuingKey{}) != nil }

// Wake is what Continuing work does first, so that an earlier pause does not hold it.
func (s *Session) Wake(ctx context.Context) error {
	if s.record().State == starting || s.ctx.Err() != nil {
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
	return s.GuestOf(ctx, 0)
}

// GuestOf is Guest for work that began under a lease of this Generation, or under
// none for zero. Once that VM's processes are lost it boots nothing, and fails with fault.VMLost.
func (s *Session) GuestOf(ctx context.Context, generation uint32) (*Lease, error) {
	return s.acquire(ctx, isContinuing(ctx), generation)
}

// renew replaces a lease whose link dropped. That is Continuing work, and fails
// once the guest's processes are lost.
func (l *Lease) renew(ctx context.Context) (*Lease, error) {
	s := l.session
	running, stop := l.whileRunning(ctx)
	defer stop()
	bounded, cancel := context.WithTimeout(running, s.engine.cfg.BootTimeout)
	defer cancel()
	if l.WaitReady(bounded) != nil && running.Err() == nil && !l.vm.isDead() {
		return nil, fault.Timeout.New("session %s's guest has not answered for %s: kill the session, or pause it and resume it cold", s.id, s.engine.cfg.BootTimeout)
	}
	return s.acquire(ctx, true, l.Generation)
}

// acquire is the one way to the guest. It waits, takes an inherited VM over, and
// wakes the session, as its state requires. With a generation, it gives no other.
func (s *Session) acquire(ctx context.Context, continuing bool, generation uint32) (*Lease, error) {
	decide := func(r record) (access, error) {
		if generation != 0 && r.info.Generation != generation {
			return accessNone, fault.VMLost.New("the session's VM was lost with its processes, so the outcome is unknown (%s)", r.Loss)
		}
		return r.State.accessFor(continuing, s.engine.drained.Load())
	}
	for {
		var lease *Lease
		var refusal error
		err := s.await(ctx, func() bool {
			var next access
			if next, refusal = decide(s.rec); next == accessLease && s.vm != nil && !s.vm.isDead() {
				lease = &Lease{Client: s.vm.Client(), Generation: s.rec.info.Generation, Release: s.occupyLocked(1), session: s, vm: s.vm}
			}
			return next != accessWait
		})
		if err = cmp.Or(err, refusal); err != nil {
			return nil, err
		}
		if lease != nil {
			if usable, err := lease.refresh(ctx); err != nil {
				return nil, err
			} else if usable {
				return lease, nil
			}
			continue
		}
		err = s.exclusively(ctx, func(s locked) error {
			if err := s.reconcile(); err != nil {
				return err
			}
			// The state may have changed during the wait for the lock.
			if next, _ := decide(s.record()); next != accessWake {
				return nil
			}
			return s.wakeAnywhere(preferMemory, 0)
		})
		lacksRoom := errors.Is(err, fault.HostFull) && s.record().State == moving
		if continuing && s.ctx.Err() == nil && (lacksRoom || errors.Is(err, fault.HostHeld) || step.IsDiskFull(err) || status.Code(err) == codes.Unavailable) {
			err = wait.Sleep(ctx, wakeRetry)
		}
		if err != nil {
			return nil, err
		}
	}
}

var errStalled = fault.DiskFull.New("the host's disk is full, so the session's VM stands still with nothing lost: free some space, or end a session")

// accessFor resolves a state's access to accessLease, accessWait or accessWake,
// or refuses. An ended session's callers wait for its context, which has the error.
func (st state) accessFor(continuing, hostDrained bool) (access, error) {
	switch a := traits[st].access; {
	case a == accessLease || a == accessWait:
		return a, nil
	case a == accessStalled && !continuing:
		return accessNone, errStalled
	case a == accessStalled || a == accessNone || continuing && (a == accessWakeIfNew || a == accessWakeAfterDrain && hostDrained):
		return accessWait, nil
	}
	return accessWake, nil
}

// refresh prepares a guest whose clock stood still, before its next command. If
// the VM stops or goes meanwhile, the lease is released and not usable.
func (l *Lease) refresh(ctx context.Context) (usable bool, err error) {
	s := l.session
	if !l.vm.NeedsPrepare() {
		return true, nil
	}
	running, stop := l.whileRunning(ctx)
	defer stop()
	if err = s.prepare(running, l.vm); err == nil {
		l.recordFeatures()
		return true, nil
	}
	l.Release()
	if running.Err() != nil || l.vm.isDead() {
		return false, ctx.Err()
	}
	return false, fault.GuestUnreachable.New("%s", s.engine.describe(s.id, err))
}

// recordFeatures corrects the record of a session whose agent was not asked when it started.
func (l *Lease) recordFeatures() {
	s, features := l.session, l.Features()
	if slices.Equal(features, s.record().info.AgentFeatures) {
		return
	}
	err := s.update(func(r *record) error {
		if r.info.Generation == l.Generation {
			r.info.AgentFeatures = features
		}
		return context.Cause(s.ctx)
	})
	if err != nil && s.ctx.Err() == nil {
		s.engine.cfg.Logger.Warn("what a guest agent can do was not recorded", "session", s.id, "error", err)
	}
}

// whileRunning returns a context that also ends once the VM stands still, or is not the session's.
func (l *Lease) whileRunning(ctx context.Context) (context.Context, context.CancelFunc) {
	s := l.session
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_ = s.await(ctx, func() bool { return s.vm != l.vm || s.rec.State != running })
	}()
	return ctx, cancel
}
