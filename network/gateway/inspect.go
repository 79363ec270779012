package gateway

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

const (
	maxRequestHeaderBytes = 64 << 10
	guestIdleTime         = 10 * time.Minute
	maxLeaves             = 256
	// leafRenewal is how long before its end a certificate is replaced.
	leafRenewal = 7 * 24 * time.Hour
)

// inspector terminates TLS and serves HTTP.
type inspector struct {
	gateway *Gateway
	tls     *tls.Config
	server  *http.Server
	// pools maps a poolKey to the *http.Transport that all connections share.
	pools sync.Map
	// sessions lets a new upstream connection resume TLS.
	sessions tls.ClientSessionCache

	mu     sync.Mutex // guards leaves
	leaves map[string]*tls.Certificate
}

type connKey struct{}

func (g *Gateway) getInspector() *inspector {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.inspector == nil {
		g.inspector = newInspector(g)
	}
	return g.inspector
}

func newInspector(g *Gateway) *inspector {
	in := &inspector{gateway: g, sessions: tls.NewLRUClientSessionCache(64), leaves: map[string]*tls.Certificate{}}
	in.tls = &tls.Config{
		NextProtos: []string{"h2", "http/1.1", "http/1.0"},
		// Small first records help on a slow link, and the guest's is not.
		DynamicRecordSizingDisabled: true,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return in.leaf(hello.Conn.(*guestConn))
		},
	}
	withoutHTTP2 := in.tls.Clone()
	withoutHTTP2.NextProtos = in.tls.NextProtos[1:]
	// Unlike GetCertificate, this is called on a resumed session too.
	in.tls.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		c := hello.Conn.(*guestConn)
		why := c.checkSNI(hello.ServerName)
		if why == nil && slices.Contains(hello.SupportedProtos, "h2") {
			optional := slices.Contains(hello.SupportedProtos, "http/1.1")
			if why = c.admitHTTP2(optional); why != nil && optional {
				return withoutHTTP2, nil
			}
		}
		if why != nil {
			g.record(c.describe(), why)
			return nil, why
		}
		return nil, nil
	}
	in.server = &http.Server{
		Handler:                      in,
		Protocols:                    new(http.Protocols),
		HTTP2:                        &http.HTTP2Config{MaxConcurrentStreams: maxStreams, MaxReceiveBufferPerConnection: 512 << 10, MaxReceiveBufferPerStream: 256 << 10, MaxReadFrameSize: 64 << 10},
		ReadHeaderTimeout:            g.limits.Handshake,
		IdleTimeout:                  guestIdleTime,
		MaxHeaderBytes:               maxRequestHeaderBytes,
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     log.New(panicLog{g.logger}, "", 0),
		ConnContext: func(_ context.Context, conn net.Conn) context.Context {
			c := asGuestConn(conn)
			return context.WithValue(c.ctx, connKey{}, c)
		},
		ConnState: func(conn net.Conn, state http.ConnState) {
			if state == http.StateActive {
				asGuestConn(conn).spoke.Store(true)
			}
		},
	}
	in.server.Protocols.SetHTTP1(true)
	in.server.Protocols.SetHTTP2(true)
	in.server.Protocols.SetUnencryptedHTTP2(true)

	return in
}

func (in *inspector) leaf(c *guestConn) (*tls.Certificate, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if leaf := in.leaves[c.name]; leaf != nil && time.Until(leaf.Leaf.NotAfter) > leafRenewal {
		return leaf, nil
	}
	leaf, err := in.gateway.engine.Certificate(c.ctx, c.name, c.port)
	if err != nil {
		why := refuse(codeInternal, "the host gave no certificate for %s; see the daemon's log", c.name)
		in.gateway.record(c.describe(), why)
		return nil, why
	}
	if len(in.leaves) >= maxLeaves {
		clear(in.leaves)
	}
	in.leaves[c.name] = leaf
	return leaf, nil
}

// inspect serves HTTP on c until it is closed.
func (c *guestConn) inspect(secure bool) {
	in := c.gateway.getInspector()
	var conn net.Conn = c
	if secure {
		terminated := tls.Server(c, in.tls)
		err := terminated.Handshake()
		if errors.As(err, new(*refusal)) {
			return
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			c.refuse(c.handshakeTimeout())
			return
		}
		if err != nil {
			c.refuse(refuse(codeHandshake, "the client did not finish TLS with the gateway for %s:%d; if it pins certificates, has its own trust store or does not speak HTTP, the rule needs `tls: passthrough`", c.name, c.port))
			return
		}
		conn, c.secure = terminated, true
	} else if bytes.HasPrefix(c.unread, []byte(http2Opening)) {
		if why := c.admitHTTP2(false); why != nil {
			c.refuse(why)
			return
		}
	}
	_ = c.SetDeadline(time.Time{})
	// Serve starts the connection, and returns on the listener's second Accept.
	_ = in.server.Serve(&oneConn{conn: conn})
	<-c.ctx.Done()
	// An HTTP/2 client speaks before it has a request.
	if c.spoke.Load() && !c.understood.Load() && c.gateway.ctx.Err() == nil && !c.http2 {
		c.gateway.record(c.describe(), refuse(codeBadRequest, "no valid HTTP request came on the connection to %s:%d; another protocol needs `tls: passthrough` or `protocol: tcp` on its rule", c.name, c.port))
	}
}

func asGuestConn(conn net.Conn) *guestConn {
	for {
		if c, ok := conn.(*guestConn); ok {
			return c
		}
		conn = conn.(*tls.Conn).NetConn()
	}
}

// oneConn is a listener with one connection to give.
type oneConn struct{ conn net.Conn }

func (l *oneConn) Accept() (net.Conn, error) {
	conn := l.conn
	if l.conn = nil; conn == nil {
		return nil, io.EOF
	}
	return conn, nil
}

func (l *oneConn) Close() error   { return nil }
func (l *oneConn) Addr() net.Addr { return &net.TCPAddr{} }

// panicLog passes net/http's reports of a panic to the log. Its other messages
// are about the guest's mistakes: they quote the guest, who could flood the log.
type panicLog struct{ logger hclog.Logger }

func (l panicLog) Write(p []byte) (int, error) {
	if bytes.HasPrefix(p, []byte("http: panic")) || bytes.HasPrefix(p, []byte("http2: panic")) {
		l.logger.Error("the gateway panicked", "report", string(p))
	}
	return len(p), nil
}
