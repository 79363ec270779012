package session

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/network/gateway"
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

// names returns the stored name table, indexed by synthetic address.
func (s *Session) names() ([]string, error) {
	rows, err := s.engine.cfg.Store.Read.QueryContext(s.ctx, "SELECT position, name FROM names WHERE session = ? ORDER BY position", s.id)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var names []string
	for rows.Next() {
		var position int
		var name string
		if err := rows.Scan(&position, &name); err != nil {
			return nil, err
		}
		names = append(append(names, make([]string, position-len(names))...), name)
	}
	return names, rows.Err()
}

// gatewaySide is a session as the gateway sees it.
type gatewaySide struct{ s *Session }

func (g gatewaySide) Ceiling() (*policy.Policy, error) { return g.s.engine.ceiling(g.s.tenant) }

func (g gatewaySide) Sent() *atomic.Int64 { return &g.s.sent }

func (g gatewaySide) Secret(ctx context.Context, c policy.Credential) (string, error) {
	if c.Secret == "" && !g.s.record().Trusted {
		return "", errors.New("only the operator's policies may name a host variable or file")
	}
	return g.s.engine.cfg.Secrets.Resolve(ctx, g.s.tenant, c)
}

func (g gatewaySide) Ask(ctx context.Context, host string, port uint16, rule string) (context.Context, bool) {
	grant := g.s.ask(ctx, &v1.Approval{Host: host, Port: uint32(port), Rule: rule})
	return grant, grant != nil
}

func (g gatewaySide) SaveName(name string, index int) error {
	_, err := g.s.engine.cfg.Store.Exec(g.s.ctx, "INSERT INTO names (session, position, name) VALUES (?, ?, ?)", g.s.id, index, name)
	if err != nil {
		return fmt.Errorf("store a name: %w", err)
	}
	return nil
}

func (g gatewaySide) Record(e gateway.Event) { g.s.recordNetwork(networkEvent(e), g.s.network.Record) }

func (g gatewaySide) Open(e gateway.Event) func(gateway.Event) {
	end := g.s.network.Open(networkEvent(e), g.s.callIDs())
	return func(e gateway.Event) { g.s.recordNetwork(networkEvent(e), end) }
}

func networkEvent(e gateway.Event) *v1.NetworkEvent {
	return &v1.NetworkEvent{
		Kind: v1.NetworkKind(e.Kind), Allowed: e.Allowed, Host: e.Host, Port: uint32(e.Port),
		Method: e.Method, Path: e.Path, Status: uint32(e.Status),
		BytesSent: e.BytesSent, BytesReceived: e.BytesReceived,
		Rule: e.Rule, Code: e.Code, Explanation: e.Explanation,
	}
}
