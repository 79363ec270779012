package session

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

const maxForks = 64

// Fork makes count independent copies of the session's memory, disk and
// conversation, or none. A paused source stays paused.
func (s *Session) Fork(ctx context.Context, count uint32) (children []*Session, err error) {
	if count > maxForks {
		return nil, invalid("%d forks is too many: the limit is %d at a time", count, maxForks)
	}
	err = s.change(ctx, func() error {
		if err := s.syncVM(); err != nil {
			return err
		}
		// After a failed resume, the stored memory may no longer match the disk.
		if r := s.record(); r.Snapshot == "" || r.Resuming != "" {
			if err := s.wake(preferMemory, 0); err != nil {
				return err
			}
		}
		count = max(count, 1)
		release, err := s.reserveForFork(count)
		if err != nil {
			return err
		}
		defer release()
		if children, err = s.createForks(int(count)); err == nil {
			err = s.copyTo(children)
		}
		for _, child := range children {
			if err != nil && child.ctx.Err() == nil {
				child.fail(err)
			}
			<-child.turn
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return children, nil
}

func (s *Session) reserveForFork(count uint32) (release func(), err error) {
	e := s.engine
	if e.Held() {
		return nil, errHeld
	}
	need := uint64(count) * e.space.forCopy(e.disk(s.id))
	if m := s.machine(); m != nil {
		need += e.space.forSnapshot(m, e.folder(s.id))
	}
	return e.space.reserve(s.ctx, need)
}

// createForks admits and stores the children, whose turns are held on return.
func (s *Session) createForks(count int) (children []*Session, err error) {
	e := s.engine
	// Read first: a run that starts later is in neither the log nor the VM.
	steps, err := e.cfg.Journal.Steps(s.ctx, s.id)
	if err != nil {
		return nil, err
	}
	if midRun(steps) {
		return nil, status.Errorf(codes.FailedPrecondition, "session %s's agent is in the middle of a run: wait for its answer, or interrupt it", s.id)
	}
	tenant, err := e.tenant(s.ctx, s.tenant)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	parent, current := s.rec, s.policy
	s.mu.Unlock()
	for range count {
		r := parent.clone()
		r.info.Id, r.info.ParentId, r.info.State, r.info.Reason = newID(), s.id, starting, ""
		r.info.CreateTime = timestamppb.Now()
		r.info.ExpireTime = timestamppb.New(r.info.CreateTime.AsTime().Add(r.info.Spec.Lifetime.AsDuration()))
		r.Request, r.Snapshot, r.LifeLeft, r.info.Stalled = "", "", 0, false
		child := e.newSession(r)
		child.policy = current
		child.turn <- struct{}{}
		children = append(children, child)
	}
	if err := e.admit(tenant, children...); err != nil {
		return nil, err
	}
	return children, forAll(children, func(child *Session) error {
		copies := make([]*v1.Event, len(steps))
		for i, event := range steps {
			copies[i] = proto.CloneOf(event)
		}
		return child.insert(s.ctx, "", copies...)
	})
}

// midRun reports whether the conversation's last run has yet to end.
func midRun(steps []*v1.Event) (open bool) {
	for _, event := range steps {
		switch step := event.GetAgent(); {
		case step.GetUserMessage() != nil:
			open = true
		case step.GetRunEnded() != nil:
			open = false
		}
	}
	return open
}

func (s *Session) copyTo(children []*Session) (err error) {
	e, r, m := s.engine, s.record(), s.machine()
	name := r.Snapshot
	if m != nil {
		if name, err = s.freeze(m, false); err != nil {
			return err
		}
		defer s.removeUsedSnapshot(name)
	}
	// The source stands still for one copy of its disk, and the rest are made
	// from that one before any child runs.
	first := children[0]
	copyDisk := func(child *Session, from string) error {
		return e.steps(step{"copy the disk", func() error {
			return cmp.Or(e.makeFolder(launch{shape: r.Shape, folder: child.id, diskFrom: e.disk(from)}), e.shareBaseline(from, child.id))
		}})
	}
	err = copyDisk(first, s.id)
	if m != nil {
		err = errors.Join(err, s.thaw(m))
	}
	if err == nil {
		err = forAll(children[1:], func(child *Session) error { return copyDisk(child, first.id) })
	}
	if err == nil {
		// Copied after the freeze, these hold all that the guest's memory can.
		err = e.cfg.Store.Write(s.ctx, func(tx *store.Tx) (err error) {
			for _, child := range children {
				err = errors.Join(err, execAll(tx, []string{
					"INSERT INTO names SELECT ?, position, name FROM names WHERE session = ?",
					"INSERT INTO processes SELECT ?, id, generation, exited FROM processes WHERE session = ?",
				}, child.id, s.id))
			}
			return err
		})
	}
	if err != nil {
		return err
	}
	return forAll(children, func(child *Session) error {
		m, err := e.startMachine(child.ctx, launch{shape: r.Shape, folder: child.id, snapshot: filepath.Join(e.folder(s.id), name)})
		if err != nil {
			return err
		}
		return child.activate(m, "forked from "+s.id, 0)
	})
}
