package session

import (
	"context"
	"maps"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	"glovebox/daemon/fault"
	v1 "glovebox/proto/glovebox/v1"
)

// maxWatchBacklog bounds the bytes of the changes that wait for one reader.
// Readers share the messages themselves.
const maxWatchBacklog = 8 << 20

var errWatchTooSlow = fault.TooSlow.New("this watch has fallen too far behind: read it faster, and watch again for the current state")

type change = v1.WatchSessionsResponse

// watchers passes each tenant's changes to its readers, and never waits for one.
type watchers struct {
	mu      sync.Mutex // guards tenants, and all in it
	tenants map[string]*watchedTenant
}

type watchedTenant struct {
	// current has the last change of each live session and each waiting approval.
	// Its keys sort sessions first.
	current map[string]*change
	readers map[*reader]struct{}
}

type reader struct {
	backlog []*change
	// bytes only grows once it is past the limit.
	bytes int
	ready chan struct{}
}

// Watch calls send with the tenant's live sessions and waiting approvals, then
// with a mark, and then with each change, until it fails. send must not alter them.
func (e *Engine) Watch(ctx context.Context, tenant string, send func(*v1.WatchSessionsResponse) error) error {
	r := &reader{ready: make(chan struct{}, 1)}
	var batch []*change
	e.watchers.with(tenant, func(t *watchedTenant) {
		t.readers[r] = struct{}{}
		for _, key := range slices.Sorted(maps.Keys(t.current)) {
			batch = append(batch, t.current[key])
		}
	})
	defer e.watchers.with(tenant, func(t *watchedTenant) { delete(t.readers, r) })
	batch = append(batch, &change{Change: &v1.WatchSessionsResponse_Current{Current: true}})
	for behind := false; !behind; {
		for _, c := range batch {
			if err := send(c); err != nil {
				return err
			}
		}
		select {
		case <-r.ready:
		case <-ctx.Done():
			return ctx.Err()
		case <-e.ctx.Done():
			return errClosing
		}
		e.watchers.with(tenant, func(*watchedTenant) {
			if behind = r.bytes > maxWatchBacklog; !behind {
				batch, r.backlog, r.bytes = r.backlog, nil, 0
			}
		})
	}
	return errWatchTooSlow
}

func (w *watchers) with(tenant string, fn func(*watchedTenant)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.tenants == nil {
		w.tenants = map[string]*watchedTenant{}
	}
	t := w.tenants[tenant]
	if t == nil {
		t = &watchedTenant{current: map[string]*change{}, readers: map[*reader]struct{}{}}
		w.tenants[tenant] = t
	}
	if fn(t); len(t.current)+len(t.readers) == 0 {
		delete(w.tenants, tenant)
	}
}

// publish sends c to the tenant's readers. Unless it is the last for its key, new readers start with it.
func (w *watchers) publish(tenant, key string, c *change, last bool) {
	size := proto.Size(c)
	w.with(tenant, func(t *watchedTenant) {
		if t.current[key] = c; last {
			delete(t.current, key)
		}
		for r := range t.readers {
			r.backlog = append(r.backlog, c)
			if r.bytes += size; r.bytes > maxWatchBacklog {
				r.backlog = nil
			}
			select {
			case r.ready <- struct{}{}:
			default:
			}
		}
	})
}

// sessionChange leaves out the large parts.
func sessionChange(info *v1.Session) *change {
	brief := proto.CloneOf(info)
	brief.Spec.Env, brief.Spec.Policy = nil, ""
	return &change{Change: &v1.WatchSessionsResponse_Session{Session: brief}}
}

func (w *watchers) sessionChanged(info *v1.Session) {
	w.publish(info.Tenant, "1 "+info.Id, sessionChange(info), info.State == apiEnded)
}

// forget is for a session that has moved.
func (w *watchers) forget(tenant, session string) {
	w.with(tenant, func(t *watchedTenant) {
		maps.DeleteFunc(t.current, func(_ string, c *change) bool {
			return c.GetSession().GetId() == session || c.GetApprovalRequested().GetSessionId() == session
		})
	})
}

func (w *watchers) approvalRequested(tenant string, approval *v1.Approval) {
	w.publish(tenant, "2 "+approval.Id, &change{Change: &v1.WatchSessionsResponse_ApprovalRequested{ApprovalRequested: approval}}, false)
}

func (w *watchers) approvalAnswered(tenant string, answer *v1.ApprovalAnswer) {
	w.publish(tenant, "2 "+answer.ApprovalId, &change{Change: &v1.WatchSessionsResponse_ApprovalAnswered{ApprovalAnswered: answer}}, true)
}
