package gateway

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"glovebox/network/netns"
	"glovebox/network/policy"
)

// guestConn is one TCP connection from the guest.
type guestConn struct {
	*socket
	gateway *Gateway
	// ctx ends when the connection is closed.
	ctx    context.Context
	cancel context.CancelFunc

	// addr and port are what the guest dialled, and name is what addr stands
	// for, if anything.
	addr netip.Addr
	port uint16
	name string

	// secure is set when the gateway terminates TLS. An HTTP/2 :scheme has no say.
	secure bool
	// http2 is set when the connection counts among the session's HTTP/2 ones.
	http2 bool
	// unread was read to tell the protocol, and is read again first.
	unread []byte
	// spoke is set once net/http has read from the connection, and understood
	// once it has made a request of that.
	spoke, understood atomic.Bool
	// linger is set once the upstream has stopped reading what the guest sends.
	linger atomic.Bool
	// halfClosed is when the guest finished sending, by clock, or zero.
	halfClosed atomic.Int64
	// evicted is set when the connection has made way for a new one.
	evicted atomic.Pointer[refusal]
	// pools maps a poolKey to the *http.Transport that serves this connection alone.
	pools sync.Map
	// askLock lets one request at a time wait for a person, and guards grants.
	askLock chan struct{}
	grants  map[string]context.Context // by rule

	mu        sync.Mutex // guards the fields below
	admitted  bool
	mode      policy.Mode
	asked     bool // a relay that waits for approval, or has it
	exchanges []*exchange
	// grantChecks each close the connection if their grant has ended.
	grantChecks []func()
}

func (g *Gateway) newConn(tcp *net.TCPConn) *guestConn {
	c := &guestConn{socket: newSocket(tcp), gateway: g, askLock: make(chan struct{}, 1)}
	c.ctx, c.cancel = context.WithCancel(g.ctx)
	// Without a destination the connection has no name, and is refused for it.
	if dst, err := netns.Destination(tcp); err == nil {
		c.addr, c.port, c.name = dst.Addr(), dst.Port(), g.names.name(dst.Addr())
	}
	return c
}

func (c *guestConn) serve() {
	if c.port == dnsPort {
		c.serveDNS()
		return
	}
	if c.name == "" {
		c.refuse(refuse(codeBareAddress, "%s is a bare address, and only names are allowed; connect by a name that the policy allows", c.addr))
		return
	}
	d := c.gateway.decide(func(r Rules) policy.Decision {
		d := r.Connection(c.name, c.port)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.admitted, c.mode, c.asked = d.Verdict != policy.Deny, d.Mode, d.Verdict == policy.Ask
		return d
	})
	if d.Verdict == policy.Deny {
		c.refuse(denied(d))
		return
	}
	if d.Mode == policy.TCP {
		c.relay(d, nil)
		return
	}

	_ = c.SetDeadline(time.Now().Add(c.gateway.limits.Handshake))
	protocol, err := c.sniff()
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		c.refuse(refuse(codeUnknownProtocol, "no TLS hello or HTTP request came on the connection to %s:%d; if the server speaks first, its rule needs `protocol: tcp`", c.name, c.port))
	case err != nil:
		// The guest left without asking for anything.
	case protocol == protocolOther:
		c.refuse(refuse(codeUnknownProtocol, "the connection to %s:%d is neither TLS nor HTTP; its rule needs `protocol: tcp`", c.name, c.port))
	case protocol == protocolTLS && d.Mode == policy.Passthrough:
		c.passThrough(d)
	default:
		// Plain HTTP shows its Host, so it is inspected under a passthrough rule too.
		c.mu.Lock()
		c.mode = policy.Inspect
		c.mu.Unlock()
		c.inspect(protocol == protocolTLS)
	}
}

type protocol int

const (
	protocolUndecided protocol = iota
	protocolTLS
	protocolHTTP
	protocolOther
)

const (
	tlsHandshakeRecord = 22
	// sniffSize takes most hellos and requests in one read.
	sniffSize = 2048
)

func (c *guestConn) sniff() (protocol, error) {
	start := make([]byte, 0, sniffSize)
	for {
		n, err := c.tcp.Read(start[len(start):cap(start)])
		if err != nil {
			return protocolUndecided, err
		}
		start = start[:len(start)+n]
		if p := classify(start); p != protocolUndecided {
			c.unread = start
			return p, nil
		}
	}
}

// classify names the protocol that opens with start. It only chooses the
// parser and the explanation; it allows nothing.
func classify(start []byte) protocol {
	for i, b := range start {
		switch {
		case i == 0 && b == tlsHandshakeRecord:
			return protocolTLS
		case i > 0 && b == ' ':
			return protocolHTTP
		case i < maxEventMethod && (b|0x20 >= 'a' && b|0x20 <= 'z' || b == '-' || b == '_'):
		default:
			return protocolOther
		}
	}
	return protocolUndecided
}

func (c *guestConn) Read(p []byte) (int, error) {
	if len(c.unread) > 0 {
		n := copy(p, c.unread)
		if c.unread = c.unread[n:]; len(c.unread) == 0 {
			c.unread = nil
		}
		return n, nil
	}
	n, err := c.socket.Read(p)
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, os.ErrDeadlineExceeded) {
		// A reset, unlike an end of stream, means that no reply is wanted.
		c.cancel()
	}
	return n, err
}

// lingerTime is how long a guest may go on sending a body that nobody will read.
const lingerTime = 10 * time.Second

// Close first drains a guest that may still be sending. Closing on unread bytes
// is a reset, and a client that reads only after it has sent would lose its reply.
func (c *guestConn) Close() error {
	if c.linger.Swap(false) && c.tcp.CloseWrite() == nil && c.SetReadDeadline(time.Now().Add(lingerTime)) == nil {
		_, _ = io.Copy(io.Discard, c.tcp)
	}
	defer c.cancel()
	return c.socket.Close()
}

// reset closes the connection so that the guest sees an error, never a clean
// end that it could take for the end of the data.
func (c *guestConn) reset() {
	c.socket.reset()
	c.cancel()
}

func (c *guestConn) describe() Event {
	e := Event{Kind: KindConnection, Host: c.name, Port: c.port}
	if c.name == "" {
		e.Host = c.addr.String()
	}
	return e
}

// refuse records why and then resets the connection, unless it is closed already.
func (c *guestConn) refuse(why *refusal) {
	if c.ctx.Err() == nil {
		c.gateway.record(c.describe(), why)
	}
	c.reset()
}
