package session

import (
	"cmp"
	"context"
	"errors"
	"strconv"

	"google.golang.org/protobuf/proto"

	"glovebox/daemon/fault"
	"glovebox/daemon/step"
	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	defaultPageSize = 100
	maxPageSize     = 1000
	maxPageBytes    = 2 << 20
	maxListedPrompt = 256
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

// List returns a page of a tenant's sessions, or everyone's for the empty tenant.
func (e *Engine) List(ctx context.Context, tenant string, req *v1.ListSessionsRequest) (*v1.ListSessionsResponse, error) {
	after, err := strconv.ParseInt(cmp.Or(req.PageToken, "0"), 10, 64)
	if err != nil {
		return nil, fault.Invalid.New("the page token is not one that a list returned")
	}
	page, bytes := &v1.ListSessionsResponse{}, 0
	limit := int(min(cmp.Or(req.PageSize, defaultPageSize), maxPageSize))
	err = e.cfg.Store.ListSessions(ctx, store.SessionFilter{Tenant: tenant, States: req.States, After: after}, func(row store.Session) bool {
		if row.Info.CreateTime.AsTime().Before(req.Since.AsTime()) {
			return true
		}
		for key, want := range req.Labels {
			if have, ok := row.Info.Spec.GetLabels()[key]; !ok || have != want {
				return true
			}
		}
		bytes += proto.Size(row.Info)
		if len(page.Sessions) == limit || bytes > maxPageBytes && len(page.Sessions) > 0 {
			page.NextPageToken = strconv.FormatInt(after, 10)
			return false
		}
		page.Sessions, after = append(page.Sessions, row.Info), row.Sequence
		return true
	})
	for _, info := range page.Sessions {
		if req.WithTasks && err == nil {
			info.Task, err = e.cfg.Store.TaskSummary(ctx, info.Id, maxListedPrompt)
		}
	}
	return page, step.Explain(err)
}
