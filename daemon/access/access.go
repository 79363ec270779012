// Package access keeps the tenants and their API keys, and says who a caller is.
package access

import (
	"context"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

// DefaultTenant always exists.
const DefaultTenant = "default"

// Identity is an authenticated caller. The zero value has no rights.
type Identity struct {
	Tenant string
	Scope  v1.Scope
	// Operator is root on the socket, or this process itself. No key is.
	Operator bool
	// KeyID is set when the caller sent a key.
	KeyID string
	// Session is the only one that the caller may reach, if it is set.
	Session string
	// Expires is when the key does, if it does.
	Expires *timestamppb.Timestamp
	// Name is for logs and the journal: "operator", "key ID" or "uid N".
	Name string
}

// Registry is the tenants and keys of one store. Keys are read on every call
// and tenants are cached; Watch brings in what other processes change.
type Registry struct {
	store *store.Store

	// load orders reads of a tenant's row with their entry into cache, so an
	// old row never replaces a newer one.
	load  sync.Mutex
	cache sync.Map // name to *v1.Tenant, which is never modified

	// keyMemory is set by RememberKeys.
	keyMemory time.Duration

	mu sync.Mutex // guards the fields below
	// recent has the holders of the tokens that were looked up since recentSince, by their hashes.
	recent      map[string]Identity
	recentSince time.Time
	calls       map[string]map[*call]struct{}
	onChange    func(tenant string)
}

// WatchPeriod bounds how late another process's change to a tenant or key applies in a daemon.
const WatchPeriod = time.Second

// call is something that must end when its key does.
type call struct{ end func() }

// New returns the registry of a store.
func New(s *store.Store) *Registry {
	return &Registry{store: s, calls: map[string]map[*call]struct{}{}, onChange: func(string) {}}
}

// OnChange sets the function that runs after Tenant has begun to return a
// changed record. It may call Tenant.
func (r *Registry) OnChange(fn func(tenant string)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.onChange = fn
}

// Watch applies other processes' changes, each period, until ctx ends.
func (r *Registry) Watch(ctx context.Context, period time.Duration, failed func(error)) {
	tick := time.NewTicker(period)
	defer tick.Stop()
	for seen := int64(-1); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		err := r.endRevoked(ctx)
		if changes, e := r.tenantChanges(ctx, seen); e != nil {
			err = e
		} else if changes != seen {
			seen = changes
			r.cache.Range(func(name, _ any) bool {
				if e := r.refresh(ctx, name.(string)); e != nil {
					err = e
				}
				return true
			})
		}
		if err != nil && ctx.Err() == nil {
			failed(err)
		}
	}
}

// tenantChanges returns another number than seen if a tenant may have changed. On one host, reading them all costs no more.
func (r *Registry) tenantChanges(ctx context.Context, seen int64) (int64, error) {
	if !r.store.InFleet() {
		return seen + 1, nil
	}
	return r.store.TenantChanges(ctx)
}
