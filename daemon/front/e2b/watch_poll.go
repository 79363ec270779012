package e2b

import (
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	v1 "glovebox/proto/glovebox/v1"
)

const (
	// maxPending bounds the bytes that one watch holds between two polls. A
	// change counts as its text and changeCost.
	maxPending = 2 << 20
	changeCost = 64
	// maxPolled is a sandbox's polled watches at once.
	maxPolled = 32
	// abandonAfter is how long a watch lasts without a poll.
	abandonAfter = time.Hour
	// A poll waits for changes that are on their way: until there has been none
	// for settleStep, at most settleSteps times.
	settleStep  = 25 * time.Millisecond
	settleSteps = 8
)

// watchTable holds the watches that a client polls, by sandbox and then by id.
type watchTable struct {
	mu        sync.Mutex
	bySandbox map[string]map[string]*polled
}

type polled struct {
	stop    func()
	abandon *time.Timer
	// progress grows when a change arrives and again when it is pending, so it is
	// odd in between.
	progress atomic.Uint64

	mu      sync.Mutex // guards the fields below
	pending []*change
	size    int
	err     error
}

type watcher struct {
	ID string `json:"watcherId"`
}

func (t *watchTable) create(c call, request context.Context, req *watchRequest) (*watcher, error) {
	release, err := c.Reserve()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(request))
	id, p := rand.Text(), &polled{}
	p.stop = func() {
		cancel()
		t.forget(c.Id, id)
	}
	p.abandon = time.AfterFunc(abandonAfter, p.stop)
	var next func() (*change, error)
	if err = t.add(c.Id, id, p); err == nil {
		defer context.AfterFunc(request, cancel)()
		next, err = c.watch(ctx, req)
	}
	if err != nil {
		p.stop()
		p.abandon.Stop()
		release()
		return nil, err
	}
	go func() {
		defer release()
		defer cancel()
		p.gather(next, func(seen *change) { c.addEntry(ctx, req, seen) })
		// No poll can reach the watch of a sandbox that has ended.
		if c.ended(ctx) {
			p.stop()
			p.abandon.Stop()
		}
	}()
	return &watcher{id}, nil
}

func (t *watchTable) add(session, id string, p *polled) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.bySandbox[session]) >= maxPolled {
		return status.Errorf(codes.ResourceExhausted, "a sandbox has at most %d polled watches: stop one", maxPolled)
	}
	if t.bySandbox == nil {
		t.bySandbox = map[string]map[string]*polled{}
	}
	if t.bySandbox[session] == nil {
		t.bySandbox[session] = map[string]*polled{}
	}
	t.bySandbox[session][id] = p
	return nil
}

func (t *watchTable) forget(session, id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if delete(t.bySandbox[session], id); len(t.bySandbox[session]) == 0 {
		delete(t.bySandbox, session)
	}
}

func (t *watchTable) find(session, id string) (*polled, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := t.bySandbox[session][id]; p != nil {
		return p, nil
	}
	return nil, status.Errorf(codes.NotFound, "there is no watch %.64q: one ends when it is stopped, after %s without a poll, and when the daemon restarts", id, abandonAfter)
}

// gather returns at the watch's end.
func (p *polled) gather(next func() (*change, error), complete func(*change)) {
	seen, err := next()
	for ; seen != nil; seen, err = next() {
		p.progress.Add(1)
		complete(seen)
		err = p.add(seen)
		if p.progress.Add(1); err != nil {
			break
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.err = err
}

func (p *polled) add(seen *change) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.size += changeCost + len(seen.Name)
	if e := seen.Entry; e != nil {
		p.size += 3*changeCost + len(e.Path) + len(e.LinkTarget) + len(e.Owner) + len(e.Group)
	}
	if p.size > maxPending {
		return status.Error(codes.ResourceExhausted, "changes came faster than they were polled, and later ones are lost: list the directory and watch again")
	}
	p.pending = append(p.pending, seen)
	return nil
}

// take returns what ended the watch only after all that came before it.
func (p *polled) take() ([]*change, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	taken := p.pending
	if p.pending, p.size = nil, 0; len(taken) == 0 {
		return nil, p.err
	}
	return taken, nil
}

type changes struct {
	Changes []*change `json:"events,omitempty"`
}

func (t *watchTable) poll(c call, ctx context.Context, req *watcher) (*changes, error) {
	p, err := t.find(c.Id, req.ID)
	if err != nil {
		return nil, err
	}
	p.abandon.Reset(abandonAfter)
	// Clients write and then poll once. A call's trip through the guest lets that
	// write's changes leave it, however busy it is.
	for range settleSteps {
		before := p.progress.Load()
		time.Sleep(settleStep)
		if _, err := c.API.Files.StatFile(ctx, &v1.StatFileRequest{SessionId: c.Id, Path: "/"}); err != nil {
			return nil, err
		}
		if p.progress.Load() == before && before%2 == 0 {
			break
		}
	}
	taken, err := p.take()
	return &changes{taken}, err
}

func (t *watchTable) remove(c call, _ context.Context, req *watcher) (*empty, error) {
	p, err := t.find(c.Id, req.ID)
	if err != nil {
		return nil, err
	}
	p.stop()
	p.abandon.Stop()
	return &empty{}, nil
}
