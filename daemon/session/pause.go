package session

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"glovebox/jailer"
	guestv1 "glovebox/proto/glovebox/guest/v1"
)

const (
	// leaseGrace is how long a snapshot waits for calls in flight.
	leaseGrace     = 2 * time.Second
	syncTimeout    = 30 * time.Second
	snapshotPrefix = "snapshot-"
)

// Why a session is paused or has ended. A paused session's reason decides
// whether its agent's run may wake it, so these belong to the store's format.
const (
	reasonAsked   = "it was told to pause"
	reasonDrained = "the host was drained"
	reasonExpired = "its lifetime ran out"
	reasonIdle    = "it was idle"
)

// Pause stores the session's memory and ends its VM. A failure leaves it running.
func (s *Session) Pause(ctx context.Context) error {
	return s.change(ctx, func() error { return s.suspend(reasonAsked) })
}

// suspend is Pause for the holder of the turn.
func (s *Session) suspend(reason string) error {
	if err := s.syncVM(); err != nil {
		return err
	}
	e, m := s.engine, s.machine()
	if info := s.record().info; info.State == paused && info.Reason == reason {
		return nil
	} else if info.State == paused {
		return s.update(func(r *record) { r.info.Reason = reason })
	}
	name := ""
	if m != nil {
		release, err := e.space.reserve(s.ctx, e.space.forSnapshot(m, e.folder(s.id)))
		if err != nil {
			return err
		}
		defer release()
		if name, err = s.freeze(m, true); err != nil {
			return err
		}
	}
	err := e.steps(step{"sync the disk", func() error {
		archives, _, err := e.baselineArchives(s.id)
		for _, path := range append(archives, e.disk(s.id), e.folder(s.id), filepath.Dir(e.folder(s.id))) {
			err = errors.Join(err, syncPath(path))
		}
		return err
	}})
	if err == nil {
		err = s.update(func(r *record) {
			r.info.State, r.info.Reason, r.Snapshot = paused, reason, name
			if r.LifeLeft = time.Until(r.info.ExpireTime.AsTime()); r.LifeLeft <= 0 {
				r.LifeLeft = r.info.Spec.Lifetime.AsDuration()
			}
			r.info.ExpireTime = nil
		})
	}
	if m == nil {
		return err
	}
	if err != nil {
		defer s.removeStraySnapshots()
		return errors.Join(err, s.thaw(m))
	}
	s.detach()
	e.reserve(s, false)
	return e.undoMachine(m)
}

// freeze stops the VM and stores its memory under the name that it returns.
// The caller has reserved the space. After a failure the VM runs on.
func (s *Session) freeze(m *machine, durable bool) (name string, err error) {
	e := s.engine
	s.modify(func() { s.frozen = true })
	grace, cancel := context.WithTimeout(s.ctx, leaseGrace)
	defer cancel()
	_ = s.await(grace, func() bool { return s.leases == 0 }) // calls that outlast the grace are cut
	if durable {
		// The disk then stands alone, should the memory ever fail to load.
		s.syncGuest()
	}
	name = snapshotPrefix + newID()
	if err := e.snapshot(s.ctx, m, filepath.Join(e.folder(s.id), name), durable); err != nil {
		s.removeStraySnapshots()
		return "", errors.Join(err, s.thaw(m))
	}
	return name, nil
}

// syncGuest puts the guest's writes on its disk. A guest that will not do that
// loses only its own.
func (s *Session) syncGuest() {
	m := s.machine()
	if m == nil || s.isStalled(m) {
		return
	}
	ctx, cancel := context.WithTimeout(s.ctx, syncTimeout)
	defer cancel()
	if _, err := m.client.Control.Sync(ctx, &guestv1.SyncRequest{}); err != nil {
		s.engine.cfg.Logger.Warn("a guest did not sync its disk", "session", s.id, "error", err)
	}
}

// snapshot leaves the VM stopped. Only a durable one outlasts a crash of the host.
func (e *Engine) snapshot(ctx context.Context, m *machine, dir string, durable bool) error {
	m.client.Reset()
	return e.steps(
		step{"stop the VM", func() error { return m.stop(ctx, forSnapshot) }},
		step{"store the memory", func() error {
			if durable {
				return m.vm.Snapshot(ctx, dir)
			}
			return jailer.Checkpoint(ctx, m.vm, dir)
		}},
	)
}

// thaw lets a frozen VM run again.
func (s *Session) thaw(m *machine) error {
	err := m.run(s.ctx, forSnapshot)
	// A call that raced the freeze may have dialled the stopped VM.
	m.client.Reset()
	m.stale.Store(true)
	s.modify(func() { s.frozen = false })
	return err
}

// removeStraySnapshots removes those that the record does not name. A VM that
// was restored from one keeps its own hold on the memory.
func (s *Session) removeStraySnapshots() {
	folder := s.engine.folder(s.id)
	entries, _ := os.ReadDir(folder) // a missing folder has none
	for _, entry := range entries {
		if name := entry.Name(); strings.HasPrefix(name, snapshotPrefix) && name != s.record().Snapshot {
			if err := os.RemoveAll(filepath.Join(folder, name)); err != nil {
				s.engine.cfg.Logger.Warn("a snapshot was not removed", "session", s.id, "error", err)
			}
		}
	}
}

// removeUsedSnapshot does not wait while the file system frees the blocks, which
// can take longer than the restore. That happens when the last handle closes.
func (s *Session) removeUsedSnapshot(name string) {
	dir := filepath.Join(s.engine.folder(s.id), name)
	entries, _ := os.ReadDir(dir) // a missing folder has none
	for _, entry := range entries {
		if file, err := os.Open(filepath.Join(dir, entry.Name())); err == nil {
			defer func() { go file.Close() }()
		}
	}
	s.removeStraySnapshots()
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
