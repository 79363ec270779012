package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"

	"google.golang.org/protobuf/proto"

	"glovebox/daemon/fault"
	"glovebox/daemon/machine"
	"glovebox/daemon/snapshot"
	"glovebox/daemon/step"
	"glovebox/daemon/store"
	"glovebox/internal/units"
	"glovebox/jailer"
	v1 "glovebox/proto/glovebox/v1"
)

// planFromSnapshot is plan for a session that starts from a snapshot, which gives it no right.
func (e *Engine) planFromSnapshot(ctx context.Context, caller Caller, asked *v1.SessionSpec, from snapshot.Snapshot) (record, error) {
	g, spec := from.Guest, &v1.SessionSpec{}
	proto.Merge(spec, asked)
	spec.Image, spec.Vcpus, spec.ProjectDir = cmp.Or(spec.Image, g.Image), cmp.Or(spec.Vcpus, g.Shape.VCPUs), cmp.Or(spec.ProjectDir, g.ProjectDir)
	spec.MemoryBytes, spec.DiskBytes = cmp.Or(spec.MemoryBytes, g.Shape.MemoryBytes), cmp.Or(spec.DiskBytes, g.Shape.DiskBytes)
	spec.WritableRoot = spec.WritableRoot || g.Shape.WritableRoot
	r, err := e.planSpec(ctx, caller, spec)
	if err != nil {
		return r, err
	}
	spec = r.info.Spec
	for _, fixed := range []struct {
		same bool
		what string
	}{
		{spec.Image == g.Image || spec.Image == g.Shape.ImageDigest, "the image " + g.Image},
		{spec.Vcpus == g.Shape.VCPUs, fmt.Sprintf("%d vCPUs", g.Shape.VCPUs)},
		{spec.MemoryBytes == g.Shape.MemoryBytes, units.Bytes(g.Shape.MemoryBytes) + " of memory"},
		{spec.DiskBytes == g.Shape.DiskBytes, "a disk of " + units.Bytes(g.Shape.DiskBytes)},
		{spec.WritableRoot == g.Shape.WritableRoot, "a read-only root"},
		{path.Clean(spec.ProjectDir) == path.Clean(g.ProjectDir), "the project directory " + cmp.Or(g.ProjectDir, workspaceDir)},
	} {
		if !fixed.same {
			return r, fault.Invalid.New("snapshot %s has %s, and a session that starts from it cannot have another: leave that setting out", from.Info.Id, fixed.what)
		}
	}
	r.User, r.Env, r.Cwd = cmp.Or(spec.User, g.User), overlay(g.Env, spec.Env), g.Cwd
	r.info.ImageDigest, r.info.WorkDir = g.Shape.ImageDigest, g.WorkDir
	r.startFrom(from)
	e.initialize(&r)
	if len(spec.Env) > 0 {
		err = checkEnv(r.Env)
	}
	return r, cmp.Or(err, e.cfg.Journal.CheckRoomForCopies(ctx, caller.Tenant, from.Info.SessionId, 1))
}

func overlay(under, over map[string]string) map[string]string {
	both := map[string]string{}
	maps.Copy(both, under)
	maps.Copy(both, over)
	return both
}

// startFrom keeps the snapshot's generation, which its conversation's tool calls name.
func (r *record) startFrom(saved snapshot.Snapshot) {
	r.takeGuest(saved)
	r.info.SnapshotId, r.info.Generation = saved.Info.Id, saved.Guest.Generation
}

func (e *Engine) reserveForRestores(ctx context.Context, from snapshot.Snapshot, count int) (release func(), err error) {
	return e.space.Reserve(ctx, uint64(count)*e.space.ForCopy(e.snapshots.Dir(from.Info.Id).Disk()))
}

// createFromSnapshot gives a new session its first VM.
func (s locked) createFromSnapshot(from snapshot.Snapshot) error {
	release, err := s.engine.reserveForRestores(s.ctx, from, 1)
	if err != nil {
		return err
	}
	defer release()
	return s.engine.startFromSnapshot([]locked{s}, from, "started from "+from.Info.Id)
}

// startFromSnapshot starts new sessions, which need the snapshot only until the first has its files.
func (e *Engine) startFromSnapshot(children []locked, from snapshot.Snapshot, reason string) error {
	first := children[0]
	m := moment{session: from.Info.SessionId, offset: from.Info.Offset}
	err := e.snapshots.Use(first.ctx, from, func(saved machine.Dir) error {
		if err := e.copyDir(from.Guest.Shape, from.Info.Id, first.id); err != nil {
			return err
		}
		if from.Info.HasMemory {
			m.memory = machine.SnapshotID{Dir: first.id, Name: machine.NewSnapshotName()}
			link := func() error { return first.dir().LinkSnapshot(m.memory.Name, saved.Snapshot(snapshot.MemoryName)) }
			if err := e.steps.Do("link the memory", link); err != nil {
				return err
			}
		}
		return e.cfg.Store.Write(first.ctx, func(tx *store.Tx) (err error) {
			for _, child := range children {
				err = errors.Join(err, tx.CopyNames(from.NamesOwner(), child.id), tx.ReviveProcesses(child.id, from.Guest.Running, from.Guest.Generation))
			}
			return err
		})
	})
	if err != nil {
		return err
	}
	defer first.removeStraySnapshots()
	return e.startCopies(children, m, reason)
}

// startCopies starts new sessions at a moment whose files the first has.
func (e *Engine) startCopies(children []locked, m moment, reason string) error {
	first := children[0]
	// The other disks are made before any child runs.
	err := step.Each(children[1:], func(child locked) error { return e.copyDir(first.record().Shape, first.id, child.id) })
	if err != nil {
		return err
	}
	conversation, err := e.cfg.Store.Timeline(first.ctx, m.session, m.offset)
	if err != nil {
		return err
	}
	return step.Each(children, func(child locked) error {
		if err := e.cfg.Journal.CopySteps(child.ctx, child.tenant, conversation, child.id); err != nil {
			return err
		}
		return child.startCopy(m.memory, reason)
	})
}

// startCopy restores the memory. If that is a saved snapshot's and cannot be used, it boots the disk.
func (s locked) startCopy(memory machine.SnapshotID, reason string) error {
	e, r := s.engine, s.record()
	var loss string
	switch today, _, _ := e.VMM(); {
	case memory.Name == "":
	case r.info.ParentId == "" && today.Name == jailer.Firecracker && r.info.Vmm != today.Name:
		loss = "its stored memory was made with QEMU, which isolates less"
	default:
		v, err := e.machines.Start(s.ctx, machine.Launch{Shape: r.Shape, Dir: s.id, Snapshot: memory})
		if err == nil {
			return s.activate(v, evStart, reason, 0)
		} else if !errors.Is(err, fault.Damaged) || r.info.SnapshotId == "" {
			return err
		}
		loss = machine.WhyUnloadable(err)
	}
	if loss != "" {
		reason += ", but " + loss + ", so its processes are lost"
		err := s.update(func(r *record) error {
			r.Loss, r.info.Generation = reason, r.info.Generation+1
			return nil
		})
		if err != nil {
			return err
		}
	}
	return s.boot(evStart, reason, 0)
}
