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
	// maxIdleUpstreams is for each pool.
	maxIdleUpstreams = 128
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

func (in *inspector) pool(key poolKey) *http.Transport {
	t, ok := in.pools.Load(key)
	if !ok {
		t, _ = in.pools.LoadOrStore(key, in.newPool(key))
	}
	return t.(*http.Transport)
}

func (in *inspector) newPool(key poolKey) *http.Transport {
	g := in.gateway
	t := &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			return g.dialOrigin(ctx, address, key.publicOnly)
		},
		TLSClientConfig:        &tls.Config{RootCAs: g.roots(), ClientSessionCache: tls.NewLRUClientSessionCache(32)},
		Protocols:              new(http.Protocols),
		HTTP2:                  &http.HTTP2Config{MaxReceiveBufferPerStream: key.window, SendPingTimeout: 5 * time.Minute},
		DisableCompression:     true,
		TLSHandshakeTimeout:    dialTimeout,
		ExpectContinueTimeout:  time.Second,
		IdleConnTimeout:        upstreamIdleTime,
		MaxIdleConns:           maxIdleUpstreams,
		MaxIdleConnsPerHost:    maxIdleUpstreams,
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
		conn, err := g.dialProxySocket(ctx, address)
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
