package egress

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"errors"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	"glovebox/daemon/fault"
	"glovebox/daemon/store"
	"glovebox/internal/termsafe"
	"glovebox/internal/text"
	"glovebox/network/gateway"
	"glovebox/network/policy"
	gatewayv1 "glovebox/proto/glovebox/gateway/v1"
)

const (
	// An honest gateway has a call under way for each connection, request and dial at most.
	callsPerConnection = 6
	spareCalls         = 1024
	maxRuleText        = 1024
)

// errNotAllowed may only mean that the call crossed a change of policy.
var errNotAllowed = errors.New("the session's rules do not allow it")

func callCost(c *gatewayv1.Call) int {
	switch c.GetKind().(type) {
	case nil, *gatewayv1.Call_Flush:
		return 0
	case *gatewayv1.Call_Certify, *gatewayv1.Call_SaveName:
		return 50
	}
	return 2
}

func (l *link) beginCall(c *gatewayv1.Call) error {
	if c.GetFlush() {
		l.reply(&gatewayv1.Reply{Id: c.Id}, nil)
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.calls[c.Id] != nil || int64(len(l.calls)) >= callsPerConnection*l.settings.Connections+spareCalls {
		return errors.New("it made too many calls at once, or one twice")
	}
	ctx, cancel := context.WithCancel(l.ctx)
	l.calls[c.Id] = cancel
	l.work.Go(func() {
		defer cancel()
		reply := &gatewayv1.Reply{Id: c.Id}
		grant, err := l.answer(ctx, c, reply)
		if err != nil {
			reply = &gatewayv1.Reply{Id: c.Id, Failure: gatewayv1.Failure_FAILURE_REFUSED}
		}
		if errors.Is(err, fault.JournalFull) {
			reply.Failure = gatewayv1.Failure_FAILURE_JOURNAL_FULL
		}
		l.reply(reply, grant)
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.calls, c.Id)
	})
	return nil
}

func (l *link) cancelCall(id uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if cancel := l.calls[id]; cancel != nil {
		cancel()
	}
}

// reply numbers a grant that can end, and sees to its end being sent.
func (l *link) reply(r *gatewayv1.Reply, grant context.Context) {
	l.sending.Lock()
	defer l.sending.Unlock()
	if grant != nil && grant.Err() != nil {
		r.Failure = gatewayv1.Failure_FAILURE_REFUSED
	} else if grant != nil && grant.Done() != nil {
		if l.grants[grant] == 0 {
			l.lastGrant++
			l.grants[grant] = l.lastGrant
			l.work.Go(func() {
				select {
				case <-grant.Done():
					_ = l.update()
				case <-l.ctx.Done():
				}
			})
		}
		r.Grant = l.grants[grant]
	}
	l.sendLocked(&gatewayv1.ToGateway{Kind: &gatewayv1.ToGateway_Reply{Reply: r}})
}

// answer checks a call against the session's own rules, and fills reply.
func (l *link) answer(ctx context.Context, c *gatewayv1.Call, reply *gatewayv1.Reply) (grant context.Context, err error) {
	if c.GetResolve() && c.Port == 0 && slices.Contains(l.proxyHosts, c.Host) {
		return nil, l.resolve(ctx, c.Host, reply)
	}
	rules, err := l.session.Owner.Rules()
	if err != nil {
		return nil, err
	}
	host, port := c.Host, uint16(c.Port)
	if name, err := policy.CanonicalName(host); err != nil || name != host || c.Port > math.MaxUint16 {
		return nil, errNotAllowed
	}
	if save, ok := c.Kind.(*gatewayv1.Call_SaveName); ok {
		if rules.Set.Name(host).Verdict == policy.Deny || int64(save.SaveName) >= l.settings.Names {
			return nil, errNotAllowed
		}
		return nil, l.logged(ctx, "store a name", host, l.saveName(ctx, host, int(save.SaveName)))
	}
	decision := rules.Set.Connection(host, port)
	if decision.Verdict == policy.Deny {
		return nil, errNotAllowed
	}
	switch kind := c.Kind.(type) {
	case *gatewayv1.Call_Resolve:
		// Every new upstream connection comes this way.
		if err := l.session.Log.CheckRoom(ctx, l.session.Tenant); err != nil {
			return nil, err
		}
		// The final dot keeps search domains out.
		if strings.Contains(host, ".") {
			host += "."
		}
		return nil, l.resolve(ctx, host, reply)
	case *gatewayv1.Call_Certify:
		key, err := ecdsa.ParseUncompressedPublicKey(elliptic.P256(), kind.Certify)
		if err != nil || decision.Mode != policy.Inspect {
			return nil, errNotAllowed
		}
		reply.Value, err = l.config.CA.Sign(host, key)
		return nil, l.logged(ctx, "sign a certificate", host, err)
	case *gatewayv1.Call_Secret:
		s := kind.Secret
		credential := policy.Credential{Secret: s.Secret, Env: s.Env, File: s.File, Header: s.Header, Prefix: s.Prefix, BasicUser: s.BasicUser}
		if !rules.Set.SendsCredential(host, port, credential) {
			return nil, errNotAllowed
		}
		value, err := l.session.Owner.Secret(ctx, credential)
		reply.Value = []byte(value)
		return nil, l.logged(ctx, "get a credential", host, err)
	case *gatewayv1.Call_Ask:
		if grant, ok := l.session.Owner.Ask(ctx, host, port, text.Clip(termsafe.Line(kind.Ask), maxRuleText)); ok {
			return grant, nil
		}
	}
	return nil, errNotAllowed
}

// logged logs a failure of the host, whose text the gateway is not given.
func (l *link) logged(ctx context.Context, what, host string, err error) error {
	if err != nil && ctx.Err() == nil {
		l.warnings.Do(func() { l.logger.Warn("could not "+what+" for the gateway", "host", host, "error", err) })
	}
	return err
}

func (l *link) saveName(ctx context.Context, name string, index int) error {
	l.naming.Lock()
	defer l.naming.Unlock()
	return l.config.Store.WriteFor(ctx, l.session.Tenant, 0, func(tx *store.Tx) error { return tx.SaveName(l.session.ID, index, name) })
}

func (l *link) resolve(ctx context.Context, host string, reply *gatewayv1.Reply) error {
	addrs, err := l.config.LookUp(ctx, "ip", host)
	if err != nil {
		l.logger.Debug("an allowed name did not resolve", "name", host, "error", err)
		return err
	}
	own, err := l.ownAddresses()
	if err != nil {
		return l.logged(ctx, "list the host's addresses", host, err)
	}
	reply.Addresses, reply.OwnAddresses = addressBytes(addrs), addressBytes(own)
	return nil
}

func addressBytes(addrs []netip.Addr) (raw [][]byte) {
	for _, addr := range addrs {
		raw = append(raw, addr.AsSlice())
	}
	return raw
}

// ownAddresses lists the host's addresses as of at most a second ago.
func (s *Service) ownAddresses() (_ []netip.Addr, err error) {
	s.ownMu.Lock()
	defer s.ownMu.Unlock()
	if time.Since(s.ownRead) >= time.Second {
		if s.own, err = gateway.OwnAddresses(); err != nil {
			return nil, err
		}
		s.ownRead = time.Now()
	}
	return s.own, nil
}
