package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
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
func (h *Handle) dial(ctx context.Context, o origin) (*upstreamConn, *refusal) {
	name, port := o.name, o.port
	return h.connect(ctx, func(ctx context.Context) (net.Conn, origin, *refusal) {
		router := h.gateway.router
		proxy := router.proxyFor(name, port)
		addrs, why := h.resolve(ctx, o)
		if router.byName && router.leavesNameToProxy(proxy, addrs, port, why) {
			conn, err := h.gateway.tunnel(ctx, proxy, hostPort(name, port))
			return conn, o, dialFailure(name, port, err)
		}
		if why != nil {
			return nil, o, why
		}
		conn, addr, err := race(ctx, addrs, func(ctx context.Context, addr netip.Addr) (net.Conn, error) {
			to := netip.AddrPortFrom(addr, port)
			if proxy != nil && router.proxyFor(addr.String(), port) != nil {
				return h.gateway.tunnel(ctx, proxy, to.String())
			}
			return dialSocket(ctx, to.String())
		})
		o.addr = addr
		return conn, o, dialFailure(name, port, err)
	})
}

// connect applies the session's limits to open, and registers what it returns.
func (h *Handle) connect(ctx context.Context, open func(context.Context) (net.Conn, origin, *refusal)) (*upstreamConn, *refusal) {
	if !h.enter() {
		return nil, errClosing
	}
	defer h.work.Done()
	if err := h.gateway.router.err; err != nil {
		return nil, fail(codeProxy, "%v", err)
	}
	if why := h.meter.spent(); why != nil {
		return nil, why
	}
	// net/http finishes a dial whose request has gone, so the limits on the
	// guest's side do not bound these.
	limit := int64(2*h.gateway.limits.Connections + 4*maxIdleUpstreams)
	defer h.sockets.Add(-1)
	if h.sockets.Add(1) > limit {
		return nil, refuse(codeConnectionLimit, "the session has %d upstream connections, which is its limit", limit)
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	defer context.AfterFunc(h.ctx, cancel)()
	if h.dials.Wait(ctx) != nil {
		return nil, refuse(codeRateLimit, "the session opens more than %d upstream connections a second, which is its limit", h.gateway.limits.ConnectionsPerSecond)
	}
	conn, o, why := open(ctx)
	if why != nil {
		return nil, why
	}

	u := &upstreamConn{Conn: conn, handle: h, origin: o}
	u.bare, _ = conn.(*socket)
	u.ctx, u.cancel = context.WithCancel(h.ctx)
	// The policy may have changed during the dial.
	h.judging.RLock()
	defer h.judging.RUnlock()
	why = u.forbidden(h.rulesLocked())
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		why = errClosing
	}
	if why != nil {
		u.cancel()
		conn.Close()
		return nil, why
	}
	h.upstreams[u] = struct{}{}
	h.sockets.Add(1)
	return u, nil
}

var errClosing = fail(codeUpstream, "the session's network is shutting down")

// resolve returns the addresses of o's name that the policy lets it have.
func (h *Handle) resolve(ctx context.Context, o origin) ([]netip.Addr, *refusal) {
	name, rooted := o.name, o.name
	if strings.Contains(name, ".") {
		rooted += "."
	}
	found, err := h.gateway.resolver.LookupNetIP(ctx, "ip", rooted)
	if err != nil || len(found) == 0 {
		// The resolver's own message would tell the guest the host's DNS servers.
		h.gateway.logger.Debug("an allowed name did not resolve", "name", name, "error", err)
		why := fail(codeUnresolved, "%s is allowed, but the host could not resolve it", name)
		if h.gateway.router.proxyFor(name, o.port) != nil {
			why.explanation += "; if only the proxy can, " + byNameFix
		}
		return nil, why
	}
	var passed []netip.Addr
	var why *refusal
	for _, addr := range found {
		d := h.decide(func(r rules) policy.Decision { return h.judgeAddress(r, o, addr.Unmap()) })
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

// race tries addrs in order, starting the next when one fails or is slow, and
// returns the first that connects. No attempt outlives it.
func race(ctx context.Context, addrs []netip.Addr, try func(context.Context, netip.Addr) (net.Conn, error)) (net.Conn, netip.Addr, error) {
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
	case errors.As(err, new(*net.DNSError)):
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
