package session

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
)

// retryDelay spaces the tries of a timeout that fails.
const retryDelay = time.Minute

// Extend makes the session live this long from now, or from its resume.
func (s *Session) Extend(ctx context.Context, lifetime time.Duration) error {
	if err := s.engine.checkLifetime(ctx, s.tenant, lifetime); err != nil {
		return err
	}
	return s.exclusively(ctx, func(s locked) error { return s.extend(lifetime) })
}

func (s locked) extend(lifetime time.Duration) error {
	if lifetime == 0 {
		return nil
	}
	return s.update(func(r *record) error {
		r.setLifetime(lifetime)
		return nil
	})
}

// activity is what keeps a session from idling. Session.mu guards it.
type activity struct {
	// leases counts short calls, and active those and all longer work.
	leases, active int
	last           time.Time
	// timer is set for the next timeout, which after one that failed comes no sooner than retryAt.
	timer   *time.Timer
	retryAt time.Time
}

// idleSince is zero during work.
func (a activity) idleSince() time.Time {
	if a.active > 0 {
		return time.Time{}
	}
	return a.last
}

// Busy marks work that keeps the session from idling, such as a run of its agent.
func (s *Session) Busy() (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.occupyLocked(0)
}

// occupyLocked counts one piece of work with its leases. Releasing twice counts once.
func (s *Session) occupyLocked(leases int) (release func()) {
	a, released := &s.activity, false
	a.active, a.leases = a.active+1, a.leases+leases
	return func() {
		s.modify(func() {
			if !released {
				released, a.last, a.active, a.leases = true, time.Now(), a.active-1, a.leases-leases
				s.armTimerLocked()
			}
		})
	}
}

// timeout is an event that is due at a time. The zero value is none.
type timeout struct {
	at     time.Time
	event  event
	reason string
}

func (t timeout) isDue() bool { return t.event != "" && !time.Now().Before(t.at) }

// deadline returns when the operator's limits end the session, and why. It is nil if they never do.
func (e *Engine) deadline(r record) (at *timestamppb.Timestamp, reason string) {
	if r.State == ended {
		return nil, ""
	}
	if e.cfg.MaxAge > 0 {
		at, reason = timestamppb.New(r.info.CreateTime.AsTime().Add(e.cfg.MaxAge)), reasonTooOld
	}
	if end := r.PauseTime.Add(e.cfg.PausedRetention); e.cfg.PausedRetention > 0 && !r.PauseTime.IsZero() && (at == nil || end.Before(at.AsTime())) {
		at, reason = timestamppb.New(end), reasonAbandoned
	}
	return at, reason
}

// nextTimeout returns the earliest. A deadline that has passed comes first, so
// that a pause which keeps failing cannot put it off.
func (e *Engine) nextTimeout(r record, idleSince time.Time) (next timeout) {
	if at, reason := e.deadline(r); at != nil {
		next = timeout{at.AsTime(), evEnd, reason}
	}
	if next.isDue() || r.info.State != apiRunning && r.info.State != apiStopped {
		return next
	}
	consider := func(at time.Time, pauses bool, pause event, reason string) {
		if next.event == "" || at.Before(next.at) {
			if next = (timeout{at, evEnd, reason}); pauses {
				next.event = pause
			}
		}
	}
	spec := r.info.Spec
	consider(r.info.ExpireTime.AsTime(), spec.PauseWhenExpired, evPause, reasonExpired)
	if limit := spec.IdleTimeout.AsDuration(); limit > 0 && !idleSince.IsZero() {
		consider(idleSince.Add(limit), spec.PauseWhenIdle, evIdle, reasonIdle)
	}
	return next
}

func (s *Session) nextTimeoutLocked() timeout {
	next := s.engine.nextTimeout(s.rec, s.activity.idleSince())
	if next.at.Before(s.activity.retryAt) {
		next.at = s.activity.retryAt
	}
	return next
}

func (s *Session) armTimerLocked() {
	if s.activity.timer != nil {
		s.activity.timer.Stop()
	}
	if next := s.nextTimeoutLocked(); next.event != "" && s.ctx.Err() == nil {
		s.activity.timer = time.AfterFunc(time.Until(next.at), func() { s.engine.background(s.onTimer) })
	}
}

func (s *Session) onTimer() {
	e := s.engine
	if err := s.exclusively(e.ctx, locked.applyTimeout); err != nil && s.ctx.Err() == nil && e.ctx.Err() == nil {
		e.cfg.Logger.Error("a session's timeout was not applied", "session", s.id, "error", err)
	}
}

// applyTimeout may find none due: any change of the record sets the timer again.
func (s locked) applyTimeout() (err error) {
	s.mu.Lock()
	next := s.nextTimeoutLocked()
	s.mu.Unlock()
	switch {
	case !next.isDue():
	case next.event == evEnd:
		err = s.end(next.reason)
	default:
		err = s.pause(next.event, next.reason)
	}
	s.modify(func() {
		if err != nil {
			s.activity.retryAt = time.Now().Add(retryDelay)
		}
		s.armTimerLocked()
	})
	return err
}
