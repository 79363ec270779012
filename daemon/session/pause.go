package session

import (
	"context"
	"errors"
	"time"

	"glovebox/daemon/machine"
	"glovebox/daemon/quota"
	guestv1 "glovebox/proto/glovebox/guest/v1"
)

const (
	// leaseGrace is how long a snapshot waits for calls in flight.
	leaseGrace  = 2 * time.Second
	syncTimeout = 30 * time.Second
)

// Pause stores the session's memory and ends its VM. A failure leaves it running.
func (s *Session) Pause(ctx context.Context) error {
	return s.exclusively(ctx, func(s locked) error { return s.pause(evPause, reasonAsked) })
}

func (s locked) pause(ev event, reason string) error {
	if err := s.reconcile(); err != nil {
		return err
	}
	r, v := s.record(), s.vm
	switch {
	case r.State == transitions[r.State][ev] && r.info.Reason == reason:
		return nil
	case r.info.State == apiPaused:
		return s.transition(ev, reason, nil)
	case v == nil:
		return s.markPaused(ev, reason, "")
	}
	// A drain is the operator's, and may be all that saves the memory.
	if ev != evDrain && ev != evMove {
		release, err := s.engine.reserve(s.ctx, s.tenant, quota.Usage{PausedMemoryBytes: r.Shape.MemoryBytes}, s.account)
		if err != nil {
			return err
		}
		defer release()
	}
	release, err := s.engine.space.Reserve(s.ctx, v.SnapshotSpace(s.dir().Path()))
	if err != nil {
		return err
	}
	defer release()
	snapshot, err := s.freeze(v, true)
	if err != nil {
		return err
	}
	if err := s.markPaused(ev, reason, snapshot); err != nil {
		defer s.removeStraySnapshots()
		return errors.Join(err, s.thaw(v))
	}
	return s.destroyVM()
}

func (s locked) markPaused(ev event, reason, snapshot string) error {
	if err := s.engine.steps.Do("sync the disk", s.dir().Sync); err != nil {
		return err
	}
	s.stopUpload()
	publish, err := s.uploadForPause(snapshot)
	if err != nil {
		return err
	}
	bytes := s.snapshotBytes(snapshot)
	return s.updateWith(func(r *record) error {
		err := r.apply(ev, reason, time.Now())
		r.Snapshot, r.pausedMemoryBytes = snapshot, bytes
		return err
	}, publish)
}

func (s locked) snapshotBytes(name string) uint64 {
	if name == "" {
		return 0
	}
	return quota.Allocated(s.dir().Snapshot(name))
}

// freeze stops the VM and stores its memory under the name that it returns.
// The caller has reserved the space. After a failure the VM runs on.
func (s locked) freeze(v *sessionVM, durable bool) (snapshot string, err error) {
	if err := s.observe(v, evFreeze); err != nil {
		return "", err
	}
	grace, cancel := context.WithTimeout(s.ctx, leaseGrace)
	defer cancel()
	_ = s.await(grace, func() bool { return s.activity.leases == 0 }) // calls that outlast the grace are cut
	if durable {
		// The disk then stands alone, should the memory ever fail to load.
		s.syncGuest()
	}
	snapshot = machine.NewSnapshotName()
	if err := v.Snapshot(s.ctx, s.dir().Snapshot(snapshot), durable); err != nil {
		s.removeStraySnapshots()
		return "", errors.Join(err, s.thaw(v))
	}
	return snapshot, nil
}

// thaw lets a frozen VM run again.
func (s locked) thaw(v *sessionVM) error {
	err := v.Run(s.ctx, machine.ForSnapshot)
	// A call that raced the freeze may have dialled the stopped VM.
	v.Client().Reset()
	return errors.Join(err, s.observe(v, evThaw))
}

// syncGuest puts the guest's writes on its disk. A guest that will not do that
// loses only its own.
func (s locked) syncGuest() {
	v, st := s.attachedVM()
	if v == nil || st.isStalled() {
		return
	}
	defer s.engine.steps.Time("sync the guest")()
	ctx, cancel := context.WithTimeout(s.ctx, syncTimeout)
	defer cancel()
	if _, err := v.Client().Control.Sync(ctx, &guestv1.SyncRequest{}); err != nil {
		s.engine.cfg.Logger.Warn("a guest did not sync its disk", "session", s.id, "error", err)
	}
}

// removeStraySnapshots removes those that the record does not name.
func (s locked) removeStraySnapshots() {
	r := s.record()
	s.warnOfSnapshot(s.dir().RemoveSnapshots(r.Snapshot, r.Staged))
}

func (s locked) warnOfSnapshot(err error) {
	if err != nil {
		s.engine.cfg.Logger.Warn("a snapshot was not removed", "session", s.id, "error", err)
	}
}
