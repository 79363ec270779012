package session

import (
	"context"
	"errors"
	"sync/atomic"

	"glovebox/daemon/egress"
	"glovebox/daemon/journal"
	"glovebox/network/policy"
	v1 "glovebox/proto/glovebox/v1"
)

// network is a session as the gateways of its VMs see it: their egress.Owner.
type network struct {
	session *Session
	log     *journal.NetworkLog
	// sent counts the bytes that have gone upstream, over all the session's VMs.
	sent   atomic.Int64
	policy parsedPolicy
}

func (n *network) connect(v vm) error {
	return v.OpenGateway(egress.Session{ID: n.session.id, Tenant: n.session.tenant, Owner: n, Log: n.log, Sent: &n.sent})
}

// sync returns once the gateway has closed what the rules or an ended grant no
// longer allow. The gateway calls back, so no lock after transitionLock may be held.
func (n *network) sync() error {
	s := n.session
	s.mu.Lock()
	v, st := s.vm, s.rec.State
	s.mu.Unlock()
	switch {
	case v != nil && traits[st].attached:
		return v.SyncGateway()
	case v != nil && st.isUnattached():
		// Its gateway cannot be told, and would carry its streams on under the old rules.
		return v.KillGateway()
	}
	return nil
}

// sessionPolicy gives nil, which denies everything, for a stored policy that no longer parses.
func (n *network) sessionPolicy() (parsed *policy.Policy, text string) {
	s := n.session
	text = s.record().info.Spec.Policy
	parsed, err := n.policy.parse("policy", text)
	if err != nil {
		s.engine.cfg.Logger.Error("a session's policy was not read, so it allows nothing", "session", s.id, "error", err)
	}
	return parsed, text
}

func (n *network) Rules() (rules egress.Rules, err error) {
	e := n.session.engine
	// A closing engine still answers its gateways until it has let go of them.
	tenant, err := e.tenant(context.Background(), n.session.tenant)
	if err != nil {
		return egress.Rules{}, err
	}
	if rules.Set.Ceiling, err = e.ceilings.of(tenant); err != nil {
		return egress.Rules{}, err
	}
	rules.CeilingText = tenant.PolicyCeiling
	rules.Set.Session, rules.PolicyText = n.sessionPolicy()
	return rules, nil
}

func (n *network) Secret(ctx context.Context, c policy.Credential) (string, error) {
	s := n.session
	if c.Secret == "" && !s.record().Trusted {
		return "", errors.New("only the operator's policies may name a host variable or file")
	}
	return s.engine.cfg.Secrets.Resolve(ctx, s.tenant, c)
}

func (n *network) Ask(ctx context.Context, host string, port uint16, rule string) (context.Context, bool) {
	grant := n.session.calls.ask(ctx, &v1.Approval{Host: host, Port: uint32(port), Rule: rule})
	return grant, grant != nil
}

func (n *network) CallIDs() []string { return n.session.calls.ids() }

func (n *network) Refused(event *v1.NetworkEvent) { n.session.calls.noteRefusal(event) }
