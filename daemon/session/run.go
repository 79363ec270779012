package session

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	guestv1 "glovebox/proto/glovebox/guest/v1"
)

// activate makes a started VM the session's, or discards it. The caller holds
// the turn, as for everything in this file.
func (s *Session) activate(m *machine, reason string, lifetime time.Duration) error {
	err := s.serve(m)
	if err == nil {
		err = s.prepare(s.ctx, m)
	}
	if err == nil {
		err = s.settleProject(s.ctx, m)
	}
	if err == nil {
		err = s.markRunning(m, reason, lifetime)
	}
	if err != nil {
		s.modify(func() { s.vm = nil })
		s.engine.discard(m)
	}
	return err
}

func (s *Session) prepare(ctx context.Context, m *machine) error {
	r := s.record()
	return s.engine.prepare(ctx, m, &guestv1.PrepareRequest{
		Hostname: s.id, CaPem: s.engine.cfg.CAPEM, User: r.User, Env: r.Env, Cwd: r.Cwd,
	})
}

// markRunning publishes the VM. A lifetime above zero starts anew.
func (s *Session) markRunning(m *machine, reason string, lifetime time.Duration) error {
	s.modify(func() {
		s.vm, s.frozen, s.lastActive = m, true, time.Now()
	})
	if s.record().info.State != running {
		err := s.update(func(r *record) {
			if r.info.State == starting {
				// Building a template is not taken from the session's life.
				lifetime, r.info.Generation = r.info.Spec.Lifetime.AsDuration(), max(r.info.Generation, 1)
			}
			if life := cmp.Or(lifetime, r.LifeLeft); life > 0 {
				r.info.ExpireTime = timestamppb.New(time.Now().Add(life))
			}
			r.info.State, r.info.Reason = running, reason
			r.Snapshot, r.Resuming, r.ResumingVM, r.LifeLeft = "", "", "", 0
		})
		if err != nil {
			return err
		}
	}
	s.modify(func() {
		s.frozen = false
		s.armLocked()
	})
	s.watchStoredExits(m)
	context.AfterFunc(m.ctx, func() {
		s.engine.background(func() {
			if err := s.change(s.engine.ctx, s.syncVM); err != nil && s.ctx.Err() == nil && s.engine.ctx.Err() == nil {
				s.engine.cfg.Logger.Error("a VM's death was not recorded", "session", s.id, "error", err)
			}
		})
	})
	return nil
}

// syncVM brings the session in line with its VM. It takes over one that is
// unattached, and of one that has died it records why and removes the rest.
func (s *Session) syncVM() error {
	if s.unattached != nil {
		return s.reattach(s.ctx)
	}
	m := s.machine()
	if m == nil && s.record().info.State == running {
		return s.markStopped("the VM died")
	}
	if m == nil || m.ctx.Err() == nil {
		return nil
	}
	cause := "the VM died: " + clip(m.vm.Cause(), 1024)
	s.detach()
	return errors.Join(s.engine.undoMachine(m), s.markStopped(cause))
}

// markStopped records that the guest's processes are lost and its disk is not.
func (s *Session) markStopped(reason string) error {
	s.modify(func() { s.lastLoss = reason })
	s.engine.reserve(s, false)
	defer s.removeStraySnapshots()
	return s.update(func(r *record) {
		if r.LifeLeft > 0 {
			r.info.ExpireTime = timestamppb.New(time.Now().Add(r.LifeLeft))
		}
		r.info.State, r.info.Reason = stopped, reason
		r.info.Generation++
		r.Snapshot, r.Resuming, r.ResumingVM, r.LifeLeft = "", "", "", 0
	})
}

// boot gives a stopped session a new VM on its disk. Nothing ties it to the
// old binaries, so it takes today's.
func (s *Session) boot(lifetime time.Duration) error {
	e, sh := s.engine, s.record().Shape
	boot, err := e.bootFiles()
	if err != nil {
		return err
	}
	vmm, _, err := e.VMM()
	if err != nil {
		return err
	}
	if s.record().info.Vmm == "firecracker" && vmm.Name != "firecracker" {
		return status.Error(codes.FailedPrecondition, "the session ran on Firecracker and this daemon uses QEMU, which isolates less: start the daemon with --vmm firecracker")
	}
	if old := sh; old.Kernel != boot.Kernel || old.Initramfs != boot.Initramfs || old.VMMDir != vmm.Dir {
		sh.Kernel, sh.Initramfs, sh.VMMDir = boot.Kernel, boot.Initramfs, vmm.Dir
		if err := s.update(func(r *record) { r.Shape, r.info.Vmm = sh, vmm.Name }); err != nil {
			return err
		}
	}
	m, err := e.startMachine(s.ctx, launch{shape: sh, folder: s.id})
	if err != nil {
		return err
	}
	return s.activate(m, "booted from its disk", lifetime)
}
