package session

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"glovebox/daemon/fault"
	"glovebox/daemon/machine"
	"glovebox/daemon/quota"
	"glovebox/daemon/step"
	"glovebox/daemon/store"
	"glovebox/internal/wait"
)

const causeGone = "the VM was gone when the daemon started"

// recover takes the records of each engine whose lock is free. Only a daemon
// takes a daemon's.
func (e *Engine) recover(ctx context.Context) error {
	if e.cfg.Fleet != nil { // its state directory has no other engine
		return nil
	}
	names, err := e.cfg.Store.Owners(ctx)
	if err != nil {
		return err
	}
	locks, err := os.ReadDir(ownersDir(e.cfg.StateDir))
	if err != nil {
		return err
	}
	for _, lock := range locks {
		names = append(names, lock.Name())
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if name == e.owner.name || isDaemon(name) && !e.cfg.Daemon {
			continue
		}
		dead, err := lockOwner(e.cfg.StateDir, name)
		if err == nil && dead != nil {
			err = errors.Join(e.inherit(ctx, name), dead.lock.Remove())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// inherit makes a dead engine's records this one's. Every session comes out
// whole or gone, and one that cannot be settled does not hold up the others.
func (e *Engine) inherit(ctx context.Context, from string) error {
	vms, err := e.machines.Inherit(ctx, from)
	if err != nil {
		return err
	}
	rows, err := e.cfg.Store.SessionsOf(ctx, from)
	if err != nil || len(vms)+len(rows) == 0 && e.cfg.Fleet == nil {
		return err
	}
	// These wait for Welcome.
	rows = slices.DeleteFunc(rows, func(row store.Session) bool { return row.Arriving })
	sessions, byID := make([]*Session, len(rows)), map[string]*Session{}
	for i, row := range rows {
		r, err := decodeRecord(row)
		if err != nil {
			return err
		}
		sessions[i] = e.newSession(r)
		byID[r.info.Id] = sessions[i]
	}
	// A session keeps its newest VM. An older one is a removal that failed.
	var strays []vm
	for _, v := range slices.Backward(vms) {
		if s := byID[v.Dir()]; s != nil && s.vm == nil && s.rec.keeps(v) {
			s.vm = &sessionVM{vm: v}
		} else {
			strays = append(strays, v)
		}
	}
	// VMs go first: they are what makes room on a full disk.
	failed := step.Each(strays, vm.Destroy)
	if e.cfg.Fleet != nil {
		failed = errors.Join(failed, e.removeStrays(byID))
	} else if err := e.cfg.Store.Write(ctx, func(tx *store.Tx) error { return tx.ChangeOwner(from, e.owner.name) }); err != nil {
		return err
	}
	failed = errors.Join(failed, step.Each(sessions, func(s *Session) error {
		l := s.lock()
		defer l.unlock()
		return l.adopt(ctx)
	}))
	if failed != nil {
		e.cfg.Logger.Error("recovery is incomplete, and will be tried again", "error", failed)
	}
	return nil
}

// keeps reports whether a VM on the session's disk is whole. That of a resume
// that did not get as far as its record may hold only a part of the memory.
func (r record) keeps(v vm) bool {
	return !r.Throwaway && (r.info.State == apiRunning || r.State == resuming && r.ResumingVM == v.ID())
}

// adopt makes one inherited session this engine's.
func (s locked) adopt(ctx context.Context) error {
	e := s.engine
	if s.arriving.Load() {
		if err := s.arrive(); err != nil {
			return err
		}
	}
	r := s.record()
	if _, hadVM := transitions[r.State][evInherit]; !hadVM {
		s.publish(r)
	} else if err := s.observe(s.vm, evInherit); err != nil {
		return err
	}
	e.remember(s.Session)
	if reason, over := s.reasonToEnd(); over {
		return s.end(reason)
	}
	e.watchers.sessionChanged(r.info)
	if err := errors.Join(s.network.log.Recount(ctx), e.snapshots.RemoveUnfinished(ctx, s.id), s.remeasure(), s.forgetApprovals(ctx)); err != nil {
		e.cfg.Logger.Error("a session was not read whole", "session", s.id, "error", err)
	}
	err := s.reconcile()
	s.removeStraySnapshots()
	if s.record().State.isUnattached() {
		e.background(s.keepReattaching)
	} else if s.record().State == moving {
		s.wakeIfMoving()
	}
	return err
}

// forgetApprovals withdraws those that a fleet's host's last engine left waiting.
func (s locked) forgetApprovals(ctx context.Context) error {
	if s.engine.cfg.Fleet == nil || s.arriving.Load() {
		return nil
	}
	return s.engine.cfg.Store.Write(ctx, func(tx *store.Tx) error { return tx.ForgetApprovals(s.id) })
}

// isEvicted reports whether the session's files are only in its upload.
func (s locked) isEvicted() bool {
	return s.engine.cfg.Fleet != nil && s.IsPaused() && !s.dir().Exists()
}

// reasonToEnd says why an inherited session cannot go on, if it cannot.
func (s locked) reasonToEnd() (reason string, over bool) {
	r := s.record()
	switch {
	case r.State == ended:
		return r.info.Reason, true
	case r.Throwaway:
		return "the command that started it was killed", true
	case r.State == starting:
		return "the daemon stopped while it was starting", true
	case !s.dir().Exists() && !s.isEvicted():
		return "its disk is gone", true
	}
	// A calendar's limits run on while no engine does. The time without a call starts anew.
	next := s.engine.nextTimeout(r, time.Now())
	return next.reason, next.event == evEnd && next.isDue()
}

// remeasure stores what an earlier release did not, and the deadline under today's limits.
func (s locked) remeasure() error {
	if err := s.installStaged(); err != nil {
		return err
	}
	old := s.record()
	paused := s.snapshotBytes(old.Snapshot)
	baseline, err := s.baseline.Size()
	if s.isEvicted() {
		paused, baseline, err = old.pausedMemoryBytes, old.baselineBytes, nil
	}
	deadline, _ := s.engine.deadline(old)
	current := old.Version == detailVersion && old.pausedMemoryBytes == paused && old.baselineBytes == baseline
	if err != nil || current && deadline.AsTime().Equal(old.info.Deadline.AsTime()) {
		return err
	}
	return s.update(func(r *record) error {
		r.pausedMemoryBytes, r.baselineBytes = paused, baseline
		if r.info.State == apiPaused && r.PauseTime.IsZero() {
			r.PauseTime = time.Now()
		}
		return nil
	})
}

// reattach takes over the inherited VM. It gives the VM up only once that is
// known to be dead: any other failure may be the host's, and pass.
func (s locked) reattach() error {
	if s.vm == nil {
		return s.abandonVM(causeGone)
	}
	inherited, stop := s.vm.vm, machine.StopReason(0)
	if level, _ := s.engine.shortage(); level == quota.NoSpace {
		stop = machine.ForSpace
	}
	err := inherited.Attach(s.ctx, stop)
	if gone, ok := errors.AsType[machine.GoneError](err); ok && gone.Cause != "" {
		return s.abandonVM("the VM died: " + gone.Cause)
	} else if ok {
		return s.abandonVM(causeGone)
	}
	if err == nil {
		if err = s.markAttached(inherited, stop); err == nil {
			return nil
		}
		inherited.Detach()
	}
	return fault.GuestUnreachable.Wrap(err, "session %s's VM still runs, but the daemon has not been able to take it over: "+
		"call again, or give up its processes with `glovebox session resume --cold`", s.id)
}

// markAttached asks the guest nothing: a hung one must not delay the other sessions.
func (s locked) markAttached(attached vm, stop machine.StopReason) error {
	if err := s.network.connect(attached); err != nil {
		return err
	}
	v, events := s.install(attached), []event{evAttach}
	if s.record().State == unattachedResuming {
		if err := s.transition(evResume, s.record().resumeReason(), nil); err != nil {
			return err
		}
		s.removeStraySnapshots()
		events = nil
	}
	if stop != 0 {
		events = append(events, evStall)
	}
	s.watchVM(v)
	return s.observe(v, events...)
}

// keepReattaching tries again, since without its gateway the guest has no network.
func (s *Session) keepReattaching() {
	e := s.engine
	for delay := time.Second; s.record().State.isUnattached() && wait.Sleep(e.ctx, delay) == nil && s.ctx.Err() == nil; delay = min(2*delay, sweepInterval) {
		if err := s.exclusively(e.ctx, locked.reconcile); err != nil && e.ctx.Err() == nil && s.ctx.Err() == nil {
			e.cfg.Logger.Error("a VM was not taken over, and will be tried again", "session", s.id, "error", err)
		}
	}
}

// abandonVM removes the inherited VM, if there is one, and records that the session has none.
func (s locked) abandonVM(cause string) error {
	if s.vm != nil {
		// The disk must never have two VMs, so a failure keeps this one.
		if err := s.vm.Destroy(); err != nil {
			return err
		}
		s.setVM(nil)
	}
	if s.record().State == unattachedResuming {
		return s.abandonResume(cause)
	}
	return s.loseProcesses(cause)
}
