package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"net/url"
	"strings"
)

// forward sends an allowed request upstream and its reply to the guest. It
// returns a refusal only while nothing has been written to the guest.
func (x *exchange) forward(in *inspector, inFlight int64) *refusal {
	out := x.outbound()
	if why := x.inject(out); why != nil {
		return why
	}
	key, why := x.route(out, inFlight)
	if why != nil {
		return why
	}
	reply, err := x.send(in, key, out)
	if err != nil {
		if x.ctx.Err() != nil {
			x.record(nil)
			x.abort()
		}
		why := x.failure(err)
		if why.failed && errors.Is(err, errStale) {
			x.dropIfAlone(why)
		}
		return why
	}
	defer reply.Body.Close()
	if x.maskBody {
		if why := maskable(reply); why != nil {
			return why
		}
	}
	if x.mask != nil {
		// A login cookie would be a second credential, and one that the guest holds.
		delete(reply.Header, "Set-Cookie")
	}
	if reply.StatusCode == http.StatusSwitchingProtocols {
		return x.relayWebSocket(out, reply)
	}
	x.relayReply(reply)
	return nil
}

// outbound builds the upstream request. Where it goes and what Host it bears
// come from the connection, and nothing of either from the guest's text.
func (x *exchange) outbound() *http.Request {
	c, r := x.conn, x.r
	u := &url.URL{Scheme: "http", Host: hostPort(c.name, c.port), Path: r.URL.Path, RawPath: r.URL.RawPath, RawQuery: x.query, ForceQuery: r.URL.ForceQuery}
	if x.conn.secure {
		u.Scheme = "https"
	}
	if u.EscapedPath() != x.path {
		// net/url would encode this path afresh, and it must go as it was judged.
		u.Opaque = x.path
	}
	out := &http.Request{Method: r.Method, URL: u, Host: c.name, Header: requestHeader(r)}
	if strings.Contains(r.Host, ":") {
		out.Host = u.Host
	}
	if required := x.terms.ContentType; required != "" {
		// The guest's own can be named in Connection, or have a twin with an underscore.
		dropHeaders(out.Header, []string{"Content-Type"})
		out.Header.Set("Content-Type", required)
	}
	if r.ContentLength != 0 {
		if len(r.Trailer) > 0 {
			out.Trailer = r.Trailer.Clone()
			dropUnforwardable(out.Trailer)
		}
		x.body = &requestBody{exchange: x, trailer: out.Trailer}
		// An HTTP/2 transport that waits for the body does not watch the context.
		context.AfterFunc(x.ctx, func() { x.body.Close() })
		out.Body, out.ContentLength = x.body, r.ContentLength
		// A reply may start before the body ends. HTTP/2 always allows that.
		_ = http.NewResponseController(x.w).EnableFullDuplex()
	}
	return out.WithContext(x.ctx)
}

func (x *exchange) route(out *http.Request, inFlight int64) (poolKey, *refusal) {
	c := x.conn
	key := poolKey{publicOnly: x.terms.PublicOnly}
	if c.secure || x.multiplexed {
		key.window = streamWindow(inFlight)
	}
	router := c.gateway.router
	switch {
	case x.conn.secure:
	case x.multiplexed:
		key.cleartext2 = true
	case router.byName && out.Header.Get("Upgrade") == "":
		// Proxies seldom take a CONNECT to port 80, so plain HTTP goes as a request.
		proxy := router.proxyFor(c.name, c.port)
		if proxy == nil {
			break
		}
		addrs, why := c.gateway.resolve(x.ctx, origin{name: c.name, port: c.port, publicOnly: key.publicOnly})
		if !router.leavesNameToProxy(proxy, addrs, c.port, why) {
			return key, why
		}
		out.Host = strings.TrimSuffix(out.URL.Host, ":80")
		if out.URL.Opaque != "" {
			out.URL.Opaque = "//" + out.Host + out.URL.Opaque
		}
		key.proxied = true
	}
	return key, nil
}

func (x *exchange) failure(err error) *refusal {
	c := x.conn
	var why *refusal
	var untrusted *tls.CertificateVerificationError
	switch {
	case errors.As(err, &why):
		return why
	case c.gateway.meter.spent() != nil:
		return c.gateway.meter.spent()
	case errors.As(err, &untrusted):
		return fail(codeCertificate, "the host does not trust the certificate of %s:%d (%v); for a private CA, the operator can add it to the host's trust or to SSL_CERT_FILE", c.name, c.port, untrusted.Err)
	}
	return fail(codeUpstream, "%s:%d is allowed, but gave no whole reply: %s", c.name, c.port, cause(err))
}
