// Package journal keeps one ordered log of events for each session.
package journal

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/daemon/fault"
	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

// Journal writes and reads the logs. A session's events are stored in the order
// in which they were handed over, whether or not their caller waits.
type Journal struct {
	store *store.Store
	log   hclog.Logger
	// delay is how long a posted event may wait for others to share its commit.
	delay time.Duration
	// reading keeps some of the store's readers free for its small queries.
	reading *semaphore.Weighted

	mu        sync.Mutex // guards the fields below, and those of each queue
	queues    map[string]*queue
	followers map[string]map[chan struct{}]struct{}
	listeners map[string][]*Listener
}

// queue is a session's unwritten entries. It exists while there are any, or a flush uses it.
type queue struct {
	// flushing is held across a commit, which keeps groups in order. It is taken before Journal.mu.
	flushing sync.Mutex
	entries  []*entry
	timer    *time.Timer
	flushes  int
}

type entry struct {
	session string
	events  []*v1.Event
	change  func(*store.Tx) error
	// complete, if set, runs just before the events are encoded. Those of earlier
	// groups have their offsets by then.
	complete func()
	// checkpoint, if set, runs in the transaction after the group's events have their
	// offsets, unless a later entry of the group has one too. Its error fails the group.
	checkpoint func(*store.Tx) error
	// settled runs once, after the commit or its failure.
	settled func(error)
	err     error
}

// New returns the journal kept in s.
func New(s *store.Store, log hclog.Logger) *Journal {
	return &Journal{
		store: s, log: log, delay: 100 * time.Millisecond, reading: semaphore.NewWeighted(2),
		queues: map[string]*queue{}, followers: map[string]map[chan struct{}]struct{}{}, listeners: map[string][]*Listener{},
	}
}

// Append returns once the events are on disk, with their offsets and times set.
// It never refuses them for their tenant's quota: see CheckRoom.
func (j *Journal) Append(ctx context.Context, session string, events ...*v1.Event) error {
	return j.Commit(ctx, session, nil, events...)
}

// Commit is Append together with a change to other tables: both happen or
// neither does. The change runs first, and may add to the events' fields.
func (j *Journal) Commit(ctx context.Context, session string, change func(*store.Tx) error, events ...*v1.Event) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	e := &entry{session: session, events: events, change: change, settled: func(error) {}}
	j.enqueue(e)
	j.flush(session)
	return e.err
}

// Post is Commit without the wait. A crash in the next moment loses the events.
// No reader has seen them by then.
func (j *Journal) Post(session string, change func(*store.Tx) error, events ...*v1.Event) {
	j.enqueue(&entry{session: session, events: events, change: change, settled: func(err error) {
		if err != nil && !errors.Is(err, ErrSkip) && !errors.Is(err, fault.Moved) {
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
	q := j.queues[e.session]
	if q == nil {
		q = &queue{}
		j.queues[e.session] = q
	}
	q.entries = append(q.entries, e)
	if q.timer == nil {
		q.timer = time.AfterFunc(j.delay, func() { j.flush(e.session) })
	}
}

// withdraw takes e out of its queue, unless its commit has begun.
func (j *Journal) withdraw(e *entry) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if q := j.queues[e.session]; q != nil {
		for i, queued := range slices.Backward(q.entries) {
			if queued == e {
				q.entries = slices.Delete(q.entries, i, i+1)
				return true
			}
		}
	}
	return false
}

// Flush returns once everything handed over so far is settled. Call it before
// closing the store.
func (j *Journal) Flush() {
	j.mu.Lock()
	sessions := slices.Collect(maps.Keys(j.queues))
	j.mu.Unlock()
	var flushes sync.WaitGroup
	for _, session := range sessions {
		flushes.Go(func() { j.flush(session) })
	}
	flushes.Wait()
}

// flush is Flush for one session. The store groups the commits of different ones.
func (j *Journal) flush(session string) {
	j.mu.Lock()
	q := j.queues[session]
	if q == nil {
		j.mu.Unlock()
		return
	}
	q.flushes++
	j.mu.Unlock()

	q.flushing.Lock()
	defer q.flushing.Unlock()
	j.mu.Lock()
	group := q.entries
	if q.timer != nil {
		q.timer.Stop()
	}
	q.entries, q.timer = nil, nil
	j.mu.Unlock()

	if len(group) > 0 {
		j.commit(session, group)
		j.wakeFollowers(session)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if q.flushes--; q.flushes == 0 && q.timer == nil {
		delete(j.queues, session)
	}
}

func (j *Journal) commit(session string, group []*entry) {
	bytes := 0
	for _, e := range group {
		if e.complete != nil {
			e.complete()
		}
		for _, event := range e.events {
			bytes += proto.Size(event)
		}
	}
	tenant, err := j.store.JournalTenant(context.Background(), session)
	if err == nil {
		err = j.store.WriteFor(context.Background(), tenant, bytes, func(tx *store.Tx) error { return write(tx, session, group) })
	}
	for _, e := range group {
		if err != nil {
			e.err = fmt.Errorf("write the journal: %w", err)
		}
		e.settled(e.err)
	}
}

// write keeps one entry's failure from failing the rest of its group.
func write(tx *store.Tx, session string, group []*entry) (err error) {
	if err := tx.Own(session); err != nil {
		return err
	}
	var all []store.EncodedEvent
	var checkpoint func(*store.Tx) error
	for _, e := range group {
		var encoded []store.EncodedEvent
		if e.change == nil {
			encoded, e.err = store.EncodeEvents(e.events)
		} else if e.err, err = tx.Try(func(tx *store.Tx) (err error) {
			if err = e.change(tx); err == nil {
				encoded, err = store.EncodeEvents(e.events)
			}
			return err
		}); err != nil {
			return err
		}
		if e.err == nil {
			all = append(all, encoded...)
		}
		if e.checkpoint != nil {
			checkpoint = e.checkpoint
		}
	}
	if err := tx.AppendEvents(session, all); err != nil || checkpoint == nil {
		return err
	}
	return checkpoint(tx)
}
