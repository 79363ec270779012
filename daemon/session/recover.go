package session

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"glovebox/daemon/hostfault"
	"glovebox/daemon/store"
	"glovebox/jailer"
	"glovebox/network/policy"
)

const causeGone = "the VM was gone when the daemon started"

// recover takes the records of each engine whose lock is free. Only a daemon
// takes a daemon's.
func (e *Engine) recover(ctx context.Context) error {
	names, err := e.column(ctx, "SELECT owner FROM sessions WHERE owner != '' UNION SELECT owner FROM vms")
	if err != nil {
		return err
	}
	dir := filepath.Join(e.cfg.StateDir, "owners")
	locks, err := os.ReadDir(dir)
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
		dead, err := lockOwner(dir, name)
		if err != nil {
			return err
		}
		if dead != nil {
			if err := errors.Join(e.inherit(ctx, name), dead.release()); err != nil {
				return err
			}
		}
	}
	return nil
}

// inherit makes a dead engine's records this one's. Every session comes out
// whole or gone, and one that cannot be settled does not hold up the others.
func (e *Engine) inherit(ctx context.Context, from string) error {
	vms, err := e.vmRecords(ctx, "owner = ?", from)
	if err != nil {
		return err
	}
	records, err := e.records(ctx, "owner = ? AND owner != ''", from)
	if err != nil || len(vms)+len(records) == 0 {
		return err
	}
	var sessions []*Session
	kept := map[string]vmRecord{}
	for _, r := range records {
		sessions = append(sessions, e.newSession(r))
	}
	// A session keeps its newest VM. An older one is a removal that failed.
	var strays []vmRecord
	for _, vm := range slices.Backward(vms) {
		_, newer := kept[vm.Folder]
		if !newer && slices.ContainsFunc(records, func(r record) bool { return r.keeps(vm) }) {
			kept[vm.Folder] = vm
		} else {
			strays = append(strays, vm)
		}
	}
	// VMs go first: they are what makes room on a full disk.
	failed := forAll(strays, func(r vmRecord) error { return e.undoMachine(&machine{vmRecord: r}) })
	err = e.cfg.Store.Write(ctx, func(tx *store.Tx) error {
		return execAll(tx, []string{"UPDATE sessions SET owner = ? WHERE owner = ?", "UPDATE vms SET owner = ? WHERE owner = ?"}, e.owner.name, from)
	})
	if err != nil {
		return err
	}
	failed = errors.Join(failed, forAll(sessions, func(s *Session) error {
		vm, hasVM := kept[s.id]
		s.turn <- struct{}{}
		defer func() { <-s.turn }()
		e.mu.Lock()
		e.sessions[s.id] = s
		e.mu.Unlock()
		if hasVM {
			return s.adopt(ctx, &vm)
		}
		return s.adopt(ctx, nil)
	}))
	if failed != nil {
		e.cfg.Logger.Error("recovery is incomplete, and will be tried again", "error", failed)
	}
	return nil
}

// keeps reports whether vm is the session's own and whole. The VM of a resume
// that did not get as far as its record may hold only a part of the memory.
func (r record) keeps(vm vmRecord) bool {
	return r.info.Id == vm.Folder && !r.Throwaway && (r.info.State == running || r.info.State == paused && r.ResumingVM == vm.Spec.ID)
}

// adopt settles one inherited session. vm is its VM's record, if it may keep one.
func (s *Session) adopt(ctx context.Context, vm *vmRecord) error {
	e, r := s.engine, s.record()
	giveUp := func(reason string) error {
		if vm != nil {
			e.discard(&machine{vmRecord: *vm})
		}
		return s.destroy(reason)
	}
	_, diskErr := os.Stat(e.disk(s.id))
	switch {
	case r.info.State == ended:
		return giveUp(r.info.Reason)
	case r.Throwaway:
		return giveUp("the command that started it was killed")
	case r.info.State == starting:
		return giveUp("the daemon stopped while it was starting")
	case errors.Is(diskErr, os.ErrNotExist):
		return giveUp("its disk is gone")
	case r.info.State != paused && !r.info.Spec.PauseWhenExpired && time.Now().After(r.info.ExpireTime.AsTime()):
		return giveUp(reasonExpired)
	}
	e.reserve(s, false)
	// A policy that no longer parses stays nil, which denies everything.
	parsed, err := policy.Parse("policy", []byte(r.info.Spec.Policy))
	if err = errors.Join(err, s.network.Recount(ctx)); err != nil {
		e.cfg.Logger.Error("a session was not read whole", "session", s.id, "error", err)
	}
	s.modify(func() {
		s.policy = parsed
		s.armLocked()
	})
	if vm == nil {
		return s.settleLostVM(causeGone)
	}
	e.reserve(s, true)
	s.unattached = vm
	if err = s.reattach(ctx); s.unattached != nil {
		e.background(s.keepReattaching)
	}
	return err
}

// reattach takes over the unattached VM. It gives the VM up only once that is
// known to be dead: any other failure may be the host's, and pass.
func (s *Session) reattach(ctx context.Context) error {
	e := s.engine
	m, err := e.attachMachine(ctx, *s.unattached)
	if err == nil {
		// The guest is asked nothing here: a hung one must not delay the rest.
		m.stale.Store(true)
		if err = s.serve(m); err == nil {
			err = s.markRunning(m, "resumed", 0)
		}
		if err == nil {
			s.unattached = nil
			s.removeStraySnapshots()
			return nil
		}
		s.modify(func() { s.vm, s.frozen = nil, false })
		m.drop()
	}
	if exit, ok := errors.AsType[jailer.ExitError](err); ok {
		return s.abandonVM("the VM died: " + exit.Cause)
	}
	if jailer.IsGone(e.host, s.unattached.Spec) {
		return s.abandonVM(causeGone)
	}
	return hostfault.New(codes.Unavailable, err, "session %s's VM still runs, but the daemon has not been able to take it over: "+
		"call again, or give up its processes with `glovebox session resume --cold`", s.id)
}

// keepReattaching tries again, since without its gateway the guest has no network.
func (s *Session) keepReattaching() {
	e := s.engine
	for wait, attached := time.Second, false; !attached && sleep(e.ctx, wait) == nil && s.ctx.Err() == nil; wait = min(2*wait, sweepInterval) {
		err := s.change(e.ctx, func() error {
			defer func() { attached = s.unattached == nil }()
			return s.syncVM()
		})
		if err != nil && e.ctx.Err() == nil && s.ctx.Err() == nil {
			e.cfg.Logger.Error("a VM was not taken over, and will be tried again", "session", s.id, "error", err)
		}
	}
}

// abandonVM removes the unattached VM.
func (s *Session) abandonVM(cause string) error {
	// The disk must never have two VMs, so a failure keeps this one on record.
	if err := s.engine.undoVM(*s.unattached); err != nil {
		return err
	}
	s.unattached = nil
	return s.settleLostVM(cause)
}

// settleLostVM records that an inherited session has no VM.
func (s *Session) settleLostVM(cause string) error {
	defer s.removeStraySnapshots()
	s.engine.reserve(s, false)
	switch r := s.record(); {
	case r.info.State == running:
		return s.markStopped(cause)
	case r.Resuming != "":
		return s.settleFailedResume(cause)
	}
	return nil
}
