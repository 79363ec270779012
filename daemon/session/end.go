package session

import (
	"context"
	"errors"
	"os"
	"time"

	"glovebox/daemon/step"
	"glovebox/daemon/store"
)

// Kill ends the session and removes its VM and disk. It interrupts whatever
// the session is doing, and can be repeated.
func (s *Session) Kill(_ context.Context, reason string) error {
	s.cancel(endedError(s.id, reason))
	l := s.lock()
	defer l.unlock()
	if r := s.record(); s.engine.live(s.id) != s {
		if r.State == ended {
			return nil
		}
		return s.engine.unusable(r)
	}
	return step.Explain(l.end(reason))
}

func (s locked) end(reason string) error {
	e := s.engine
	s.cancel(endedError(s.id, reason))
	markEnded := func() error {
		if s.record().State == ended {
			return nil
		}
		return s.transition(evEnd, reason, nil)
	}
	s.stopUpload()
	// The gateway's last events come before the end in the journal.
	if s.vm != nil {
		s.vm.CloseGateway()
	}
	s.network.log.Summarize()
	// On a full disk the first try fails, and removing the session makes room.
	marked := markEnded()
	undone := s.destroyVM()
	if marked != nil {
		if marked = errors.Join(os.RemoveAll(s.dir().Path()), markEnded()); marked != nil {
			return errors.Join(marked, undone)
		}
	}
	e.forget(s.Session)
	if undone != nil {
		return undone
	}
	return e.cleanUp(s.record())
}

// destroyVM takes the VM, if there is one, from the session and removes it.
func (s locked) destroyVM() error {
	v := s.vm
	if v == nil {
		return nil
	}
	s.setVM(nil)
	defer s.network.log.Summarize()
	return v.Destroy()
}

// detach lets go of a session that keeps running without this engine.
func (s *Session) detach() {
	l := s.lock()
	defer l.unlock()
	s.cancel(errClosing)
	s.modify(s.armTimerLocked)
	if s.vm != nil {
		s.vm.Detach()
	}
	s.network.log.Summarize()
}

// cleanUp removes what an ended session holds besides its VM.
func (e *Engine) cleanUp(r record) error {
	id := r.info.Id
	if err := e.steps.Do("remove the disk", func() error { return e.machines.RemoveDir(id, r.Shape.ImageDigest) }); err != nil {
		return err
	}
	if err := e.snapshots.RemoveUnnamed(context.Background(), id); err != nil {
		return err
	}
	return e.steps.Do("disown the session", func() error {
		return e.cfg.Store.Write(context.Background(), func(tx *store.Tx) error { return tx.DisownSession(id) })
	})
}

// finishEnding retries this engine's removals of sessions that failed.
func (e *Engine) finishEnding(ctx context.Context) error {
	killed := step.Each(e.Live(), func(s *Session) error {
		if s.ctx.Err() == nil || e.ctx.Err() != nil {
			return nil
		}
		return s.Kill(ctx, "it was killed")
	})
	rows, err := e.cfg.Store.EndedSessionsOf(ctx, e.owner.name)
	return errors.Join(killed, err, step.Each(rows, func(row store.Session) error {
		r, err := decodeRecord(row)
		if err != nil {
			return err
		}
		return e.cleanUp(r)
	}))
}

// expire leaves a fleet's records to one of its replicas.
func (e *Engine) expire(ctx context.Context) error {
	if e.cfg.Fleet != nil {
		return nil
	}
	// A short command does not know the retention that a daemon was given.
	return errors.Join(e.snapshots.Sweep(ctx), ExpireRecords(ctx, e.cfg.Store, e.cfg.Retention, e.cfg.Daemon))
}

// ExpireRecords removes the sessions, with their journals, that ended longer ago than the
// retention: all of them, or only those that no daemon made. It also removes old usage.
func ExpireRecords(ctx context.Context, s *store.Store, retention time.Duration, all bool) error {
	ids, err := s.ExpiredSessions(ctx, time.Now().Add(-retention), all)
	for _, id := range ids {
		if err == nil {
			err = s.Write(ctx, func(tx *store.Tx) error { return tx.DeleteSession(id) })
		}
	}
	return errors.Join(err, s.PurgeJournals(ctx), s.DeleteUsage(ctx, time.Now().Add(-usageRetention)))
}
