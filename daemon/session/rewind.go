package session

import (
	"context"
	"errors"
	"os"
	"time"

	"glovebox/daemon/fault"
	"glovebox/daemon/journal"
	"glovebox/daemon/machine"
	"glovebox/daemon/quota"
	"glovebox/daemon/snapshot"
	"glovebox/daemon/store"
	"glovebox/jailer"
	v1 "glovebox/proto/glovebox/v1"
)

// Rewind gives the session one of its snapshots' memory and files, in a new VM of a
// new generation. One commit decides it: from then on the session is paused at the
// snapshot, whatever fails. That commit has the events that compose makes of these two.
func (s *Session) Rewind(ctx context.Context, to snapshot.Snapshot, compose func(rewound, restored *v1.Event) []*v1.Event) error {
	return s.exclusively(ctx, func(s locked) error {
		if err := s.reconcile(); err != nil {
			return err
		}
		// This keeps the session's room while it has no VM.
		release, err := s.engine.admit(s.ctx, s.Session)
		if err != nil {
			return err
		}
		defer release()
		s.stopUpload()
		if err := s.makeRoomForRewind(); err != nil {
			return err
		}
		if err := s.commitRewind(to, compose); err != nil {
			s.removeStraySnapshots()
			return err
		}
		if err := s.destroyVM(); err != nil {
			return err
		}
		s.removeStraySnapshots()
		return s.wake(preferMemory, 0)
	})
}

func (s locked) commitRewind(to snapshot.Snapshot, compose func(rewound, restored *v1.Event) []*v1.Event) error {
	e, staged, memory := s.engine, machine.NewSnapshotName(), ""
	if to.Info.HasMemory {
		memory = machine.NewSnapshotName()
	}
	if err := s.stage(to, s.dir().Staged(staged), memory); err != nil {
		return err
	}
	generation := s.record().info.Generation + 1
	calls, err := e.cfg.Store.LastCallGeneration(s.ctx, s.id, to.Info.Offset)
	if errors.Is(err, store.ErrNotFound) || err == nil && calls == to.Guest.Generation && memory != "" {
		// What the model's calls started is there again.
		calls = generation
	} else if err != nil {
		return err
	}
	publish, err := s.uploadForRewind(to)
	if err != nil {
		return err
	}
	events := compose(&v1.Event{Kind: &v1.Event_Rewound{Rewound: to.Info}}, journal.Restored(&v1.Checkpoint{Generation: calls}))
	return s.updateWith(func(r *record) error {
		err := r.apply(evRewind, "it was rewound to "+to.Info.Id, time.Now())
		r.takeGuest(to)
		r.Staged, r.Snapshot, r.pausedMemoryBytes = staged, memory, quota.Allocated(e.snapshots.Dir(to.Info.Id).Snapshot(snapshot.MemoryName))
		return err
	}, func(tx *store.Tx) error {
		return errors.Join(tx.ReviveProcesses(s.id, to.Guest.Running, generation), publish(tx))
	}, events...)
}

// stage copies a snapshot's files. It refuses damaged memory, while the session still has its own.
func (s locked) stage(from snapshot.Snapshot, to machine.Dir, memory string) error {
	e := s.engine
	release, err := e.space.Reserve(s.ctx, e.space.ForCopy(e.snapshots.Dir(from.Info.Id).Disk()))
	if err != nil {
		return err
	}
	defer release()
	err = e.snapshots.Use(s.ctx, from, func(saved machine.Dir) error {
		if err := e.steps.Do("copy the disk", func() error { return to.CopyFrom(saved) }); err != nil || memory == "" {
			return err
		}
		err := e.machines.CheckMemory(from.Guest.Shape, machine.SnapshotID{Dir: from.Info.Id, Name: snapshot.MemoryName})
		if errors.Is(err, jailer.ErrForeignSnapshot) {
			err = nil
		} else if errors.Is(err, fault.Damaged) {
			err = fault.Damaged.Wrap(errors.Unwrap(err), "snapshot %s's memory is damaged, so the session was left as it is: "+
				"`glovebox session fork --from` boots the snapshot's disk", from.Info.Id)
		}
		if err != nil {
			return err
		}
		return e.steps.Do("link the memory", func() error { return to.LinkSnapshot(memory, saved.Snapshot(snapshot.MemoryName)) })
	})
	if err != nil {
		return err
	}
	return e.steps.Do("sync the disk", to.Sync)
}

// installStaged gives a rewound session its files, unless it has them already.
func (s locked) installStaged() error {
	r := s.record()
	if r.Staged == "" {
		return nil
	}
	if err := s.engine.machines.Vacate(s.id); err != nil {
		return err
	}
	return s.engine.steps.Do("replace the disk", func() error { return s.dir().Install(s.dir().Staged(r.Staged), r.Snapshot) })
}

// makeRoomForRewind spares a session whose files are on no host their download.
func (s locked) makeRoomForRewind() error {
	if !s.isEvicted() {
		return nil
	}
	return errors.Join(os.MkdirAll(s.dir().Path(), 0o700), s.engine.machines.HoldImage(s.id, s.record().Shape.ImageDigest))
}
