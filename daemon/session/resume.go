package session

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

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
		if err := s.checkLifetime(ctx, lifetime.AsDuration()); err != nil {
			return err
		}
	}
	return s.change(ctx, func() error {
		if !cold {
			return s.wake(requireMemory, lifetime.AsDuration())
		}
		if s.unattached != nil {
			if err := s.abandonVM("its VM could not be taken over, and was given up"); err != nil {
				return err
			}
		}
		if m := s.machine(); m != nil && m.ctx.Err() == nil {
			return status.Errorf(codes.FailedPrecondition, "session %s is running: pause it first", s.id)
		}
		return s.wake(dropMemory, lifetime.AsDuration())
	})
}

// wake makes sure that the session has a VM. The caller holds the turn.
func (s *Session) wake(mode wakeMode, lifetime time.Duration) (err error) {
	if err := s.syncVM(); err != nil {
		return err
	}
	if s.machine() != nil {
		if lifetime > 0 {
			return s.extend(lifetime)
		}
		return nil
	}
	e := s.engine
	tenant, err := e.tenant(s.ctx, s.tenant)
	if err == nil {
		err = e.admit(tenant, s)
	}
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			e.reserve(s, false)
		}
	}()
	if s.record().Resuming != "" {
		if err := s.settleFailedResume("an earlier resume failed"); err != nil {
			return err
		}
	}
	reason := "its stored memory was dropped"
	if s.record().Snapshot != "" && mode != dropMemory {
		err := s.restore(lifetime)
		if !errors.Is(err, jailer.ErrForeignSnapshot) && (!errors.Is(err, jailer.ErrBadSnapshot) || mode == requireMemory) {
			return err
		}
		e.cfg.Logger.Warn("a session's stored memory cannot be loaded, so its disk is booted", "session", s.id, "error", err)
		reason = whyUnloadable(err) + ", so its processes are lost"
	}
	if s.record().Snapshot != "" {
		if err := s.markStopped(reason); err != nil {
			return err
		}
	}
	e.reserve(s, true)
	return s.boot(lifetime)
}

// restore loads the memory into a VM that stands still, and records that before
// the VM runs. So after a crash, the VM is either whole or has changed nothing.
func (s *Session) restore(lifetime time.Duration) error {
	e, r := s.engine, s.record()
	m, err := e.startMachine(s.ctx, launch{shape: r.Shape, folder: s.id, snapshot: filepath.Join(e.folder(s.id), r.Snapshot), paused: true})
	if err != nil {
		return err
	}
	stamp, err := diskStamp(e.disk(s.id))
	if err == nil {
		err = s.update(func(r *record) { r.Resuming, r.ResumingVM = stamp, m.Spec.ID })
	}
	if err != nil {
		e.discard(m)
		return err
	}
	if err = e.steps(step{"let the VM run", func() error { return m.vm.Resume(s.ctx) }}); err != nil {
		e.discard(m)
	} else {
		err = s.activate(m, "resumed", lifetime)
	}
	if err != nil {
		return errors.Join(explain(err), s.settleFailedResume("resuming failed: "+s.describe(err)))
	}
	s.removeUsedSnapshot(r.Snapshot)
	return nil
}

// settleFailedResume keeps the stored memory only if the VM wrote nothing:
// older memory on a newer disk would corrupt the guest's file system.
func (s *Session) settleFailedResume(reason string) error {
	if stamp, err := diskStamp(s.engine.disk(s.id)); err != nil || stamp != s.record().Resuming {
		return s.markStopped(reason)
	}
	return s.update(func(r *record) { r.Resuming, r.ResumingVM = "", "" })
}

// diskStamp changes with every write. It holds the host's boot id, because a
// crash of the host can keep a write and lose its time.
func diskStamp(path string) (string, error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", err
	}
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%d %.36s", info.ModTime().UnixNano(), boot), nil
}
