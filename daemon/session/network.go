package session

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"glovebox/network/gateway"
	"glovebox/network/policy"
	v1 "glovebox/proto/glovebox/v1"
)

// serve opens the gateway's listeners in the VM's namespace.
func (s *Session) serve(m *machine) error {
	e := s.engine
	return e.steps(step{"open the gateway", func() error {
		names, err := s.names()
		if err != nil {
			return err
		}
		listeners, err := m.namespace.Listen()
		if err != nil {
			return err
		}
		s.mu.Lock()
		current := s.policy
		s.mu.Unlock()
		m.gateway = e.cfg.Gateway.Serve(listeners, gatewaySide{s}, current, names)
		return nil
	}})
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
