package session

import (
	"context"
	"sync"

	"glovebox/daemon/fault"
	"glovebox/daemon/step"
	"glovebox/network/policy"
	v1 "glovebox/proto/glovebox/v1"
)

func parsePolicy(text string, trusted bool) (*policy.Policy, error) {
	parsed, err := policy.Parse("policy", []byte(text))
	if err != nil {
		return nil, fault.Invalid.New("%v", err)
	}
	if !trusted {
		if err := parsed.CheckTenant(); err != nil {
			return nil, fault.NotAllowed.New("%v", err)
		}
	}
	return parsed, nil
}

func policyEvent(text string) *v1.Event {
	return &v1.Event{Kind: &v1.Event_PolicyChanged{PolicyChanged: &v1.PolicyChanged{Policy: text}}}
}

// Policy returns the session's policy under its tenant's current ceiling.
func (s *Session) Policy() (policy.Set, error) {
	rules, err := s.network.Rules()
	return rules.Set, err
}

// SetPolicy replaces the policy, and returns once the connections that the new
// one refuses are closed. allowed, when set, can refuse the change, and sees
// the policy that is really replaced.
func (s *Session) SetPolicy(ctx context.Context, caller Caller, text string, allowed func(old, new *policy.Policy) error) error {
	parsed, err := parsePolicy(text, caller.Operator)
	if err == nil {
		err = step.Explain(s.engine.cfg.Journal.CheckRoom(ctx, s.tenant))
	}
	if err != nil {
		return err
	}
	return s.exclusively(ctx, func(s locked) error {
		if allowed != nil {
			old, _ := s.network.sessionPolicy()
			if err := allowed(old, parsed); err != nil {
				return err
			}
		}
		err := s.update(func(r *record) error {
			r.info.Spec.Policy, r.Trusted = text, caller.Operator
			return nil
		}, policyEvent(text))
		if err != nil {
			return err
		}
		return s.network.sync()
	})
}

// Rejudge closes a tenant's connections that its changed ceiling refuses.
func (e *Engine) Rejudge(ctx context.Context, tenant string) error {
	return step.Each(e.Live(), func(s *Session) error {
		if s.tenant != tenant {
			return nil
		}
		if err := s.exclusively(ctx, func(s locked) error { return s.network.sync() }); s.ctx.Err() == nil {
			return err
		}
		return nil
	})
}

// parsedPolicy remembers the last text that it parsed.
type parsedPolicy struct {
	mu     sync.Mutex // guards the fields below
	text   string
	parsed *policy.Policy
}

func (p *parsedPolicy) parse(name, text string) (*policy.Policy, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.parsed == nil || p.text != text {
		parsed, err := policy.Parse(name, []byte(text))
		if err != nil {
			return nil, err
		}
		p.text, p.parsed = text, parsed
	}
	return p.parsed, nil
}

// ceilings holds a *parsedPolicy for each tenant's name.
type ceilings struct{ byTenant sync.Map }

// of returns nil when the tenant has no ceiling.
func (c *ceilings) of(tenant *v1.Tenant) (*policy.Policy, error) {
	if tenant.PolicyCeiling == "" {
		return nil, nil
	}
	cache, _ := c.byTenant.LoadOrStore(tenant.Name, &parsedPolicy{})
	return cache.(*parsedPolicy).parse("ceiling", tenant.PolicyCeiling)
}

func (c *ceilings) forget(tenant string) { c.byTenant.Delete(tenant) }
