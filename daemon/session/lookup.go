package session

import (
	"context"
	"errors"

	"glovebox/daemon/step"
	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

// Get finds a tenant's session, or anyone's for the empty tenant. An ended session, and one
// that another engine runs, can be read but not used. One on another host is fault.Moved.
func (e *Engine) Get(ctx context.Context, tenant, id string) (*Session, error) {
	s, err := e.find(ctx, tenant, id)
	if err == nil && s.HasMoved() {
		return nil, context.Cause(s.ctx)
	}
	return s, err
}

// find is Get that also gives a session on another host.
func (e *Engine) find(ctx context.Context, tenant, id string) (*Session, error) {
	if s := e.live(id); s != nil && (tenant == "" || s.tenant == tenant) && !s.arriving.Load() {
		return s, nil
	}
	r, err := storedRecord(ctx, e.cfg.Store, tenant, id)
	if err != nil {
		return nil, err
	}
	if e.cfg.Fleet != nil && r.State != ended {
		if err := e.takeUp(ctx, id); err != nil {
			return nil, step.Explain(err)
		} else if s := e.live(id); s != nil {
			return s, nil
		}
		// It may have ended as it arrived.
		if r, err = storedRecord(ctx, e.cfg.Store, tenant, id); err != nil {
			return nil, err
		}
	}
	s := e.newSession(r)
	s.cancel(e.unusable(r))
	return s, nil
}

// Stored describes a tenant's session with no engine. A change is stored together
// with its event, so this is never behind the journal, as Session.Info is for a moment.
func Stored(ctx context.Context, s *store.Store, tenant, id string) (*v1.Session, error) {
	r, err := storedRecord(ctx, s, tenant, id)
	return r.info, err
}

// StoredBuilder is Session.Builder with no engine.
func StoredBuilder(ctx context.Context, s *store.Store, tenant, id string) (Builder, error) {
	r, err := storedRecord(ctx, s, tenant, id)
	return r.Builder, err
}

func storedRecord(ctx context.Context, s *store.Store, tenant, id string) (record, error) {
	row, err := s.Session(ctx, id)
	if errors.Is(err, store.ErrNotFound) || err == nil && tenant != "" && row.Info.Tenant != tenant {
		return record{}, NotFound(id)
	} else if err != nil {
		return record{}, step.Explain(err)
	}
	return decodeRecord(row)
}
