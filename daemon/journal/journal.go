// Package journal keeps one ordered log of events for each session.
package journal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

// groupDelay is how long a posted event may wait for others to share its commit.
const groupDelay = 100 * time.Millisecond

// Journal writes and reads the logs. Events are stored in the order in which
// they were handed over, whether or not their caller waits.
type Journal struct {
	store *store.Store
	log   hclog.Logger

	// flushing is held across a commit, which keeps groups in order.
	flushing sync.Mutex

	mu        sync.Mutex // guards the fields below
	queue     []*entry
	timer     *time.Timer
	followers map[string]map[chan struct{}]struct{}
}

type entry struct {
	session string
	events  []*v1.Event
	change  func(*store.Tx) error
	// complete, if set, runs just before the events are encoded. Those of earlier
	// groups have their offsets by then.
	complete func()
	// settled runs once, after the commit or its failure.
	settled func(error)
	err     error
}

// New returns the journal kept in s.
func New(s *store.Store, log hclog.Logger) *Journal {
	return &Journal{store: s, log: log, followers: map[string]map[chan struct{}]struct{}{}}
}

// Append returns once the events are on disk, with their offsets and times set.
func (j *Journal) Append(ctx context.Context, session string, events ...*v1.Event) error {
	return j.Commit(ctx, session, nil, events...)
}

// Commit is Append together with a change to other tables: both happen or
// neither does. The change runs first.
func (j *Journal) Commit(ctx context.Context, session string, change func(*store.Tx) error, events ...*v1.Event) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	e := &entry{session: session, events: events, change: change, settled: func(error) {}}
	j.enqueue(e)
	j.Flush()
	return e.err
}

// Post is Commit without the wait. A crash in the next moment loses the events.
// No reader has seen them by then.
func (j *Journal) Post(session string, change func(*store.Tx) error, events ...*v1.Event) {
	j.enqueue(&entry{session: session, events: events, change: change, settled: func(err error) {
		if err != nil && !errors.Is(err, ErrSkip) {
			j.log.Error("journal events were not stored", "session", session, "error", err)
		}
	}})
}

// ErrSkip, returned by a change, drops its events.
var ErrSkip = errors.New("already journaled")

func (j *Journal) enqueue(e *entry) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, event := range e.events {
		if event.Time == nil {
			event.Time = timestamppb.Now()
		}
	}
	j.queue = append(j.queue, e)
	if j.timer == nil {
		j.timer = time.AfterFunc(groupDelay, j.Flush)
	}
}

// withdraw takes e out of the queue, unless its commit has begun.
func (j *Journal) withdraw(e *entry) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	for i, queued := range slices.Backward(j.queue) {
		if queued == e {
			j.queue = slices.Delete(j.queue, i, i+1)
			return true
		}
	}
	return false
}

// Flush returns once everything handed over so far is settled. Call it before
// closing the store.
func (j *Journal) Flush() {
	j.flushing.Lock()
	defer j.flushing.Unlock()
	j.mu.Lock()
	group := j.queue
	j.queue = nil
	if j.timer != nil {
		j.timer.Stop()
		j.timer = nil
	}
	j.mu.Unlock()
	if len(group) == 0 {
		return
	}
	err := j.store.Write(context.Background(), func(tx *store.Tx) error { return write(tx, group) })
	for _, e := range group {
		if err != nil {
			e.err = fmt.Errorf("write the journal: %w", err)
		}
		e.settled(e.err)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, e := range group {
		for wake := range j.followers[e.session] {
			select {
			case wake <- struct{}{}:
			default:
			}
		}
	}
}

func write(tx *store.Tx, group []*entry) error {
	insert, err := tx.Prepare("INSERT INTO events (session, position, kind, body) VALUES (?, ?, ?, ?)")
	if err != nil {
		return err
	}
	defer insert.Close()
	next := map[string]uint64{}
	for _, e := range group {
		if e.complete != nil {
			e.complete()
		}
		var bodies [][]byte
		if bodies, e.err = encode(e.events); e.err == nil && e.change != nil {
			if err := applyChange(tx, e); err != nil {
				return err
			}
		}
		if e.err != nil || len(e.events) == 0 {
			continue
		}
		position, known := next[e.session]
		if !known {
			row := tx.QueryRow("SELECT coalesce(max(position) + 1, 0) FROM events WHERE session = ?", e.session)
			if err := row.Scan(&position); err != nil {
				return err
			}
		}
		for i, event := range e.events {
			if _, err := insert.Exec(e.session, position, kindOf(event), bodies[i]); err != nil {
				return err
			}
			event.Offset = position
			position++
		}
		next[e.session] = position
	}
	return nil
}

// applyChange keeps one entry's failure from failing the rest of its group.
func applyChange(tx *store.Tx, e *entry) error {
	if _, err := tx.Exec("SAVEPOINT entry"); err != nil {
		return err
	}
	finish := "RELEASE entry"
	if e.err = e.change(tx); e.err != nil {
		finish = "ROLLBACK TO entry; RELEASE entry"
	}
	if _, err := tx.Exec(finish); err != nil {
		return errors.Join(e.err, err)
	}
	return nil
}

func encode(events []*v1.Event) (bodies [][]byte, err error) {
	bodies = make([][]byte, len(events))
	for i, event := range events {
		event.Offset = 0
		if bodies[i], err = proto.Marshal(event); err != nil {
			return nil, fmt.Errorf("encode a journal event: %w", err)
		}
	}
	return bodies, nil
}

var kinds = (*v1.Event)(nil).ProtoReflect().Descriptor().Oneofs().ByName("kind")

func kindOf(e *v1.Event) int {
	if field := e.ProtoReflect().WhichOneof(kinds); field != nil {
		return int(field.Number())
	}
	return 0
}

// Delete removes a session's log, as part of tx.
func Delete(tx *store.Tx, session string) error {
	_, err := tx.Exec("DELETE FROM events WHERE session = ?", session)
	return err
}
