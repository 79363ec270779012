package session

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
)

// retryDelay spaces the tries of a timed pause that fails.
const retryDelay = time.Minute

// Extend makes the session live this long from now, or from its resume.
func (s *Session) Extend(ctx context.Context, lifetime time.Duration) error {
	if err := s.checkLifetime(ctx, lifetime); err != nil {
		return err
	}
	return s.change(ctx, func() error { return s.extend(lifetime) })
}

func (s *Session) extend(lifetime time.Duration) error {
	return s.update(func(r *record) {
		if r.info.State == paused {
			r.LifeLeft = lifetime
		} else {
			r.info.ExpireTime = timestamppb.New(time.Now().Add(lifetime))
		}
	})
}

func (s *Session) checkLifetime(ctx context.Context, lifetime time.Duration) error {
	tenant, err := s.engine.tenant(ctx, s.tenant)
	if err != nil {
		return err
	}
	return checkLifetime(lifetime, tenant)
}

// Busy marks a run of the session's agent, which keeps it from idling.
func (s *Session) Busy() (release func()) { return s.occupy(new(int)) }

// occupy counts something that keeps the session from idling, also in counter.
// Releasing twice counts once.
func (s *Session) occupy(counter *int) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.occupyLocked(counter)
}

func (s *Session) occupyLocked(counter *int) (release func()) {
	s.active++
	*counter++
	released := false
	return func() {
		s.modify(func() {
			if !released {
				released, s.lastActive = true, time.Now()
				s.active--
				*counter--
			}
		})
	}
}

// dueLocked returns when the session next has to end or pause, and why. The
// time is zero when nothing is due.
func (s *Session) dueLocked() (at time.Time, reason string, pause bool) {
	info := s.rec.info
	if s.ctx.Err() != nil || info.State != running && info.State != stopped {
		return time.Time{}, "", false
	}
	at, reason, pause = info.ExpireTime.AsTime(), reasonExpired, info.Spec.PauseWhenExpired
	if idle := info.Spec.IdleTimeout.AsDuration(); idle > 0 {
		since := s.lastActive
		if s.active > 0 {
			since = time.Now()
		}
		if since.Add(idle).Before(at) {
			return since.Add(idle), reasonIdle, info.Spec.PauseWhenIdle
		}
	}
	return at, reason, pause
}

func (s *Session) armLocked() { s.armAfterLocked(0) }

func (s *Session) armAfterLocked(atLeast time.Duration) {
	if s.timer != nil {
		s.timer.Stop()
	}
	if at, _, _ := s.dueLocked(); !at.IsZero() {
		s.timer = time.AfterFunc(max(time.Until(at), atLeast), func() { s.engine.background(s.onTimer) })
	}
}

func (s *Session) onTimer() {
	err := s.change(s.engine.ctx, func() error {
		s.mu.Lock()
		at, reason, pause := s.dueLocked()
		s.mu.Unlock()
		switch {
		case at.IsZero() || time.Now().Before(at):
			return nil
		case pause:
			return s.suspend(reason)
		}
		return s.destroy(reason)
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.armLocked()
	} else if s.ctx.Err() == nil && s.engine.ctx.Err() == nil {
		s.engine.cfg.Logger.Error("a session's timeout was not applied", "session", s.id, "error", err)
		s.armAfterLocked(retryDelay)
	}
}
