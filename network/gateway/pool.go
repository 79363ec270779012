package gateway

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

const (
	maxReplyHeaderBytes = 256 << 10
	upstreamIdleTime    = 30 * time.Second
	// maxIdleUpstreams is for each shared pool, and maxOwnIdle for each of a guest connection's own.
	maxIdleUpstreams = 128
	maxOwnIdle       = 8
)

// poolKey is what, beside a name and a port, requests must have in common to
// share an upstream connection.
type poolKey struct {
	// With neither of these, TLS negotiates the version and plain HTTP is 1.1.
	// cleartext2 is for a guest that speaks HTTP/2 without TLS, and proxied for
	// plain HTTP through a proxy that is given names.
	cleartext2, proxied bool
	publicOnly          bool
	window              int
}

func (in *inspector) sharedPool(key poolKey) *http.Transport {
	t, ok := in.pools.Load(key)
	if !ok {
		t, _ = in.pools.LoadOrStore(key, in.newPool(key, maxIdleUpstreams))
	}
	return t.(*http.Transport)
}

// ownPool's connections serve c alone, and end with it.
func (in *inspector) ownPool(c *guestConn, key poolKey) *http.Transport {
	t, ok := c.pools.Load(key)
	if !ok {
		t, _ = c.pools.LoadOrStore(key, closeWith(c.ctx, in.newPool(key, maxOwnIdle)))
	}
	return t.(*http.Transport)
}

// closeWith ends t's connections with owner, even those that t has yet to find idle.
func closeWith(owner context.Context, t *http.Transport) *http.Transport {
	dial := t.DialContext
	t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err == nil {
			stop := context.AfterFunc(owner, func() {
				t.CloseIdleConnections() // These end their TLS in good order.
				conn.Close()
			})
			context.AfterFunc(conn.(*upstreamConn).ctx, func() { stop() })
		}
		return conn, err
	}
	return t
}

func (in *inspector) newPool(key poolKey, maxIdle int) *http.Transport {
	g := in.gateway
	t := &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			return g.dialOrigin(ctx, address, key.publicOnly)
		},
		TLSClientConfig:        &tls.Config{RootCAs: g.roots(), ClientSessionCache: in.sessions},
		Protocols:              new(http.Protocols),
		HTTP2:                  &http.HTTP2Config{MaxReceiveBufferPerStream: key.window, SendPingTimeout: 5 * time.Minute},
		DisableCompression:     true,
		TLSHandshakeTimeout:    dialTimeout,
		ExpectContinueTimeout:  time.Second,
		IdleConnTimeout:        upstreamIdleTime,
		MaxIdleConns:           maxIdle,
		MaxIdleConnsPerHost:    maxIdle,
		MaxResponseHeaderBytes: maxReplyHeaderBytes,
	}
	t.Protocols.SetHTTP1(!key.cleartext2)
	t.Protocols.SetHTTP2(!key.cleartext2 && !key.proxied)
	t.Protocols.SetUnencryptedHTTP2(key.cleartext2)
	if key.proxied {
		t.DialContext = g.dialProxy
		t.Proxy = func(r *http.Request) (*url.URL, error) {
			c := r.Context().Value(connKey{}).(*guestConn)
			return g.router.proxyFor(c.name, c.port), nil
		}
	}
	return t
}

// dialOrigin is given the address of a URL that the gateway itself built from
// a connection's name and port.
func (g *Gateway) dialOrigin(ctx context.Context, address string, publicOnly bool) (net.Conn, error) {
	name, portText, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return nil, err
	}
	u, why := g.dial(ctx, origin{name: name, port: uint16(port), publicOnly: publicOnly})
	if why != nil {
		return nil, why
	}
	return u, nil
}

func (g *Gateway) dialProxy(ctx context.Context, _, address string) (net.Conn, error) {
	u, why := g.connect(ctx, func(ctx context.Context) (net.Conn, origin, *refusal) {
		conn, err := g.router.dialProxySocket(ctx, address)
		if err != nil {
			return nil, origin{}, proxyFailure(err)
		}
		return conn, origin{}, nil
	})
	if why != nil {
		return nil, why
	}
	return u, nil
}
