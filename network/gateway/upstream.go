package gateway

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"time"

	"glovebox/network/policy"
)

// earlyReplyWait bounds how long a failed write waits for a reply that has already arrived.
const earlyReplyWait = 2 * time.Second

// upstreamConn is a metered connection to an allowed name.
type upstreamConn struct {
	net.Conn
	// bare is the socket when Conn is nothing more than it, and else nil.
	bare    *socket
	gateway *Gateway
	ctx     context.Context
	cancel  context.CancelFunc
	origin
}

// origin is what an upstream connection was allowed as.
type origin struct {
	// name is empty on a connection to the proxy that is not tied to one name.
	name string
	port uint16
	// publicOnly withholds the policy's private ranges.
	publicOnly bool
	// addr is not valid when the proxy chose the address.
	addr netip.Addr
	// guest is the connection relayed to this one. A pooled one has none.
	guest *guestConn
}

func (u *upstreamConn) Read(p []byte) (int, error) {
	n, err := u.Conn.Read(p)
	if paceErr := u.gateway.meter.pace(u.ctx, n); paceErr != nil {
		return 0, net.ErrClosed
	}
	return n, err
}

func (u *upstreamConn) Write(p []byte) (int, error) {
	if err := u.gateway.meter.send(u.ctx, len(p)); err != nil {
		return 0, err
	}
	n, err := u.Conn.Write(p)
	if err != nil && u.guest == nil {
		// A server may turn an upload down and hang up. The transport takes whichever
		// comes first, this error or that reply, and closes u once it has read to the end.
		select {
		case <-u.ctx.Done():
		case <-time.After(earlyReplyWait):
		}
	}
	return n, err
}

func (u *upstreamConn) CloseWrite() error {
	if half, ok := u.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

func (u *upstreamConn) Close() error {
	g := u.gateway
	g.mu.Lock()
	if _, open := g.upstreams[u]; open {
		delete(g.upstreams, u)
		g.sockets.Add(-1)
	}
	g.mu.Unlock()
	u.cancel()
	// Closing TLS to a proxy would wait for a proxy that has stopped reading.
	return socketUnder(u.Conn).Close()
}

// reset closes u so that the server cannot take a cut upload for a whole one.
func (u *upstreamConn) reset() {
	socketUnder(u.Conn).reset()
	u.Close()
}

// forbidden says why now does not allow u's name or address, or is nil.
func (u *upstreamConn) forbidden(now Rules) *refusal {
	if u.name == "" {
		return nil
	}
	d := now.apply(func(r Rules) policy.Decision { return r.Connection(u.name, u.port) })
	if d.Verdict != policy.Deny && u.addr.IsValid() {
		d = u.gateway.judgeAddress(now, u.origin, u.addr)
	}
	return withdrawn(d, true)
}

// rejudge closes u if now forbids it, so that no pool keeps a way in that the
// policy has taken away.
func (u *upstreamConn) rejudge(now Rules) {
	why := u.forbidden(now)
	if why == nil {
		return
	}
	if u.guest != nil {
		u.guest.refuse(why)
	}
	u.reset()
}
