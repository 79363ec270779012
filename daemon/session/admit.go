package session

import (
	"context"

	"glovebox/daemon/quota"
	"glovebox/daemon/step"
	v1 "glovebox/proto/glovebox/v1"
)

func (e *Engine) tenant(ctx context.Context, name string) (*v1.Tenant, error) {
	tenant, err := e.cfg.Tenants.Tenant(ctx, name)
	return tenant, step.Explain(err)
}

// admit reserves a VM for each of these sessions, which are alike, or for none,
// and makes them known to the engine. The caller releases the reservation once
// their records are charged for it.
func (e *Engine) admit(ctx context.Context, sessions ...*Session) (release func(), err error) {
	r := sessions[0].record()
	tenant, err := e.tenant(ctx, r.info.Tenant)
	if err != nil {
		return nil, err
	}
	want, accounts := r.withVM(r.usage()), make([]*quota.Account, len(sessions))
	for i, s := range sessions {
		accounts[i] = s.account
	}
	spaceErr := step.Explain(e.space.Check())
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.closed:
		return nil, errClosing
	case e.Held():
		return nil, errHeld
	case spaceErr != nil:
		return nil, spaceErr
	}
	if release, err = e.ledger.Reserve(tenant, want, accounts...); err == nil {
		for _, s := range sessions {
			e.sessions[s.id] = s
		}
	}
	return release, err
}

// reserve makes room in a tenant's quota for an account to hold want.
func (e *Engine) reserve(ctx context.Context, tenantName string, want quota.Usage, account *quota.Account) (release func(), err error) {
	tenant, err := e.tenant(ctx, tenantName)
	if err != nil {
		return nil, err
	}
	return e.ledger.Reserve(tenant, want, account)
}
