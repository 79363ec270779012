package session

import (
	"context"
	"errors"

	"glovebox/daemon/fault"
	"glovebox/daemon/step"
	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

// Get finds a tenant's session, or anyone's for the empty tenant. An ended
// session, and one that another engine runs, can be read but not used.
func (e *Engine) Get(ctx context.Context, tenant, id string) (*Session, error) {
	if s := e.live(id); s != nil && (tenant == "" || s.tenant == tenant) {
		return s, nil
	}
	r, err := storedRecord(ctx, e.cfg.Store, tenant, id)
	if err != nil {
		return nil, err
	}
	s := e.newSession(r)
	s.cancel(r.unusable())
	return s, nil
}

// Stored describes a tenant's session with no engine. A change is stored together
// with its event, so this is never behind the journal, as Session.Info is for a moment.
func Stored(ctx context.Context, s *store.Store, tenant, id string) (*v1.Session, error) {
	r, err := storedRecord(ctx, s, tenant, id)
	return r.info, err
}

func storedRecord(ctx context.Context, s *store.Store, tenant, id string) (record, error) {
	row, err := s.Session(ctx, id)
	if errors.Is(err, store.ErrNotFound) || err == nil && tenant != "" && row.Info.Tenant != tenant {
		return record{}, fault.SessionNotFound.New("there is no session %.64q: see `glovebox session list`", id)
	} else if err != nil {
		return record{}, step.Explain(err)
	}
	return decodeRecord(row)
}
