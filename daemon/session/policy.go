package session

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/network/policy"
	v1 "glovebox/proto/glovebox/v1"
)

// ceiling is a tenant's parsed ceiling, with the text that it came from.
type ceiling struct {
	text   string
	parsed *policy.Policy
}

func parsePolicy(text string, trusted bool) (*policy.Policy, error) {
	parsed, err := policy.Parse("policy", []byte(text))
	if err != nil {
		return nil, invalid("%v", err)
	}
	if !trusted {
		if err := parsed.CheckTenant(); err != nil {
			return nil, status.Error(codes.PermissionDenied, err.Error())
		}
	}
	return parsed, nil
}

func policyEvent(text string) *v1.Event {
	return &v1.Event{Kind: &v1.Event_PolicyChanged{PolicyChanged: &v1.PolicyChanged{Policy: text}}}
}

// Policy returns the session's policy under its tenant's current ceiling.
func (s *Session) Policy() (policy.Set, error) {
	ceiling, err := s.engine.ceiling(s.tenant)
	if err != nil {
		return policy.Set{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return policy.Set{Session: s.policy, Ceiling: ceiling}, nil
}

// SetPolicy replaces the policy, and returns once the connections that the new
// one refuses are closed. allowed, when set, can refuse the change, and sees
// the policy that is really replaced.
func (s *Session) SetPolicy(ctx context.Context, caller Caller, text string, allowed func(old, new *policy.Policy) error) error {
	parsed, err := parsePolicy(text, caller.Operator)
	if err != nil {
		return err
	}
	return s.change(ctx, func() error {
		if allowed != nil {
			if err := allowed(s.policy, parsed); err != nil {
				return err
			}
		}
		err := s.update(func(r *record) { r.info.Spec.Policy, r.Trusted = text, caller.Operator }, policyEvent(text))
		if err != nil {
			return err
		}
		s.modify(func() { s.policy = parsed })
		return s.rejudge()
	})
}

func (s *Session) rejudge() error {
	if m := s.machine(); m != nil {
		m.gateway.SetPolicy(s.policy)
	}
	return nil
}

// Rejudge closes a tenant's connections that its changed ceiling refuses.
func (e *Engine) Rejudge(ctx context.Context, tenant string) error {
	return e.each(func(s *Session) error {
		if s.tenant != tenant {
			return nil
		}
		if err := s.change(ctx, s.rejudge); s.ctx.Err() == nil {
			return err
		}
		return nil
	})
}

// ceiling returns nil when the tenant has none.
func (e *Engine) ceiling(name string) (*policy.Policy, error) {
	tenant, err := e.tenant(e.ctx, name)
	if err != nil || tenant.PolicyCeiling == "" {
		return nil, err
	}
	e.mu.Lock()
	known := e.ceilings[name]
	e.mu.Unlock()
	if known.text == tenant.PolicyCeiling {
		return known.parsed, nil
	}
	parsed, err := policy.Parse("ceiling", []byte(tenant.PolicyCeiling))
	if err != nil {
		return nil, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.ceilings[name] = ceiling{tenant.PolicyCeiling, parsed}
	return parsed, nil
}
