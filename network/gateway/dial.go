package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"syscall"
	"time"

	"glovebox/network/policy"
)

const (
	dialTimeout = 30 * time.Second
	// headStart is how long an address has before the next is tried beside it.
	headStart    = 250 * time.Millisecond
	maxAddresses = 16
)

// dial resolves o's name, checks the addresses, and connects to one that passed.
func (g *Gateway) dial(ctx context.Context, o origin) (*upstreamConn, *refusal) {
	return g.connect(ctx, func(ctx context.Context) (conn net.Conn, _ origin, why *refusal) {
		addrs, why := g.resolve(ctx, o)
		conn, o.addr, why = g.router.dial(ctx, o.name, o.port, addrs, why)
		return conn, o, why
	})
}

// dial takes what resolving a name came to: the addresses that passed, or why there are none.
func (r *router) dial(ctx context.Context, name string, port uint16, addrs []netip.Addr, why *refusal) (net.Conn, netip.Addr, *refusal) {
	proxy := r.proxyFor(name, port)
	if r.byName && r.leavesNameToProxy(proxy, addrs, port, why) {
		conn, err := r.tunnel(ctx, proxy, hostPort(name, port))
		return conn, netip.Addr{}, dialFailure(name, port, err)
	}
	if why != nil {
		return nil, netip.Addr{}, why
	}
	conn, addr, err := dialFirst(ctx, addrs, func(ctx context.Context, addr netip.Addr) (net.Conn, error) {
		to := netip.AddrPortFrom(addr, port)
		if proxy != nil && r.proxyFor(addr.String(), port) != nil {
			return r.tunnel(ctx, proxy, to.String())
		}
		return dialSocket(ctx, to.String())
	})
	return conn, addr, dialFailure(name, port, err)
}

// connect applies the session's limits to open, and registers what it returns.
func (g *Gateway) connect(ctx context.Context, open func(context.Context) (net.Conn, origin, *refusal)) (*upstreamConn, *refusal) {
	if !g.enter() {
		return nil, errClosing
	}
	defer g.work.Done()
	if why := g.meter.spent(); why != nil {
		return nil, why
	}
	// net/http finishes a dial whose request has gone, so the limits on the
	// guest's side do not bound these.
	limit := int64(2*g.limits.Connections + 4*maxIdleUpstreams)
	defer g.sockets.Add(-1)
	if g.sockets.Add(1) > limit {
		return nil, refuse(codeConnectionLimit, "the session has %d upstream connections, which is its limit", limit)
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	defer context.AfterFunc(g.ctx, cancel)()
	if g.dials.Wait(ctx) != nil {
		return nil, refuse(codeRateLimit, "the session opens more than %d upstream connections a second, which is its limit", g.limits.ConnectionsPerSecond)
	}
	conn, o, why := open(ctx)
	if why != nil {
		return nil, why
	}

	u := &upstreamConn{Conn: conn, gateway: g, origin: o}
	u.bare, _ = conn.(*socket)
	u.ctx, u.cancel = context.WithCancel(g.ctx)
	// The policy may have changed during the dial.
	g.judging.RLock()
	defer g.judging.RUnlock()
	why = u.forbidden(g.rules)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		why = errClosing
	}
	if why != nil {
		u.cancel()
		conn.Close()
		return nil, why
	}
	g.upstreams[u] = struct{}{}
	g.sockets.Add(1)
	return u, nil
}

var errClosing = fail(codeUpstream, "the session's network is shutting down")

// resolve returns the addresses of o's name that the policy lets it have.
func (g *Gateway) resolve(ctx context.Context, o origin) ([]netip.Addr, *refusal) {
	name := o.name
	found, own, err := g.engine.Resolve(ctx, name, o.port)
	if errors.Is(err, ErrJournalFull) {
		return nil, refuse(codeJournalFull, "the tenant's journals are full, so no new connection can be recorded; the operator can raise its quota")
	}
	if err != nil {
		found = nil
	} else if len(found) > 0 {
		g.own.Store(&own)
	}
	return g.router.sift(name, o.port, found, func(addr netip.Addr) policy.Decision {
		return g.decide(func(r Rules) policy.Decision { return g.judgeAddress(r, o, addr) })
	})
}

// sift returns those of a name's addresses that judge allows, or why there are none.
func (r *router) sift(name string, port uint16, found []netip.Addr, judge func(netip.Addr) policy.Decision) ([]netip.Addr, *refusal) {
	if len(found) == 0 {
		why := fail(codeUnresolved, "%s is allowed, but the host could not resolve it", name)
		if r.proxyFor(name, port) != nil {
			why.explanation += "; if only the proxy can, " + byNameFix
		}
		return nil, why
	}
	var passed []netip.Addr
	var why *refusal
	for _, addr := range found {
		d := judge(addr.Unmap())
		switch {
		case d.Verdict == policy.Allow && len(passed) < maxAddresses:
			passed = append(passed, addr.Unmap())
		case d.Verdict != policy.Allow && why == nil:
			why = denied(d)
			why.explanation = name + " is allowed, but its address is not: " + why.explanation
		}
	}
	if len(passed) == 0 {
		return nil, why
	}
	return passed, nil
}

// dialFirst tries addrs in order, starting the next when one fails or is slow, and
// returns the first that connects. No attempt outlives it.
func dialFirst(ctx context.Context, addrs []netip.Addr, try func(context.Context, netip.Addr) (net.Conn, error)) (net.Conn, netip.Addr, error) {
	if len(addrs) == 1 {
		conn, err := try(ctx, addrs[0])
		return conn, addrs[0], err
	}
	type attempt struct {
		conn net.Conn
		addr netip.Addr
		err  error
	}
	ctx, cancel := context.WithCancel(ctx)
	results := make(chan attempt)
	running := 0
	defer func() {
		cancel()
		for range running {
			if late := <-results; late.err == nil {
				late.conn.Close()
			}
		}
	}()
	var firstErr error
	for len(addrs) > 0 || running > 0 {
		var slow <-chan time.Time
		if len(addrs) > 0 {
			go func(addr netip.Addr) {
				conn, err := try(ctx, addr)
				results <- attempt{conn, addr, err}
			}(addrs[0])
			addrs, running, slow = addrs[1:], running+1, time.After(headStart)
		}
		select {
		case <-slow:
		case a := <-results:
			running--
			if a.err == nil {
				return a.conn, a.addr, nil
			}
			if firstErr == nil {
				firstErr = a.err
			}
		}
	}
	return nil, netip.Addr{}, firstErr
}

func dialFailure(name string, port uint16, err error) *refusal {
	var why *refusal
	if err == nil || errors.As(err, &why) {
		return why
	}
	return fail(codeUnreachable, "%s:%d is allowed, but the host could not connect to it: %s", name, port, cause(err))
}

// cause words a network error without the host's addresses, and without the
// upstream's bytes, which net/http quotes and which may hold a credential.
func cause(err error) string {
	var errno syscall.Errno
	var timeout net.Error
	switch {
	case errors.As(err, &errno):
		return errno.Error()
	case errors.As(err, &timeout) && timeout.Timeout():
		return "timed out"
	case errors.Is(err, errUnresolved):
		return "its name did not resolve"
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return "its certificate is not trusted"
	case errors.As(err, new(tls.RecordHeaderError)):
		return "it does not speak TLS"
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return "it closed the connection"
	}
	return "it broke off or broke the protocol"
}
