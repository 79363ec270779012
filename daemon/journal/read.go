package journal

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/reflect/protoreflect"

	"glovebox/daemon/fault"
	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	// pageBytes ends a page early, so that a reply fits a default gRPC client.
	pageBytes = 1 << 20
	// smallPage is what a reader may hold without any budget, and a follower's page.
	smallPage = 32 << 10
	// otherEngineDelay is how late a follower sees what another process wrote.
	otherEngineDelay = time.Second
)

// Query selects events of one log.
type Query struct {
	Session string
	Offset  uint64
	// Kinds, unless empty, are names of the fields in Event.kind.
	Kinds []string
	// Limit is the most events in a page.
	Limit int
	// Last, unless zero, makes List start no earlier than that many events from the end.
	Last int
	// Budget, if set, bounds the bytes of the large pages that its readers hold
	// together. A reader that finds it spent gets a small page, or waits.
	Budget *semaphore.Weighted
	// Live, if set, makes Follow give an empty page whenever that has output.
	Live *Listener
}

// Page is events in order. An empty one is the end of the log.
type Page struct {
	Events []*v1.Event
	// Next is the offset to go on from.
	Next uint64
	// Release is set if the page holds a part of a budget, and must be called once.
	Release func()
}

// Read returns up to limit events from offset, and fewer when they are large.
// An empty result is the end of the log.
func (j *Journal) Read(ctx context.Context, session string, offset uint64, limit int) ([]*v1.Event, error) {
	page, err := j.List(ctx, Query{Session: session, Offset: offset, Limit: limit})
	return page.Events, err
}

// List returns a page, which may have events that were only posted.
func (j *Journal) List(ctx context.Context, q Query) (Page, error) {
	stored, err := q.stored(pageBytes)
	if err != nil {
		return Page{}, err
	}
	end, err := j.End(ctx, q.Session)
	if err != nil {
		return Page{}, err
	}
	if q.Last > 0 {
		tail := stored
		tail.Limit = q.Last
		if stored.Offset, err = j.store.OffsetOfLast(ctx, tail); err != nil {
			return Page{}, err
		}
	}
	return j.page(ctx, stored, end, q.Budget)
}

// Follow calls fn with each page that has events, and returns nil once the
// session has ended and its log is read. A page that has a Release has one event.
func (j *Journal) Follow(ctx context.Context, q Query, fn func(Page) error) error {
	stored, err := q.stored(smallPage)
	if err != nil {
		return err
	}
	wake, stop := j.subscribe(q.Session)
	defer stop()
	tick := time.NewTicker(otherEngineDelay)
	defer tick.Stop()
	for seen := uint64(0); ; {
		end, err := j.store.NextOffset(ctx, q.Session)
		if err != nil {
			return err
		}
		if end != seen {
			// Asked before the pages are read, so that an empty page then is the end.
			ended, err := j.ended(ctx, q.Session)
			if err == nil {
				stored.Offset, err = j.eachPage(ctx, stored, end, q.Budget, fn)
			}
			if err != nil || ended {
				return err
			}
			seen = end
		}
		for idle := true; idle; {
			select {
			case <-q.Live.ready():
				if err := fn(Page{Next: stored.Offset}); err != nil {
					return err
				}
			case <-wake:
				idle = false
			case <-tick.C:
				idle = false
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}

var kindFields = (*v1.Event)(nil).ProtoReflect().Descriptor().Oneofs().ByName("kind").Fields()

func (q Query) stored(bytes int) (store.EventQuery, error) {
	stored := store.EventQuery{Session: q.Session, Offset: q.Offset, Limit: q.Limit, Bytes: bytes}
	for _, name := range q.Kinds {
		field := kindFields.ByName(protoreflect.Name(name))
		if field == nil {
			return stored, fault.Invalid.New("there is no kind of event %.64q: name a field of Event.kind, such as agent or network", name)
		}
		if kind := int(field.Number()); !slices.Contains(stored.Kinds, kind) {
			stored.Kinds = append(stored.Kinds, kind)
		}
	}
	return stored, nil
}

func (j *Journal) eachPage(ctx context.Context, q store.EventQuery, end uint64, budget *semaphore.Weighted, fn func(Page) error) (next uint64, err error) {
	for {
		page, err := j.page(ctx, q, end, budget)
		if q.Offset = page.Next; err != nil || len(page.Events) == 0 {
			return q.Offset, err
		}
		if err := fn(page); err != nil {
			return 0, err
		}
	}
}

// page takes an offset that the log has reached, to which an empty page skips. The
// events are measured before they are read, so a reader that must wait has loaded none.
func (j *Journal) page(ctx context.Context, q store.EventQuery, end uint64, budget *semaphore.Weighted) (Page, error) {
	page := Page{Next: max(q.Offset, end)}
	count, bytes, err := j.store.MeasureEvents(ctx, q)
	if q.Limit = count; err != nil || count == 0 {
		return page, err
	}
	if budget != nil && bytes > smallPage {
		if !budget.TryAcquire(int64(bytes)) {
			if q.Bytes = smallPage; count > 1 {
				return j.page(ctx, q, end, budget)
			}
			if err := budget.Acquire(ctx, int64(bytes)); err != nil {
				return page, err
			}
		}
		page.Release = func() { budget.Release(int64(bytes)) }
	}
	if page.Events, err = j.events(ctx, q); len(page.Events) > 0 {
		page.Next = page.Events[len(page.Events)-1].Offset + 1
	} else if page.Release != nil {
		page.Release()
		page.Release = nil
	}
	return page, err
}

func (j *Journal) events(ctx context.Context, q store.EventQuery) ([]*v1.Event, error) {
	if err := j.reading.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer j.reading.Release(1)
	return j.store.Events(ctx, q)
}

func (j *Journal) ended(ctx context.Context, session string) (bool, error) {
	last, err := j.store.LastEvent(ctx, session, store.KindOf(&v1.Event{Kind: &v1.Event_StateChanged{}}))
	if errors.Is(err, store.ErrNotFound) {
		return false, nil
	}
	return last.GetStateChanged().GetState() == v1.SessionState_SESSION_STATE_ENDED, err
}

func (j *Journal) wakeFollowers(session string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for wake := range j.followers[session] {
		select {
		case wake <- struct{}{}:
		default:
		}
	}
}

func (j *Journal) subscribe(session string) (wake chan struct{}, stop func()) {
	wake = make(chan struct{}, 1)
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.followers[session] == nil {
		j.followers[session] = map[chan struct{}]struct{}{}
	}
	j.followers[session][wake] = struct{}{}
	return wake, func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		if delete(j.followers[session], wake); len(j.followers[session]) == 0 {
			delete(j.followers, session)
		}
	}
}
