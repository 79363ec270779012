package session

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"glovebox/daemon/machine"
	"glovebox/daemon/snapshot"
	"glovebox/daemon/step"
	"glovebox/daemon/store"
	"glovebox/internal/text"
	v1 "glovebox/proto/glovebox/v1"
)

// maxUndoneCalls is how many of the latest a model is reminded of.
const maxUndoneCalls = 50

func (e *Engine) takeUpArrivals(ctx context.Context) error {
	ids, err := e.cfg.Store.Arriving(ctx, e.cfg.Fleet.Host)
	return errors.Join(err, step.Each(ids, func(id string) error { return e.takeUp(ctx, id) }))
}

// takeUp makes a session this engine's, if it has moved here and is not yet.
func (e *Engine) takeUp(ctx context.Context, id string) error {
	unlock, err := e.requests.Lock(ctx, "arrive "+id)
	if err != nil {
		return err
	}
	defer unlock()
	row, err := e.cfg.Store.Session(ctx, id)
	if err != nil || !row.Arriving || row.Owner != e.cfg.Fleet.Host {
		return err
	}
	if leaving := e.live(id); leaving != nil {
		leaving.lock().unlock()
	}
	r, err := decodeRecord(row)
	if err != nil {
		return err
	}
	s := e.newSession(r)
	s.arriving.Store(true)
	defer s.arriving.Store(false)
	done := make(chan error, 1)
	// Close must wait for it, and the caller's context must not cut it short.
	started := e.background(func() {
		l := s.lock()
		defer l.unlock()
		done <- l.adopt(e.ctx)
	})
	if !started {
		return errClosing
	}
	if err = <-done; e.live(id) == s {
		e.arrived(s)
	}
	return err
}

// arrive stores that the session is here, and paused or ended. Nothing that this host had of it counts.
func (s locked) arrive() error {
	e, r := s.engine, s.record()
	if err := errors.Join(e.machines.Vacate(s.id), e.evict(s.id)); err != nil {
		return err
	}
	if r.State == ended || r.info.State == apiPaused {
		return s.update(func(r *record) error {
			if r.Staged = ""; r.State == resuming {
				return r.apply(pauseEvents[r.ResumingFrom], "", time.Now())
			}
			return nil
		})
	}
	if next := e.nextTimeout(r, time.Now()); next.event == evEnd && next.isDue() {
		return s.transition(evEnd, next.reason, nil)
	}
	u, err := e.cfg.Store.Upload(e.ctx, s.id)
	if errors.Is(err, store.ErrNotFound) {
		return s.transition(evEnd, "its host was lost before it had been uploaded", nil)
	} else if err != nil {
		return err
	}
	return s.goBackTo(u)
}

// goBackTo begins a new generation at an upload. The conversation and the journal stay whole.
func (s locked) goBackTo(u store.Upload) error {
	var at uploadDetail
	if err := json.Unmarshal(u.Detail, &at); err != nil || at.Version != uploadVersion {
		return fmt.Errorf("session %s's upload has format %d, and this Glovebox reads format %d", s.id, at.Version, uploadVersion)
	}
	when := at.Time.UTC().Format(time.RFC3339)
	told, err := s.tellModel(at, when)
	if err != nil {
		return err
	}
	generation := s.record().info.Generation + 1
	return s.updateWith(func(r *record) error {
		err := r.apply(evRecover, "its host was lost, so it went back to its upload of "+when, time.Now())
		r.takeGuest(snapshot.Snapshot{Snapshot: store.Snapshot{Info: &v1.Snapshot{Vmm: at.Vmm}}, Guest: at.Guest})
		if at.HasMemory {
			r.Snapshot = machine.NewSnapshotName()
		}
		return err
	}, func(tx *store.Tx) error { return tx.ReviveProcesses(s.id, at.Guest.Running, generation) }, told...)
}

// tellModel returns the step that names the calls which had not ended at an upload, if the session has a conversation.
func (s locked) tellModel(at uploadDetail, when string) ([]*v1.Event, error) {
	e := s.engine
	timeline, err := e.cfg.Store.Timeline(e.ctx, s.id, store.Now)
	if err != nil {
		return nil, err
	}
	var calls []string
	err = e.cfg.Store.Conversation(e.ctx, timeline, func(event *v1.Event) {
		step := event.GetAgent()
		if call := step.GetToolStarted(); call != nil {
			// Only a call in the guest has a generation.
			if calls = append(calls, ""); step.GetCheckpoint().GetGeneration() != 0 {
				calls[len(calls)-1] = fmt.Sprintf("\n- %s %s", call.Tool, text.Excerpt(call.Input, 300))
			}
		} else if step.GetToolResult() != nil && event.Offset < at.Offset {
			calls = nil
		}
	})
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	calls = slices.DeleteFunc(calls, func(line string) bool { return line == "" })
	told := "[The VM's host was lost, and the VM is back as it was at " + when + ". "
	switch earlier := len(calls) - maxUndoneCalls; {
	case len(calls) == 0:
		told += "None of your calls is undone, but work in the background since then is."
	case earlier > 0:
		calls = append([]string{fmt.Sprintf("\n- %d earlier calls", earlier)}, calls[earlier:]...)
		fallthrough
	default:
		told += "What these calls did in it since then is undone, and what they sent over the network is not:" + strings.Join(calls, "")
	}
	return []*v1.Event{{Kind: &v1.Event_Agent{Agent: &v1.AgentEvent{Step: &v1.AgentEvent_Undone{Undone: told + "]"}}}}}, err
}
