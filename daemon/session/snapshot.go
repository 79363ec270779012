package session

import (
	"cmp"
	"context"
	"errors"

	"glovebox/daemon/fault"
	"glovebox/daemon/machine"
	"glovebox/daemon/snapshot"
	"glovebox/daemon/step"
	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

// Snapshots returns the catalog of saved snapshots.
func (e *Engine) Snapshots() *snapshot.Catalog { return e.snapshots }

// Snapshot saves the memory, the disk and the conversation, and leaves the session as it is.
func (s *Session) Snapshot(ctx context.Context, name string) (*v1.Snapshot, error) {
	if err := snapshot.CheckName(name); err != nil {
		return nil, err
	}
	info := &v1.Snapshot{Name: name}
	return info, s.exclusively(ctx, func(s locked) error { return s.saveSnapshot(info, 0) })
}

// CanSnapshotSteps refuses a host on which each step would copy the whole disk.
func (s *Session) CanSnapshotSteps() error {
	if !s.engine.hasReflinks() {
		return fault.HostNotSetUp.New("a snapshot at every step needs reflinks, and the host's state directory has none: " +
			"run `glovebox setup --storage SIZE` there, or keep the directory on XFS or Btrfs")
	}
	return nil
}

// SnapshotStep saves a step with the conversation before offset, unless that is
// done already. No tool call of the task may have started since then.
func (s *Session) SnapshotStep(ctx context.Context, number uint32, offset uint64) error {
	e := s.engine
	err := s.exclusively(ctx, func(s locked) error {
		timeline, err := e.cfg.Store.Timeline(s.ctx, s.id, offset)
		if err != nil {
			return err
		}
		if earlier, _ := e.snapshots.Step(s.ctx, timeline, number); earlier != nil && timeline.Passes(earlier.Offset) {
			return nil
		}
		task, err := e.cfg.Store.TaskOffset(s.ctx, timeline)
		if err := cmp.Or(err, s.CanSnapshotSteps()); err != nil {
			return err
		}
		if err := s.saveSnapshot(&v1.Snapshot{Step: &number, Offset: offset}, task); err != nil {
			return err
		}
		if v, st := s.attachedVM(); st == running {
			_ = s.prepare(ctx, v) // It spares the next call the wait, and that call tries again.
		}
		return nil
	})
	if err != nil {
		return err
	}
	return step.Explain(e.snapshots.RemoveOldSteps(ctx, s.id))
}

// saveSnapshot completes info, whose offset is the journal's end unless it is set.
func (s locked) saveSnapshot(info *v1.Snapshot, task uint64) (err error) {
	e := s.engine
	if err := cmp.Or(s.reconcile(), e.cfg.Journal.CheckRoom(s.ctx, s.tenant), s.fetch(true)); err != nil {
		return err
	}
	tenant, err := e.tenant(s.ctx, s.tenant)
	if err != nil {
		return err
	}
	release, err := s.reserveForCopies(1)
	if err != nil {
		return err
	}
	defer release()
	r := s.record()
	info.SessionId, info.ImageDigest, info.Vmm = s.id, r.Shape.ImageDigest, r.info.Vmm
	info.Vcpus, info.MemoryBytes, info.DiskBytes = r.Shape.VCPUs, r.Shape.MemoryBytes, r.Shape.DiskBytes
	saved := &snapshot.Snapshot{Snapshot: store.Snapshot{Tenant: s.tenant, Info: info, Task: task}}
	defer func() {
		if err != nil {
			s.warnOfSnapshot(e.snapshots.RemoveUnfinished(context.Background(), s.id))
		}
	}()
	if err := e.snapshots.Begin(s.ctx, saved); err != nil {
		return err
	}
	m, err := s.captureAlone(info.Id)
	if err != nil {
		return err
	}
	info.HasMemory = m.memory.Name != ""
	info.Offset, saved.Guest = cmp.Or(info.Offset, m.offset), s.record().guest(m.running)
	timeline, err := e.cfg.Store.Timeline(s.ctx, s.id, info.Offset)
	if err == nil {
		info.InRun, err = e.cfg.Store.InRun(s.ctx, timeline)
	}
	if err != nil {
		return err
	}
	return e.snapshots.Finish(s.ctx, tenant, saved)
}

// moment is a session at one instant, apart from its disk.
type moment struct {
	// session's journal has the conversation, before offset.
	session string
	offset  uint64
	// memory has no name if there is none. It lasts until release.
	memory  machine.SnapshotID
	release func()
	// running names the processes that had not exited.
	running []string
}

// capture makes the directory to, with the session's files as they are at the moment
// that it returns. The VM, if there is one, stands still meanwhile.
func (s locked) capture(to string, durable bool) (m moment, err error) {
	e, r, v := s.engine, s.record(), s.vm
	m = moment{session: s.id, memory: machine.SnapshotID{Dir: s.id, Name: r.Snapshot}, release: func() {}}
	if v != nil {
		if m.memory.Name, err = s.freeze(v, durable); err != nil {
			return m, err
		}
		m.release = func() { s.warnOfSnapshot(s.dir().RemoveUsedSnapshot(m.memory.Name)) }
		defer func() {
			if err = errors.Join(err, s.thaw(v)); err != nil {
				m.release()
			}
		}()
	}
	if err := s.locate(&m); err != nil {
		return m, err
	}
	return m, e.copyDir(r.Shape, s.id, to)
}

// captureAlone is capture into a directory that also gets the memory, under snapshot.MemoryName.
func (s locked) captureAlone(to string) (moment, error) {
	m, err := s.capture(to, true)
	if err != nil || m.memory.Name == "" {
		return m, err
	}
	defer m.release()
	return m, s.engine.steps.Do("link the memory", func() error {
		return machine.DirOf(s.engine.cfg.StateDir, to).LinkSnapshot(snapshot.MemoryName, s.dir().Snapshot(m.memory.Name))
	})
}

// locate says where the journal and the processes stand, while no VM runs. A tool call is journaled before it
// starts and after it ends, so the guest has done all that the journal says, and no call that it does not know of.
func (s locked) locate(m *moment) (err error) {
	c := s.engine.cfg
	if m.offset, err = c.Journal.End(s.ctx, s.id); err == nil {
		m.running, err = c.Store.RunningProcesses(s.ctx, s.id, s.record().info.Generation)
	}
	return err
}

func (e *Engine) copyDir(shape machine.Shape, from, to string) error {
	return e.steps.Do("copy the disk", func() error { return e.machines.CopyDir(shape, from, to) })
}

// reserveForCopies sets aside the host's space for a capture, and this many disks.
func (s locked) reserveForCopies(count int) (release func(), err error) {
	space := s.engine.space
	need := uint64(count) * space.ForCopy(s.dir().Disk())
	if s.vm != nil {
		need += s.vm.SnapshotSpace(s.dir().Path())
	}
	return space.Reserve(s.ctx, need)
}

// Target names one of a session's snapshots: by its id or name, or else as a step of its task.
type Target struct {
	Snapshot string
	Step     uint32
}

// FindSnapshot returns one of the session's own.
func (s *Session) FindSnapshot(ctx context.Context, target Target) (snapshot.Snapshot, error) {
	e := s.engine
	if target.Snapshot == "" {
		now, err := e.cfg.Store.Timeline(ctx, s.id, store.Now)
		if err != nil {
			return snapshot.Snapshot{}, step.Explain(err)
		}
		info, err := e.snapshots.Step(ctx, now, target.Step)
		if err != nil {
			return snapshot.Snapshot{}, step.Explain(err)
		}
		target.Snapshot = info.Id
	}
	found, err := e.snapshots.Get(ctx, s.tenant, target.Snapshot)
	// A key for this session learns nothing of the others.
	if errors.Is(err, fault.SnapshotNotFound) || err == nil && found.Info.SessionId != s.id {
		return found, fault.SnapshotNotFound.New("session %s has no snapshot %.64q: see `glovebox session snapshots %[1]s`, "+
			"or start from another session's with `glovebox session create --from`", s.id, target.Snapshot)
	}
	return found, step.Explain(err)
}

// guest is what a snapshot keeps of the record.
func (r record) guest(running []string) snapshot.Guest {
	return snapshot.Guest{
		Shape: r.Shape, Image: r.info.Spec.Image, User: r.User, Env: r.Env, Cwd: r.Cwd, WorkDir: r.info.WorkDir,
		ProjectDir: r.info.Spec.ProjectDir, ProjectIsWorkDir: r.ProjectIsWorkDir, BaselineBytes: r.baselineBytes,
		Service: r.info.Service, Generation: r.info.Generation, Running: running,
	}
}

// takeGuest gives the record what can change of a session's guest, as a snapshot has it.
func (r *record) takeGuest(from snapshot.Snapshot) {
	g := from.Guest
	r.Shape, r.info.Vmm, r.baselineBytes = g.Shape, from.Info.Vmm, g.BaselineBytes
	r.info.Spec.ProjectDir, r.ProjectIsWorkDir, r.info.Service = g.ProjectDir, g.ProjectIsWorkDir, g.Service
}

// HasReflinks reports whether a task can have a snapshot at every step.
func (e *Engine) HasReflinks() bool { return e.hasReflinks() }
