package session

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/time/rate"

	"glovebox/daemon/fault"
	"glovebox/daemon/step"
	"glovebox/daemon/store"
	"glovebox/internal/text"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	maxLinks = 256
	// maxVisits is a session's HTTP requests at once.
	maxVisits = 512
	// Strangers can send requests, so only these many have an event each: a large
	// page's worth at once, and then one a second.
	journaledVisits, journaledVisitsPerSecond = 2000, 1
	maxVisitPath, maxVisitMethod              = 512, 32
)

// CheckLink refuses a kind of link that the session's policy or its tenant's ceiling denies.
func (s *Session) CheckLink(public bool) error {
	rules, err := s.Policy()
	if err != nil {
		return step.Explain(err)
	}
	if why := rules.DeniesLink(public); why != "" {
		return fault.NotAllowed.New("%s", why)
	}
	return nil
}

// AddLink stores and journals a link, as Tx.AddLink takes it.
func (s *Session) AddLink(ctx context.Context, link *v1.Link, hash []byte, keyID string) error {
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	journal := s.engine.cfg.Journal
	if err := s.CheckLink(link.Public); err != nil {
		return err
	}
	if err := journal.CheckRoom(ctx, s.tenant); err != nil {
		return step.Explain(err)
	}
	return step.Explain(journal.Commit(ctx, s.id, func(tx *store.Tx) error {
		if count, err := tx.CountLinks(s.id); err != nil {
			return err
		} else if count >= maxLinks {
			return fault.OverLimit.New("a session has at most %d links: remove one with `glovebox session expose --rm`", maxLinks)
		}
		return tx.AddLink(link, hash, keyID)
	}, &v1.Event{Kind: &v1.Event_LinkCreated{LinkCreated: link}}))
}

// DeleteLink removes a link, and journals that.
func (s *Session) DeleteLink(ctx context.Context, id string) error {
	c := s.engine.cfg
	link, err := c.Store.Link(ctx, s.id, id)
	if errors.Is(err, store.ErrNotFound) || err == nil && s.ctx.Err() != nil {
		return fault.NotFound.New("session %s has no link %.64q: see `glovebox session expose --list`", s.id, id)
	} else if err == nil {
		err = c.Journal.Commit(ctx, s.id, func(tx *store.Tx) error { return tx.DeleteLink(id) }, &v1.Event{Kind: &v1.Event_LinkDeleted{LinkDeleted: link}})
	}
	return step.Explain(err)
}

// visits counts a session's HTTP requests.
type visits struct {
	mu        sync.Mutex // guards the fields below
	open      int
	skipped   uint64
	journaled *rate.Limiter
}

// begin reports whether the request is to have an event, and if so sets its count of those that had none.
func (v *visits) begin(request *v1.LinkRequest) (journal bool, err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.open == maxVisits {
		return false, fault.OverLimit.New("a session serves at most %d requests at once", maxVisits)
	}
	if v.open++; v.journaled == nil {
		v.journaled = rate.NewLimiter(journaledVisitsPerSecond, journaledVisits)
	}
	if !v.journaled.Allow() {
		v.skipped++
		return false, nil
	}
	request.Skipped, v.skipped = v.skipped, 0
	return true, nil
}

func (v *visits) end() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.open--
}

// Visit journals an HTTP request, whose text it cuts in place, and keeps the session from idling until end.
func (s *Session) Visit(ctx context.Context, request *v1.LinkRequest) (end func(), err error) {
	journal := s.engine.cfg.Journal
	if err := journal.CheckRoom(ctx, s.tenant); err != nil {
		return nil, step.Explain(err)
	}
	hasEvent, err := s.visits.begin(request)
	if err != nil {
		return nil, err
	}
	if hasEvent {
		request.Method, request.Path = text.Clip(request.Method, maxVisitMethod), text.Clip(request.Path, maxVisitPath)
		if err := journal.Append(ctx, s.id, &v1.Event{Kind: &v1.Event_LinkRequest{LinkRequest: request}}); err != nil {
			s.visits.end()
			return nil, step.Explain(err)
		}
	}
	idle := s.Busy()
	return func() {
		idle()
		s.visits.end()
	}, nil
}
