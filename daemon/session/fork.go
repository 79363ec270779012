package session

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"glovebox/daemon/fault"
	"glovebox/daemon/machine"
	"glovebox/daemon/step"
	"glovebox/daemon/store"
)

const maxForks = 64

// Fork makes count independent copies of the session's memory, disk and
// conversation, or none. A paused source stays paused. A repeat with the same
// request id, if one is given, returns the same copies.
func (s *Session) Fork(ctx context.Context, count uint32, requestID string) (forks []*Session, err error) {
	if count > maxForks {
		return nil, fault.Invalid.New("%d forks is too many: the limit is %d at a time", count, maxForks)
	} else if len(requestID) > maxNameSize {
		return nil, fault.Invalid.New("a request id takes at most %d bytes", maxNameSize)
	}
	count = max(count, 1)
	var request string
	if requestID != "" {
		request = s.id + "/" + requestID
		unlock, err := s.engine.requests.lock(ctx, "fork "+request)
		if err != nil {
			return nil, err
		}
		defer unlock()
		if forks, err := s.engine.earlierForks(ctx, request, count); err != nil || forks != nil {
			return forks, step.Explain(err)
		}
	}
	err = s.exclusively(ctx, func(s locked) (err error) {
		forks, err = s.fork(int(count), request)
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
		fork, err := e.Get(ctx, "", id)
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

func (s locked) fork(count int, request string) (forks []*Session, err error) {
	if err := s.reconcile(); err != nil {
		return nil, err
	}
	if s.record().Snapshot == "" {
		if err := s.wake(preferMemory, 0); err != nil {
			return nil, err
		}
	}
	release, err := s.reserveForForks(count)
	if err != nil {
		return nil, err
	}
	defer release()
	children, err := s.createForks(count, request)
	if err == nil {
		err = s.startForks(children)
	}
	if err == nil && request != "" {
		err = s.engine.steps.Do("record the forks", func() error {
			return s.engine.cfg.Store.Write(s.ctx, func(tx *store.Tx) error { return tx.FinishForks(request, count) })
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

func (s locked) reserveForForks(count int) (release func(), err error) {
	e := s.engine
	if e.Held() {
		return nil, errHeld
	}
	need := uint64(count) * e.space.ForCopy(s.dir().Disk())
	if s.vm != nil {
		need += s.vm.SnapshotSpace(s.dir().Path())
	}
	return e.space.Reserve(s.ctx, need)
}

// createForks admits and stores the children, in the order of their ids, with the conversation.
func (s locked) createForks(count int, request string) (children []locked, err error) {
	e := s.engine
	// Planned first: a run that starts later is in neither the log nor the VM.
	conversation, err := e.cfg.Journal.PlanFork(s.ctx, s.tenant, s.id, count)
	if err != nil {
		return nil, err
	}
	sessions := make([]*Session, count)
	for i := range sessions {
		r := s.record().clone()
		e.initialize(&r)
		r.info.ParentId = s.id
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
	return children, step.Each(children, func(child locked) error {
		if err := child.insert(s.ctx, store.Origin{ForkRequest: request}); err != nil {
			return err
		}
		return e.cfg.Journal.CopySteps(s.ctx, conversation, child.id)
	})
}

// startForks copies the disk and restores the memory for each child.
func (s locked) startForks(children []locked) (err error) {
	e, r, v := s.engine, s.record(), s.vm
	snapshot := r.Snapshot
	if v != nil {
		if snapshot, err = s.freeze(v, false); err != nil {
			return err
		}
		defer func() { s.warnOfSnapshot(s.dir().RemoveUsedSnapshot(snapshot)) }()
	}
	// The source stands still for one copy of its disk, and the rest are made
	// from that one before any child runs.
	first := children[0]
	copyDisk := func(from, to locked) error {
		return e.steps.Do("copy the disk", func() error {
			return cmp.Or(e.machines.CopyDir(r.Shape, from.id, to.id), from.baseline.ShareWith(to.baseline))
		})
	}
	if err = copyDisk(s, first); v != nil {
		err = errors.Join(err, s.thaw(v))
	}
	if err == nil {
		err = step.Each(children[1:], func(child locked) error { return copyDisk(first, child) })
	}
	if err == nil {
		// Copied after the freeze, these hold all that the guest's memory can.
		err = e.cfg.Store.Write(s.ctx, func(tx *store.Tx) (err error) {
			for _, child := range children {
				err = errors.Join(err, tx.CopyNames(s.id, child.id), tx.CopyProcesses(s.id, child.id))
			}
			return err
		})
	}
	if err != nil {
		return err
	}
	return step.Each(children, func(child locked) error {
		v, err := e.machines.Start(child.ctx, machine.Launch{Shape: r.Shape, Dir: child.id, Snapshot: machine.SnapshotID{Dir: s.id, Name: snapshot}})
		if err != nil {
			return err
		}
		return child.activate(v, evStart, "forked from "+s.id, 0)
	})
}
