package process

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/netip"

	"glovebox/internal/text"
	"glovebox/network/gateway"
	"glovebox/network/policy"
	gatewayv1 "glovebox/proto/glovebox/gateway/v1"
)

var errRefused = errors.New("the engine refused")

// answer is a reply, with the grant that it names.
type answer struct {
	*gatewayv1.Reply
	grant context.Context
}

func (p *process) Wait(ctx context.Context) error {
	_, err := p.readyLink(ctx)
	return err
}

func (p *process) readyLink(ctx context.Context) (*link, error) {
	for {
		p.mu.Lock()
		l, changed := p.link, p.changed
		ready := l != nil && l.ready && l.ctx.Err() == nil && len(p.backlog.events) < maxBacklog
		p.mu.Unlock()
		if ready {
			return l, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// call asks each engine in turn, until one replies.
func (p *process) call(ctx context.Context, host string, port uint16, c *gatewayv1.Call) (answer, error) {
	for ctx.Err() == nil {
		l, err := p.readyLink(ctx)
		if err != nil {
			break
		}
		switch a := p.callOn(ctx, l, &gatewayv1.Call{Host: host, Port: uint32(port), Kind: c.Kind}); {
		case a.Reply == nil:
		case a.Failure == gatewayv1.Failure_FAILURE_UNSPECIFIED:
			return a, nil
		case a.Failure == gatewayv1.Failure_FAILURE_JOURNAL_FULL:
			return a, gateway.ErrJournalFull
		default:
			return a, errRefused
		}
	}
	return answer{}, ctx.Err()
}

// callOn returns no reply if ctx or the link ends first.
func (p *process) callOn(ctx context.Context, l *link, c *gatewayv1.Call) answer {
	answered := make(chan answer, 1)
	p.locked(func() {
		l.lastCall++
		c.Id, l.calls[l.lastCall] = l.lastCall, answered
		l.post(&gatewayv1.ToEngine{Kind: &gatewayv1.ToEngine_Call{Call: c}})
	})
	select {
	case a := <-answered:
		return a
	case <-l.ctx.Done():
	case <-ctx.Done():
		p.locked(func() {
			delete(l.calls, c.Id)
			l.post(&gatewayv1.ToEngine{Kind: &gatewayv1.ToEngine_Cancel{Cancel: c.Id}})
		})
	}
	return answer{}
}

// deliver makes a grant before the next message, which may end it, is read.
func (p *process) deliver(l *link, reply *gatewayv1.Reply) {
	p.mu.Lock()
	defer p.mu.Unlock()
	g, known := p.grants[reply.Grant]
	if !known {
		if g.ctx = context.Background(); reply.Grant != 0 {
			g.ctx, g.end = context.WithCancel(g.ctx)
			p.grants[reply.Grant] = g
		}
	}
	if answered := l.calls[reply.Id]; answered != nil {
		answered <- answer{reply, g.ctx}
		delete(l.calls, reply.Id)
	}
}

func (p *process) Resolve(ctx context.Context, host string, port uint16) (addrs, own []netip.Addr, err error) {
	a, err := p.call(ctx, host, port, &gatewayv1.Call{Kind: &gatewayv1.Call_Resolve{Resolve: true}})
	return addresses(a.GetAddresses()), addresses(a.GetOwnAddresses()), err
}

func addresses(raw [][]byte) (addrs []netip.Addr) {
	for _, b := range raw {
		if addr, ok := netip.AddrFromSlice(b); ok {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

func (p *process) Certificate(ctx context.Context, host string, port uint16) (*tls.Certificate, error) {
	point, err := p.key.PublicKey.Bytes()
	if err != nil {
		return nil, err
	}
	a, err := p.call(ctx, host, port, &gatewayv1.Call{Kind: &gatewayv1.Call_Certify{Certify: point}})
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(a.Value)
	return &tls.Certificate{Certificate: [][]byte{a.Value}, PrivateKey: p.key, Leaf: leaf}, err
}

func (p *process) Secret(ctx context.Context, host string, port uint16, c policy.Credential) (string, error) {
	a, err := p.call(ctx, host, port, &gatewayv1.Call{Kind: &gatewayv1.Call_Secret{Secret: &gatewayv1.Credential{
		Secret: c.Secret, Env: c.Env, File: c.File, Header: c.Header, Prefix: c.Prefix, BasicUser: c.BasicUser,
	}}})
	return string(a.GetValue()), err
}

func (p *process) Ask(ctx context.Context, host string, port uint16, rule string) (context.Context, bool) {
	a, err := p.call(ctx, host, port, &gatewayv1.Call{Kind: &gatewayv1.Call_Ask{Ask: text.Clip(rule, maxRule)}})
	return a.grant, err == nil
}

func (p *process) SaveName(ctx context.Context, name string, index int) error {
	_, err := p.call(ctx, name, 0, &gatewayv1.Call{Kind: &gatewayv1.Call_SaveName{SaveName: uint32(index)}})
	return err
}
