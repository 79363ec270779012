package session

import (
	"context"
	"errors"
	"time"

	"glovebox/internal/text"
	"glovebox/network/policy"
	guestv1 "glovebox/proto/glovebox/guest/v1"
)

// activate makes a started VM the session's, or discards it. A lifetime above zero starts anew.
func (s locked) activate(started vm, ev event, reason string, lifetime time.Duration) (err error) {
	defer func() {
		if err != nil {
			s.setVM(nil)
			started.Discard()
		}
	}()
	if err := s.network.connect(started); err != nil {
		return err
	}
	if err := s.prepare(s.ctx, started); err != nil {
		return err
	}
	project, err := chooseProject(s.ctx, s.record(), started.Client())
	if err != nil {
		return err
	}
	v := s.install(started)
	err = s.transition(ev, reason, func(r *record) {
		project(r)
		r.setLifetime(lifetime)
		r.info.AgentFeatures = v.Client().Features()
	})
	if err == nil {
		s.watchVM(v)
	}
	return err
}

func (s *Session) prepare(ctx context.Context, v vm) error {
	r := s.record()
	req := &guestv1.PrepareRequest{Hostname: s.id, CaPem: s.engine.cfg.CAPEM, User: r.User, Env: r.Env, Cwd: r.Cwd}
	if !policy.MayHaveIndexes(r.info.Spec.Policy) {
		return v.Prepare(ctx, req)
	}
	rules, _ := s.network.sessionPolicy()
	req.Env, req.ContainerEnv = indexEnv(rules, r.Env, r.info.Spec.Env)
	err := v.Prepare(ctx, req)
	if config := rules.CargoConfig(); err == nil && config != "" {
		s.configureCargo(ctx, v.Client(), config)
	}
	return err
}

// install sets the VM, which callers get only after the transition that follows.
func (s locked) install(attached vm) *sessionVM {
	v := &sessionVM{vm: attached, exits: s.processes.Exits(attached.Client().Processes)}
	s.modify(func() { s.vm, s.latestVM, s.activity.last, s.uploadedAt = v, attached, time.Now(), time.Now() })
	return v
}

// watchVM journals the exits of v's processes, and then its death. It takes no
// lease, which would keep the session from idling.
func (s locked) watchVM(v *sessionVM) {
	e, generation := s.engine, s.record().info.Generation
	ctx, cancel := context.WithCancel(v.Context())
	stop := context.AfterFunc(e.ctx, cancel)
	e.background(func() {
		defer stop()
		defer cancel()
		v.exits.Poll(ctx, generation, func(ctx context.Context) error {
			return s.await(ctx, func() bool { return s.rec.State == running })
		})
		if err := s.exclusively(e.ctx, locked.reconcile); err != nil && s.ctx.Err() == nil && e.ctx.Err() == nil {
			e.cfg.Logger.Error("a VM's death was not recorded", "session", s.id, "error", err)
		}
	})
}

// reconcile finishes what a dead VM, a dead engine, a failed store or a rewind left open.
// If it succeeds, the session has a live VM, or is paused or stopped.
func (s locked) reconcile() error {
	switch v, st := s.attachedVM(); {
	case st.isUnattached():
		return s.reattach()
	case st == resuming:
		return s.abandonResume("an earlier resume failed")
	case v != nil && v.isDead():
		return s.reapDeadVM(v)
	}
	return s.installStaged()
}

// reapDeadVM keeps v until its death is stored, so that a failure is tried again.
func (s locked) reapDeadVM(v *sessionVM) error {
	cause := "the VM died: " + text.Clip(v.Cause(), 1024)
	undone := v.Destroy()
	s.network.log.Summarize()
	return errors.Join(undone, s.loseProcesses(cause))
}

// loseProcesses records that the guest's processes are lost and its disk is not.
func (s locked) loseProcesses(reason string) error {
	if err := s.transition(evLose, reason, nil); err != nil {
		return err
	}
	s.setVM(nil)
	s.removeStraySnapshots()
	return nil
}
