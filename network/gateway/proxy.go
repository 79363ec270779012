package gateway

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpproxy"
)

// Proxy is the operator's upstream proxy. Nothing that a guest sends selects
// or configures one.
type Proxy struct {
	// URL is an http or https proxy, with a user and password if it needs
	// them. Empty means the host's HTTPS_PROXY and HTTP_PROXY; "direct" means none.
	URL string
	// NoProxy lists the names and ranges to reach directly. Empty means the
	// host's NO_PROXY.
	NoProxy string
	// ByName gives the proxy names instead of checked addresses, for a proxy
	// that filters by name or a host that cannot resolve outside names. A name
	// that the host sees at a forbidden address is still refused, but the
	// address that the proxy picks is the proxy's to check.
	ByName bool
}

const byNameFix = "the operator can set gateway.proxy_by_name in the config file"

// router chooses between the proxy and a direct connection.
type router struct {
	choose func(*url.URL) (*url.URL, error)
	byName bool
	// lookUp finds the proxy's own addresses, and roots are those that it is trusted by.
	lookUp func(ctx context.Context, host string) ([]netip.Addr, error)
	roots  func() *x509.CertPool
}

func newRouter(s Settings, lookUp func(context.Context, string) ([]netip.Addr, error), roots func() *x509.CertPool) *router {
	c := httpproxy.Config{HTTPProxy: s.HTTPProxy, HTTPSProxy: s.HTTPSProxy, NoProxy: s.NoProxy}
	return &router{choose: c.ProxyFunc(), byName: s.ProxyByName, lookUp: lookUp, roots: roots}
}

// withEnvironment refuses a URL that httpproxy would ignore, and so go direct.
func (p Proxy) withEnvironment() (*httpproxy.Config, error) {
	c := httpproxy.FromEnvironment()
	c.NoProxy = cmp.Or(p.NoProxy, c.NoProxy)
	switch p.URL {
	case "":
	case "direct":
		c.HTTPProxy, c.HTTPSProxy = "", ""
	default:
		c.HTTPProxy, c.HTTPSProxy = p.URL, p.URL
	}
	for _, raw := range []*string{&c.HTTPProxy, &c.HTTPSProxy} {
		if *raw = strings.TrimSpace(*raw); *raw == "" {
			continue
		}
		if !strings.Contains(*raw, "://") {
			*raw = "http://" + *raw
		}
		// The value may hold a password, so the error leaves it out.
		if u, err := url.Parse(*raw); err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
			return c, errors.New("the upstream proxy (from the settings, HTTPS_PROXY or HTTP_PROXY) is not usable: give it as http://HOST:PORT or https://HOST:PORT")
		}
	}
	return c, nil
}

// proxyFor returns the proxy for a name or an address, or nil. Port 80 follows
// HTTP_PROXY and all others HTTPS_PROXY. Loopback is never proxied.
func (r *router) proxyFor(host string, port uint16) *url.URL {
	scheme := "https"
	if port == 80 {
		scheme = "http"
	}
	// choose fails only in CGI mode, which is off.
	proxy, _ := r.choose(&url.URL{Scheme: scheme, Host: hostPort(host, port)})
	return proxy
}

// leavesNameToProxy reports whether a name goes to the proxy under ByName,
// given what resolving it on the host came to.
func (r *router) leavesNameToProxy(proxy *url.URL, addrs []netip.Addr, port uint16, why *refusal) bool {
	if why != nil {
		return proxy != nil && why.code == codeUnresolved
	}
	return proxy != nil && r.proxyFor(addrs[0].String(), port) != nil
}

func hostPort(host string, port uint16) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

func proxyAddress(proxy *url.URL) string {
	port := "80"
	if proxy.Scheme == "https" {
		port = "443"
	}
	return net.JoinHostPort(proxy.Hostname(), cmp.Or(proxy.Port(), port))
}

var errUnresolved = errors.New("the name did not resolve")

func (r *router) dialProxySocket(ctx context.Context, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	addrs, err := r.lookUp(ctx, host)
	if err != nil || len(addrs) == 0 {
		return nil, errUnresolved
	}
	conn, _, err := dialFirst(ctx, addrs, func(ctx context.Context, addr netip.Addr) (net.Conn, error) {
		return dialSocket(ctx, net.JoinHostPort(addr.Unmap().String(), port))
	})
	return conn, err
}

func proxyFailure(err error) *refusal {
	return fail(codeProxy, "the host could not use the operator's proxy: %s", cause(err))
}

// tunnel connects to target through the proxy. The proxy's own address is the
// operator's choice, so the policy does not judge it.
func (r *router) tunnel(ctx context.Context, proxy *url.URL, target string) (net.Conn, error) {
	plain, err := r.dialProxySocket(ctx, proxyAddress(proxy))
	if err != nil {
		return nil, proxyFailure(err)
	}
	conn := plain
	if proxy.Scheme == "https" {
		conn = tls.Client(plain, &tls.Config{ServerName: proxy.Hostname(), RootCAs: r.roots()})
	}
	stop := context.AfterFunc(ctx, func() { plain.Close() })
	status, err := requestTunnel(conn, proxy.User, target)
	if !stop() {
		err = ctx.Err()
	}
	if err == nil && status/100 == 2 {
		return conn, nil
	}
	plain.Close()
	if err != nil {
		return nil, proxyFailure(err)
	}
	why := fail(codeProxy, "the operator's proxy answered %d to CONNECT %s", status, target)
	if status == http.StatusForbidden && !r.byName {
		why.explanation += "; if it only takes names, or no CONNECT to this port, " + byNameFix
	}
	return nil, why
}

func requestTunnel(conn net.Conn, user *url.Userinfo, target string) (status int, err error) {
	req := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: target}, Host: target, Header: http.Header{"User-Agent": {"glovebox"}}}
	if user != nil {
		password, _ := user.Password()
		req.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := req.Write(conn); err != nil {
		return 0, err
	}
	reply, err := http.ReadResponse(bufio.NewReader(byteAtATime{io.LimitReader(conn, maxReplyHeaderBytes)}), req)
	if err != nil {
		return 0, err
	}
	// The body is the tunnel itself, and closing it would read it to its end.
	return reply.StatusCode, nil
}

// byteAtATime keeps a bufio.Reader from reading past the proxy's reply, into
// the greeting of a server that speaks first.
type byteAtATime struct{ r io.Reader }

func (b byteAtATime) Read(p []byte) (int, error) { return b.r.Read(p[:min(len(p), 1)]) }
