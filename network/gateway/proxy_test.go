package gateway

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"glovebox/network/policy"
)

// newProxy is a corporate proxy that knows the addresses in inside. It answers
// plain requests itself.
func newProxy(t *testing.T, inside map[string]netip.Addr) *fixture {
	return newProxyAt(t, freshAddress(), inside)
}

func newProxyAt(t *testing.T, addr netip.Addr, inside map[string]netip.Addr) *fixture {
	return newFixture(t, addr, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Proxy-Authorization") != "Basic b3A6cHc=" {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		if r.Method != http.MethodConnect {
			fmt.Fprint(w, "proxied ", r.RequestURI)
			return
		}
		name, port, _ := net.SplitHostPort(r.Host)
		if addr, ok := inside[name]; ok {
			name = addr.String()
		}
		up, err := net.Dial("tcp", net.JoinHostPort(name, port))
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		defer up.Close()
		var greeting string
		if port == "5432" {
			// It leaves in one segment with the proxy's own reply.
			greeting, _ = bufio.NewReader(up).ReadString('\n')
		}
		conn, _, _ := w.(http.Hijacker).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n"+greeting)
		go func() { _, _ = io.Copy(up, conn); _ = up.(*net.TCPConn).CloseWrite() }()
		_, _ = io.Copy(conn, up)
	}, func(s *http.Server) {
		s.TLSConfig.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return originCA.Issue("localhost") }
	})
}

func (r *rig) restart(lines string, p Proxy) {
	r.gateway.Close()
	r.config.Proxy = p
	r.serve(lines)
}

func (f *fixture) targets() (all []string) {
	for _, r := range f.log() {
		all = append(all, r.RequestURI)
	}
	return all
}

func TestProxyIsGivenCheckedAddresses(t *testing.T) {
	const lines = "allow: [\"*.example.com\", {host: db.example.net, ports: [5432], protocol: tcp}]"
	r := newRig(t, lines)
	proxy := newProxy(t, nil)
	t.Setenv("HTTPS_PROXY", "op:pw@"+proxy.addr.String())
	t.Setenv("http_proxy", "http://op:pw@"+proxy.addr.String()+":80")
	api, byRange := r.origin("api.example.com", hello), r.origin("range.example.com", hello)
	t.Setenv("NO_PROXY", "direct.example.com,"+byRange.addr.String()+"/32")
	r.restart(lines, Proxy{})
	r.origin("direct.example.com", hello)
	db := r.tcpOrigin("db.example.net", 5432, func(c *net.TCPConn) { fmt.Fprintln(c, "ready"); echo(c) })
	r.point("private.example.com", netip.MustParseAddr("192.168.7.9"))

	c := r.client(1)
	for _, url := range []string{"https://api.example.com/", "http://api.example.com/", "https://direct.example.com/", "https://range.example.com/"} {
		contains(t, get(t, c, url, 200, "Proxy-Authorization", "Basic mine"), "hello from")
	}
	equal(t, "the proxy's password at the origin", api.last().Header.Get("Proxy-Authorization"), "")
	conn := r.dial("db.example.net:5432")
	expect(t, conn, "ready\n")
	roundTrip(t, conn, "query")
	get(t, c, "https://private.example.com/", 403)
	r.wantCode(policy.CodeAddress)
	get(t, c, "https://unknown.example.com/", 502)
	equal(t, "the proxy's log", fmt.Sprint(proxy.targets()), fmt.Sprintf("[%s:443 %[1]s:80 %s:5432]", api.addr, db.addr))

	r.restart(lines, Proxy{URL: "direct"})
	get(t, r.client(1), "https://api.example.com/", 200)
	equal(t, "requests at the proxy", len(proxy.log()), 3)
}

func TestProxyIsGivenNames(t *testing.T) {
	const lines = `allow: ["*.example.com"]`
	r := newRig(t, lines)
	// Only the proxy can resolve this name.
	api := newFixture(t, freshAddress(), hello)
	proxy := newProxy(t, map[string]netip.Addr{"api.example.com": api.addr})
	r.restart(lines, Proxy{URL: "http://op:pw@" + proxy.addr.String()})
	contains(t, get(t, r.client(1), "https://api.example.com/", 502), "gateway.proxy_by_name")
	r.restart(lines, Proxy{URL: "http://op:pw@" + proxy.addr.String(), ByName: true})
	r.point("private.example.com", netip.MustParseAddr("192.168.7.9"))

	c := r.client(1)
	equal(t, "over TLS", get(t, c, "https://api.example.com/", 200), "hello from api.example.com")
	equal(t, "in the clear", get(t, c, "http://api.example.com/a%2fb?c", 200), "proxied http://api.example.com/a%2fb?c")
	_, body := raw(t, r.dial("api.example.com:80"), "GET /a|b HTTP/1.1\nHost: api.example.com")
	equal(t, "a path that net/url would encode", body, "proxied http://api.example.com/a|b")
	get(t, c, "https://private.example.com/", 403)
	get(t, c, "http://private.example.com/", 403)
	equal(t, "requests at the proxy", len(proxy.log()), 3)
	equal(t, "the tunnel", proxy.targets()[0], "api.example.com:443")
}

func TestProxyOverTLS(t *testing.T) {
	r := newRig(t, apiAndDB)
	proxy := newProxyAt(t, netip.MustParseAddr("127.0.0.1"), nil)
	r.restart(apiAndDB, Proxy{URL: "https://op:pw@localhost"})
	r.origin("api.example.com", hello)
	r.tcpOrigin("db.example.com", 5432, func(c *net.TCPConn) { fmt.Fprintln(c, "ready"); echo(c) })
	get(t, r.client(2), "https://api.example.com/", 200)
	conn := r.dial("db.example.com:5432")
	fmt.Fprint(conn, "last words")
	must(t, conn.CloseWrite())
	all, err := io.ReadAll(conn)
	must(t, err)
	equal(t, "the relay", string(all), "ready\nlast words")
	equal(t, "requests at the proxy", len(proxy.log()), 2)
}

func TestBrokenProxyIsNeverBypassed(t *testing.T) {
	r := newRig(t, apiAndDB)
	f, proxy := r.origin("api.example.com", hello), newProxy(t, nil)
	for url, valid := range map[string]bool{
		"http://op:hunter2@" + proxy.addr.String():     true,
		"http://op:hunter2@" + freshAddress().String(): true,
		"socks5://op:hunter2@" + proxy.addr.String():   false,
		"http://op:hunter2@[":                          false,
	} {
		err := Config{Proxy: Proxy{URL: url}}.Validate()
		equal(t, url+" is valid", err == nil, valid)
		all := fmt.Sprint(err)
		if valid {
			r.restart(apiAndDB, Proxy{URL: url})
			all = fmt.Sprint(get(t, r.client(1), "https://api.example.com/", 502), r.wantCode(codeProxy))
		}
		if strings.Contains(all, "hunter2") {
			t.Errorf("the proxy's password is in %s", all)
		}
	}
	f.wantUntouched()
}
