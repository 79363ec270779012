package session

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/daemon/store"
	"glovebox/jailer"
)

// undoTimeout bounds the wait for a killed VMM to go.
const undoTimeout = time.Minute

// Kill ends the session and removes its VM and disk. It interrupts whatever
// the session is doing, and can be repeated.
func (s *Session) Kill(_ context.Context, reason string) error {
	s.end(endedError(s.id, reason))
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	s.engine.mu.Lock()
	ours := s.engine.sessions[s.id] == s
	s.engine.mu.Unlock()
	if r := s.record(); !ours {
		if r.info.State == ended {
			return nil
		}
		return r.unusable()
	}
	return explain(s.destroy(reason))
}

// destroy is Kill for the holder of the turn.
func (s *Session) destroy(reason string) error {
	s.end(endedError(s.id, reason))
	m := s.detach()
	if s.unattached != nil {
		m, s.unattached = &machine{vmRecord: *s.unattached}, nil
	}
	markEnded := func() error {
		if s.record().info.State == ended {
			return nil
		}
		return s.update(func(r *record) {
			r.info.State, r.info.Reason, r.info.EndTime = ended, reason, timestamppb.Now()
			r.Env = nil
		})
	}
	// On a full disk the first try fails, and removing the session makes room.
	marked := markEnded()
	var err error
	if m != nil {
		err = s.engine.undoMachine(m)
	}
	if marked != nil {
		if marked = errors.Join(os.RemoveAll(s.engine.folder(s.id)), markEnded()); marked != nil {
			return errors.Join(marked, err)
		}
	}
	s.engine.forget(s)
	if err != nil {
		return err
	}
	return s.engine.undoSession(s.record())
}

// detach takes the VM from the session and drops its handles.
func (s *Session) detach() (m *machine) {
	s.modify(func() {
		m, s.vm, s.frozen = s.vm, nil, false
		s.armLocked()
	})
	if m != nil {
		m.drop()
	}
	s.network.Summarize()
	return m
}

// leave lets go of a session that keeps running without this engine.
func (s *Session) leave() {
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	s.end(errClosing)
	if m := s.detach(); m != nil && m.releaseUID != nil {
		m.releaseUID()
	}
}

// discard removes a VM that no session has. The sweep retries a failure.
func (e *Engine) discard(m *machine) {
	m.drop()
	if err := e.undoMachine(m); err != nil {
		e.cfg.Logger.Error("a VM was not removed", "vm", m.Spec.ID, "error", err)
	}
}

func (e *Engine) undoMachine(m *machine) error {
	if m.releaseUID != nil {
		defer m.releaseUID()
	}
	err := e.undoVM(m.vmRecord)
	if err != nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.undone = append(e.undone, m.vmRecord)
	}
	return err
}

// undoVM is the one way that a VM goes: after a failed start, at a normal end,
// and in recovery. It can be repeated.
func (e *Engine) undoVM(r vmRecord) error {
	ctx, cancel := context.WithTimeout(context.Background(), undoTimeout)
	defer cancel()
	return e.steps(
		step{"destroy the VM", func() error { return jailer.Destroy(ctx, e.host, r.Spec) }},
		step{"remove an unclaimed disk", func() error {
			claimed, err := e.column(ctx, "SELECT id FROM sessions WHERE id = ? AND owner != ''", r.Folder)
			if err != nil || len(claimed) > 0 {
				return err
			}
			return e.removeFolder(r.Folder, r.ImageDigest)
		}},
		step{"forget the VM", func() error {
			_, err := e.cfg.Store.Exec(ctx, "DELETE FROM vms WHERE id = ?", r.Spec.ID)
			return err
		}},
	)
}

// undoSession removes what an ended session holds besides its VM.
func (e *Engine) undoSession(r record) error {
	return e.steps(
		step{"remove the disk", func() error { return e.removeFolder(r.info.Id, r.Shape.ImageDigest) }},
		step{"disown the session", func() error {
			return e.cfg.Store.Write(context.Background(), func(tx *store.Tx) error {
				return execAll(tx, []string{
					"DELETE FROM names WHERE session = ?",
					"DELETE FROM processes WHERE session = ?",
					"UPDATE sessions SET owner = '' WHERE id = ?",
				}, r.info.Id)
			})
		}},
	)
}

func (e *Engine) removeFolder(id, imageDigest string) error {
	return errors.Join(os.RemoveAll(e.folder(id)), e.cfg.Images.Release(imageDigest, id))
}

// retryUndo finishes this engine's own removals that failed.
func (e *Engine) retryUndo(ctx context.Context) error {
	e.mu.Lock()
	undone := e.undone
	e.undone = nil
	e.mu.Unlock()
	err := forAll(undone, func(r vmRecord) error { return e.undoMachine(&machine{vmRecord: r}) })
	err = errors.Join(err, e.each(func(s *Session) error {
		if s.ctx.Err() == nil || e.ctx.Err() != nil {
			return nil
		}
		return s.Kill(ctx, "it was killed")
	}))
	records, readErr := e.records(ctx, "owner = ? AND owner != '' AND state = ?", e.owner.name, ended)
	return errors.Join(err, readErr, forAll(records, e.undoSession))
}

func (e *Engine) vmRecords(ctx context.Context, where string, args ...any) ([]vmRecord, error) {
	bodies, err := e.column(ctx, "SELECT record FROM vms WHERE "+where+" ORDER BY rowid", args...)
	records := make([]vmRecord, len(bodies))
	for i, body := range bodies {
		err = errors.Join(err, json.Unmarshal([]byte(body), &records[i]))
	}
	return records, err
}
