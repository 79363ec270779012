package session

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/daemon/fault"
	"glovebox/daemon/machine"
	"glovebox/daemon/step"
	"glovebox/jailer"
)

// wakeMode says what becomes of a paused session's stored memory. Memory from
// another CPU or host kernel can never load, so every mode boots the disk then.
type wakeMode int

const (
	// preferMemory boots the disk if the memory is damaged.
	preferMemory wakeMode = iota
	// requireMemory fails then, and leaves the choice to the caller.
	requireMemory
	dropMemory
)

// Resume gives a paused or stopped session a VM again. Cold drops the stored
// memory and boots the disk.
func (s *Session) Resume(ctx context.Context, cold bool, lifetime *durationpb.Duration) error {
	if lifetime != nil {
		if err := s.engine.checkLifetime(ctx, s.tenant, lifetime.AsDuration()); err != nil {
			return err
		}
	}
	return s.exclusively(ctx, func(s locked) error {
		if !cold {
			return s.wakeAnywhere(requireMemory, lifetime.AsDuration())
		}
		if v, st := s.attachedVM(); st.isUnattached() {
			if err := s.abandonVM("its VM could not be taken over, and was given up"); err != nil {
				return err
			}
		} else if v != nil && !v.isDead() {
			return fault.WrongState.New("session %s is running: pause it first", s.id)
		}
		return s.wakeAnywhere(dropMemory, lifetime.AsDuration())
	})
}

// wake makes sure that the session has a VM. A lifetime above zero starts anew.
func (s locked) wake(mode wakeMode, lifetime time.Duration) error {
	if err := s.reconcile(); err != nil {
		return err
	}
	if s.vm != nil {
		return s.extend(lifetime)
	}
	release, err := s.engine.admit(s.ctx, s.Session)
	if err != nil {
		return err
	}
	defer release()
	if err := s.fetch(mode != dropMemory); err != nil {
		return err
	}
	if s.record().Snapshot == "" {
		return s.boot(evBoot, reasonBooted, lifetime)
	}
	reason := "its stored memory was dropped"
	if mode != dropMemory {
		err := s.restore(lifetime)
		if !errors.Is(err, jailer.ErrForeignSnapshot) && (!errors.Is(err, fault.Damaged) || mode == requireMemory) {
			return err
		}
		s.engine.cfg.Logger.Warn("a session's stored memory cannot be loaded, so its disk is booted", "session", s.id, "error", err)
		reason = machine.WhyUnloadable(err) + ", so its processes are lost"
	}
	if err := s.loseProcesses(reason); err != nil {
		return err
	}
	return s.boot(evBoot, reasonBooted, lifetime)
}

// restore loads the memory into a VM that stands still, and records that before
// the VM runs. So after a crash, the VM is either whole or has changed nothing.
func (s locked) restore(lifetime time.Duration) error {
	e, r := s.engine, s.record()
	v, err := e.machines.Start(s.ctx, machine.Launch{Shape: r.Shape, Dir: s.id, Snapshot: machine.SnapshotID{Dir: s.id, Name: r.Snapshot}, Stopped: true})
	if err != nil {
		return err
	}
	stamp, err := s.dir().DiskStamp()
	if err == nil {
		err = s.transition(evLoad, "", func(r *record) { r.DiskStamp, r.ResumingVM = stamp, v.ID() })
	}
	if err != nil {
		v.Discard()
		return err
	}
	if err = e.steps.Do("let the VM run", func() error { return v.Run(s.ctx, machine.ForStart) }); err != nil {
		v.Discard()
	} else {
		err = s.activate(v, evResume, r.resumeReason(), lifetime)
	}
	if err != nil {
		return errors.Join(step.Explain(err), s.abandonResume("resuming failed: "+e.describe(s.id, err)))
	}
	s.warnOfSnapshot(s.dir().RemoveUsedSnapshot(r.Snapshot))
	return nil
}

// resumeReason lets a rewound session keep its reason.
func (r record) resumeReason() string {
	if r.Staged != "" {
		return r.Loss
	}
	return reasonResumed
}

// abandonResume keeps the stored memory only if the VM wrote nothing: older
// memory on a newer disk would corrupt the guest's file system.
func (s locked) abandonResume(reason string) error {
	if err := s.engine.machines.Vacate(s.id); err != nil {
		return err
	}
	r := s.record()
	if stamp, err := s.dir().DiskStamp(); err != nil || stamp != r.DiskStamp {
		return s.loseProcesses(reason)
	}
	return s.transition(pauseEvents[r.ResumingFrom], "", nil)
}

// boot gives a session with no stored memory a new VM on its disk. Nothing ties
// it to the old binaries, so it takes today's.
func (s locked) boot(ev event, reason string, lifetime time.Duration) error {
	machines, old := s.engine.machines, s.record()
	shape, err := machines.Renew(old.Shape)
	if err != nil {
		return err
	}
	vmm, _, err := machines.VMM()
	if err != nil {
		return err
	}
	if old.info.Vmm == jailer.Firecracker && vmm.Name != jailer.Firecracker {
		return fault.HostNotSetUp.New("the session ran on Firecracker and this daemon uses QEMU, which isolates less: start the daemon with --vmm firecracker")
	}
	if shape.VMM != old.Shape.VMM || shape.Modules != old.Shape.Modules {
		err := s.update(func(r *record) error {
			r.Shape, r.info.Vmm = shape, vmm.Name
			return nil
		})
		if err != nil {
			return err
		}
	}
	v, err := machines.Start(s.ctx, machine.Launch{Shape: shape, Dir: s.id})
	if err != nil {
		return err
	}
	if err := s.activate(v, ev, reason, lifetime); err != nil {
		return err
	}
	s.restartService()
	return nil
}
