package session

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"glovebox/daemon/fault"
	"glovebox/daemon/snapshot"
	"glovebox/daemon/step"
	"glovebox/daemon/store"
)

const maxForks = 64

// ForkOptions say what to copy, and how often.
type ForkOptions struct {
	// Count is one when zero.
	Count uint32
	// RequestID, if set, makes a repeat return the same copies.
	RequestID string
	// From is nil for the session as it is now.
	From   *Target
	Labels map[string]string
	// Creator is the caller's name.
	Creator string
}

// Fork makes independent copies of the session's memory, disk and conversation,
// or none. A paused source stays paused. A run that is open is left off in them.
func (s *Session) Fork(ctx context.Context, o ForkOptions) (forks []*Session, err error) {
	count, requestID := o.Count, o.RequestID
	if count > maxForks {
		return nil, fault.Invalid.New("%d forks is too many: the limit is %d at a time", count, maxForks)
	} else if len(requestID) > maxNameSize {
		return nil, fault.Invalid.New("a request id takes at most %d bytes", maxNameSize)
	}
	count = max(count, 1)
	var request string
	if requestID != "" {
		request = s.id + "/" + requestID
		unlock, err := s.engine.requests.Lock(ctx, "fork "+request)
		if err != nil {
			return nil, err
		}
		defer unlock()
		if forks, err := s.engine.earlierForks(ctx, request, count); err != nil || forks != nil {
			return forks, step.Explain(err)
		}
	}
	err = s.exclusively(ctx, func(s locked) (err error) {
		forks, err = s.fork(int(count), request, o)
		return err
	})
	return forks, err
}

// earlierForks returns what a request has made, or nil if it has yet to succeed.
// The copies that a crash or a failure left of it are ended.
func (e *Engine) earlierForks(ctx context.Context, request string, count uint32) (forks []*Session, err error) {
	ids, made, err := e.cfg.Store.Forks(ctx, request)
	if err != nil {
		return nil, err
	} else if made != 0 && made != count {
		return nil, fault.RequestReused.New("that request id made %d forks of this session, not %d: use a new id", made, count)
	}
	for _, id := range ids {
		fork, err := e.find(ctx, "", id)
		if err != nil {
			return nil, err
		}
		forks = append(forks, fork)
	}
	if made != 0 {
		return forks, nil
	}
	return nil, step.Each(forks, func(fork *Session) error {
		if err := fork.Kill(ctx, "the fork that made it did not finish"); err != nil {
			return err
		}
		return e.cfg.Store.Write(ctx, func(tx *store.Tx) error { return tx.ClearOrigin(fork.id) })
	})
}

func (s locked) fork(count int, request string, o ForkOptions) (forks []*Session, err error) {
	e := s.engine
	if e.Held() {
		return nil, errHeld
	}
	r, saved, err := s.planFork(o)
	if err == nil {
		err = e.cfg.Journal.CheckRoomForCopies(s.ctx, s.tenant, s.id, count)
	}
	if err != nil {
		return nil, err
	}
	var release func()
	if saved == nil {
		release, err = s.reserveForCopies(count)
	} else {
		release, err = e.reserveForRestores(s.ctx, *saved, count)
	}
	if err != nil {
		return nil, err
	}
	defer release()
	children, err := s.createForks(r, count, request)
	if err == nil && saved == nil {
		err = s.startForks(children)
	} else if err == nil {
		err = e.startFromSnapshot(children, *saved, "forked from "+s.id+" at "+saved.Info.Id)
	}
	if err == nil && request != "" {
		err = e.steps.Do("record the forks", func() error {
			return e.cfg.Store.Write(s.ctx, func(tx *store.Tx) error { return tx.FinishForks(request, count) })
		})
	}
	for _, child := range children {
		if err == nil {
			forks = append(forks, child.Session)
		} else if child.ctx.Err() == nil {
			child.fail(err)
		}
		child.unlock()
	}
	return forks, err
}

// planFork returns the record that the copies start with, and their snapshot if they have one.
func (s locked) planFork(o ForkOptions) (r record, saved *snapshot.Snapshot, err error) {
	labels := overlay(s.record().info.Spec.Labels, o.Labels)
	if err := cmp.Or(checkLabels(labels), s.reconcile()); err != nil {
		return r, nil, err
	}
	if o.From != nil {
		saved = new(snapshot.Snapshot)
		*saved, err = s.FindSnapshot(s.ctx, *o.From)
	} else if s.record().Snapshot == "" {
		err = s.wake(preferMemory, 0)
	} else {
		err = s.fetch(true)
	}
	if err != nil {
		return r, nil, err
	}
	r = s.record().clone()
	r.info.Creator = o.Creator
	if r.info.ParentId, r.info.SnapshotId, r.info.Spec.Labels = s.id, "", labels; saved != nil {
		r.startFrom(*saved)
	}
	return r, saved, nil
}

// createForks admits and stores the children, in the order of their ids.
func (s locked) createForks(planned record, count int, request string) (children []locked, err error) {
	e, sessions := s.engine, make([]*Session, count)
	for i := range sessions {
		r := planned.clone()
		e.initialize(&r)
		sessions[i] = e.newSession(r)
	}
	slices.SortFunc(sessions, func(a, b *Session) int { return cmp.Compare(a.id, b.id) })
	for _, child := range sessions {
		children = append(children, child.lock())
	}
	release, err := e.admit(s.ctx, sessions...)
	if err != nil {
		return nil, err
	}
	defer release()
	return children, step.Each(children, func(child locked) error { return child.insert(s.ctx, store.Origin{ForkRequest: request}) })
}

// startForks has the source stand still for one copy of its disk.
func (s locked) startForks(children []locked) error {
	e := s.engine
	m, err := s.capture(children[0].id, false)
	if err != nil {
		return err
	}
	defer m.release()
	// Copied after the capture, these hold all that the guest's memory can.
	err = e.cfg.Store.Write(s.ctx, func(tx *store.Tx) (err error) {
		for _, child := range children {
			err = errors.Join(err, tx.CopyNames(s.id, child.id), tx.CopyProcesses(s.id, child.id))
		}
		return err
	})
	if err != nil {
		return err
	}
	return e.startCopies(children, m, "forked from "+s.id)
}
