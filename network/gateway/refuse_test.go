package gateway

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"glovebox/network/policy"
)

func handshake(conn net.Conn, sni string) error {
	return tls.Client(conn, &tls.Config{ServerName: sni, InsecureSkipVerify: true}).Handshake()
}

func TestGuestCannotChooseTheAddress(t *testing.T) {
	r := newRig(t, "allow: [api.example.com, other.example.com]")
	allowed, forbidden := r.origin("api.example.com", hello), r.origin("evil.example.net", hello)

	// A forged reply, and a query that carries its own answer.
	record, err := dns.NewRR("api.example.com. 60 IN A " + forbidden.addr.String())
	must(t, err)
	forged := new(dns.Msg).SetQuestion("api.example.com.", dns.TypeA)
	forged.Answer = []dns.RR{record}
	reply, err := r.exchange("udp", "198.19.255.1", forged)
	must(t, err)
	contains(t, reply.Answer[0].String(), "198.18.0.1")
	forged.Response = true
	if _, err := r.exchange("tcp", "198.19.255.1", forged); err == nil {
		t.Error("a forged reply was answered")
	}

	for _, addr := range []string{forbidden.addr.String(), allowed.addr.String(), "198.18.9.9", "198.19.255.1"} {
		for _, port := range []string{":80", ":443"} {
			r.wantReset(addr+port, "GET / HTTP/1.1\r\nHost: api.example.com\r\n\r\n")
			equal(t, "host", r.wantCode(codeBareAddress).Host, addr)
		}
	}
	if handshake(r.dial("other.example.com:443"), "api.example.com") == nil {
		t.Error("one allowed name was served on another's address")
	}
	r.wantCode(codeSNIMismatch)

	get(t, r.client(1), "https://api.example.com/", 200)
	allowed.wantLog("api.example.com/")
	forbidden.wantUntouched()
}

func TestSNIMustNameTheAddress(t *testing.T) {
	for _, mode := range []string{"inspect", "passthrough"} {
		t.Run(mode, func(t *testing.T) {
			r := newRig(t, "allow: [{host: api.example.com, tls: "+mode+"}]")
			front := r.origin("api.example.com", hello)
			for sni, code := range map[string]string{
				"evil.example.net":            codeSNIMismatch,
				"api.example.com\x00.evil.io": codeSNIMismatch,
				"\uff41pi.example.com":        codeSNIMismatch,
				"[api.example.com]":           codeSNIMismatch,
				"":                            codeNoSNI,
			} {
				if handshake(r.dial("api.example.com:443"), sni) == nil {
					t.Errorf("SNI %q was served", sni)
				}
				r.wantCode(code)
			}
			front.wantUntouched()
			must(t, handshake(r.dial("api.example.com:443"), "API.Example.com"))
		})
	}
}

// oneSession offers the same TLS session to every server name.
type oneSession struct{ state *tls.ClientSessionState }

func (s *oneSession) Get(string) (*tls.ClientSessionState, bool) { return s.state, s.state != nil }
func (s *oneSession) Put(_ string, state *tls.ClientSessionState) {
	if state != nil {
		s.state = state
	}
}

func TestSNIIsCheckedOnResumption(t *testing.T) {
	r := newRig(t, "allow: [api.example.com]")
	r.origin("api.example.com", hello)
	config := &tls.Config{ServerName: "api.example.com", InsecureSkipVerify: true, ClientSessionCache: new(oneSession)}
	for _, resumed := range []bool{false, true} {
		conn := tls.Client(r.dial("api.example.com:443"), config)
		raw(t, conn, "GET / HTTP/1.1\nHost: api.example.com")
		equal(t, "resumed", conn.ConnectionState().DidResume, resumed)
	}
	config.ServerName = "evil.example.net"
	if tls.Client(r.dial("api.example.com:443"), config).Handshake() == nil {
		t.Error("a resumed session was served under another name")
	}
	r.wantCode(codeSNIMismatch)
}

func TestEveryRequestMustNameTheConnection(t *testing.T) {
	r := newRig(t, "allow: [api.example.com, other.example.com]")
	front := r.origin("api.example.com", hello)
	var want []string
	for _, conn := range []net.Conn{r.dialTLS("api.example.com"), r.dial("api.example.com:80")} {
		for _, c := range []struct{ head, code string }{
			{"GET /ok HTTP/1.1\nHost: api.example.com", ""},
			{"GET / HTTP/1.1\nHost: evil.example.net", codeHostMismatch},
			{"GET / HTTP/1.1\nHost: other.example.com", codeHostMismatch},
			{"GET / HTTP/1.1\nHost: api.example.com:8080", codeHostMismatch},
			{"GET / HTTP/1.1\nHost: [api.example.com]", codeHostMismatch},
			{"GET / HTTP/1.1\nHost: api.example.com..", codeHostMismatch},
			{"GET / HTTP/1.1\nHost: ", codeHostMismatch},
			{"GET http://evil.example.net/ HTTP/1.1\nHost: api.example.com", codeHostMismatch},
			{"GET http://api.example.com@evil.example.net/ HTTP/1.1\nHost: api.example.com", codeHostMismatch},
			{"GET /a#/b HTTP/1.1\nHost: api.example.com", codeBadRequest},
			{"OPTIONS * HTTP/1.1\nHost: api.example.com", codeBadRequest},
			{"CONNECT evil.example.net:443 HTTP/1.1\nHost: api.example.com", codeConnect},
			{"CONNECT api.example.com:443 HTTP/1.1\nHost: api.example.com", codeConnect},
			{"GET /ok HTTP/1.1\nHost: API.Example.COM.", ""},
			// RFC 9112 has an absolute target replace the Host header.
			{"GET http://api.example.com/ok HTTP/1.1\nHost: evil.example.net", ""},
		} {
			status, body := raw(t, conn, c.head)
			equal(t, c.head, status == 200, c.code == "")
			if c.code == "" {
				want = append(want, "api.example.com/ok")
			} else {
				contains(t, body, r.wantCode(c.code).Explanation)
			}
		}
	}
	for _, head := range []string{"Host: api.example.com\nHost: evil.example.net", "Host: api.example.com\x00", "Host: \uff41pi.example.com"} {
		status, _ := raw(t, r.dialTLS("api.example.com"), "GET / HTTP/1.1\n"+head)
		equal(t, head, status, 400)
	}
	front.wantLog(want...)
	r.awaitEvent(func(e Event) bool { return e.Code == codeBadRequest && e.Kind == KindConnection })
	r.with(func() {
		for _, name := range r.resolved {
			equal(t, "the name that was resolved", name, "api.example.com")
		}
	})
}

func TestEveryHTTP2StreamMustNameTheConnection(t *testing.T) {
	r := newRig(t, "allow: [api.example.com]")
	front := r.origin("api.example.com", hello, http1Only)
	conn := tls.Client(r.dial("api.example.com:443"), &tls.Config{ServerName: "api.example.com", RootCAs: gatewayRoots, NextProtos: []string{"h2"}})
	fmt.Fprint(conn, http2.ClientPreface)
	framer := http2.NewFramer(conn, conn)
	framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	must(t, framer.WriteSettings())
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for i, c := range []struct {
		fields []string
		served bool
	}{
		{[]string{":path", "/ok", ":authority", "api.example.com"}, true},
		{[]string{":path", "/", ":authority", "evil.example.net"}, false},
		{[]string{":path", "/", ":authority", "api.example.com", "host", "evil.example.net"}, false},
		{[]string{":path", "/", "host", "evil.example.net"}, false},
		{[]string{":path", "http://evil.example.net/", ":authority", "api.example.com"}, false},
		{[]string{":path", "/ HTTP/1.1", ":authority", "api.example.com"}, false},
		{[]string{":path", "/ok", ":authority", "api.example.com"}, true},
	} {
		block.Reset()
		fields := append([]string{":method", "GET", ":scheme", "https"}, c.fields...)
		for j := 0; j < len(fields); j += 2 {
			must(t, encoder.WriteField(hpack.HeaderField{Name: fields[j], Value: fields[j+1]}))
		}
		id := uint32(2*i + 1)
		must(t, framer.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: block.Bytes(), EndStream: true, EndHeaders: true}))
		for status := ""; status == ""; {
			frame, err := framer.ReadFrame()
			must(t, err)
			if headers, ok := frame.(*http2.MetaHeadersFrame); ok {
				status = headers.PseudoValue("status")
			} else if frame.Header().Type == http2.FrameRSTStream && frame.Header().StreamID == id {
				status = "reset"
			}
			if status != "" {
				equal(t, fmt.Sprint(c.fields, " got ", status), status == "200", c.served)
			}
		}
	}
	front.wantLog("api.example.com/ok", "api.example.com/ok")
}

func TestForwardingHeadersAreDropped(t *testing.T) {
	r := newRig(t, "allow: [api.example.com]")
	front := r.origin("api.example.com", hello, http1Only)
	head := "GET / HTTP/1.1\nHost: api.example.com\nX-Kept: yes\nConnection: Upgrade, X-Hop\nUpgrade: h2c"
	for _, name := range strings.Fields("Forwarded X-Forwarded-Host X-Forwarded-For x_forwarded_host X-Original-URL X-Rewrite-URL X-Host X-Real-IP Proxy-Authorization X-Hop HTTP2-Settings X_HTTP_Method_Override") {
		head += "\n" + name + ": evil.example.net"
	}
	raw(t, r.dialTLS("api.example.com"), head)
	equal(t, "headers", fmt.Sprint(front.last().Header), "map[X-Kept:[yes]]")
}

func TestOtherPortsAndProtocolsAreRefused(t *testing.T) {
	r := newRig(t, "allow: [{host: api.example.com, ports: [8080]}]", func(c *Config) { c.Limits.Handshake = time.Second })
	f := r.origin("api.example.com", hello)
	f.serveTCP(8080, echo)
	for _, port := range []string{"80", "443"} {
		r.wantReset("api.example.com:"+port, "GET / HTTP/1.1\r\nHost: api.example.com\r\n\r\n")
		contains(t, r.wantCode(policy.CodePort).Explanation, port)
	}
	for _, first := range []string{"SSH-2.0-OpenSSH_9.2\r\n", "\x00\x00\x00\x08\x04\xd2\x16\x2f", ""} {
		r.wantReset("api.example.com:8080", first)
		contains(t, r.wantCode(codeUnknownProtocol).Explanation, "protocol: tcp")
	}
	f.wantUntouched()
}

func TestAllowedNameAtAForbiddenAddress(t *testing.T) {
	for _, c := range []struct{ kind, resolves string }{
		{"loopback", "127.0.0.9"},
		{"private", "192.168.7.7"},
		{"link-local", "169.254.7.7"},
		{"CGNAT", "100.64.7.7"},
		{"the host's own", "192.31.196.7"},
		{"IPv4-mapped", "::ffff:192.168.7.8"},
		{"IPv6 loopback", "::1"},
		{"NAT64", "64:ff9b::c0a8:707"},
		{"6to4", "2002:c0a8:707::1"},
		{"Teredo", "2001:0:c0a8:707::3f57:f8f8"},
	} {
		t.Run(c.kind, func(t *testing.T) {
			r := newRig(t, "allow: [api.example.com, {host: pinned.example.com, tls: passthrough}, {host: db.example.com, ports: [80], protocol: tcp}]")
			addr := netip.MustParseAddr(c.resolves)
			if err := addHostAddress(netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen()).String()); err != nil {
				t.Skip("this kernel cannot hold the address:", err)
			}
			forbidden := newFixture(t, addr.Unmap(), hello)
			for _, name := range []string{"api.example.com", "pinned.example.com", "db.example.com"} {
				r.point(name, addr)
			}
			for _, url := range []string{"https://api.example.com/", "http://api.example.com/"} {
				contains(t, get(t, r.client(1), url, 403), addr.Unmap().String())
				r.wantCode(policy.CodeAddress)
			}
			if handshake(r.dial("pinned.example.com:443"), "pinned.example.com") == nil {
				t.Error("passthrough reached it")
			}
			r.wantCode(policy.CodeAddress)
			r.wantReset("db.example.com:80", "")
			r.wantCode(policy.CodeAddress)
			forbidden.wantUntouched()
		})
	}
}

func TestNameThatTurnsPrivateLater(t *testing.T) {
	r := newRig(t, "allow: [api.example.com]")
	allowed := r.origin("api.example.com", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Connection", "close") })
	forbidden := newFixture(t, netip.MustParseAddr("127.0.0.10"), hello)
	c := r.client(1)
	get(t, c, "http://api.example.com/before", 200)
	r.point("api.example.com", forbidden.addr)
	get(t, c, "http://api.example.com/after", 403)
	r.point("api.example.com", forbidden.addr, allowed.addr)
	get(t, c, "http://api.example.com/mixed", 200)
	r.with(func() { equal(t, "lookups, one for each dial", len(r.resolved), 3) })
	allowed.wantLog("api.example.com/before", "api.example.com/mixed")
	forbidden.wantUntouched()
}

func TestRedirectIsHandedToTheGuest(t *testing.T) {
	r := newRig(t, "allow: [api.example.com]")
	forbidden := r.origin("evil.example.net", hello)
	r.origin("api.example.com", http.RedirectHandler("https://evil.example.net/x", http.StatusFound).ServeHTTP)
	c := r.client(2)
	reply, _ := do(t, c, request(t, "GET", "https://api.example.com/", nil))
	equal(t, "location", reply.Header.Get("Location"), "https://evil.example.net/x")
	c.CheckRedirect = nil
	if _, err := c.Get("https://api.example.com/"); err == nil {
		t.Error("the guest could follow it")
	}
	equal(t, "the refused host", r.wantCode(policy.CodeNoRule).Host, "evil.example.net")
	forbidden.wantUntouched()
}

func TestMethodAndPathRules(t *testing.T) {
	r := newRig(t, `allow: [{host: api.example.com, methods: [GET], paths: ["/v1/**"]}]`)
	f := r.origin("api.example.com", hello)
	conn := r.dialTLS("api.example.com")
	for _, head := range []string{
		"GET /admin", "POST /v1/a", "GET /v1/../admin", "GET /v1/%2e%2e/admin", "GET /v1/..%2fadmin", "GET /v1/..%5cadmin",
		"GET /v1%2fa", "GET //v1/a", "GET /v1//../admin", "GET /v1/%252e%252e/admin", "GET /v1/..;/admin",
	} {
		status, _ := raw(t, conn, head+" HTTP/1.1\nHost: api.example.com")
		equal(t, head, status, 403)
	}
	status, _ := raw(t, conn, "GET /v1/a HTTP/1.1\nHost: api.example.com\nX-HTTP-Method-Override: DELETE")
	equal(t, "a claimed method", status, 403)
	f.wantUntouched()
	status, _ = raw(t, conn, "GET /v1/a HTTP/1.1\nHost: api.example.com")
	equal(t, "an allowed request", status, 200)
}

func TestBodyCannotSmuggleARequest(t *testing.T) {
	r := newRig(t, `allow: [{host: api.example.com, paths: ["/ok"]}]`)
	f := r.origin("api.example.com", hello, http1Only)
	conn := r.dialTLS("api.example.com")
	hidden := "0\r\n\r\nGET /admin HTTP/1.1\r\nHost: api.example.com\r\n\r\n"
	fmt.Fprintf(conn, "POST /ok HTTP/1.1\r\nHost: api.example.com\r\nContent-Length: %d\r\nTransfer-Encoding: chunked\r\n\r\n%s", len(hidden), hidden)
	fmt.Fprint(conn, "GET /ok HTTP/1.1\r\nHost: api.example.com\r\nConnection: close\r\n\r\n")
	_, _ = io.Copy(io.Discard, conn)
	for _, got := range f.log() {
		equal(t, "path", got.URL.Path, "/ok")
	}
	equal(t, "Content-Length beside chunks", f.log()[0].Header.Get("Content-Length"), "")
}

func TestUntrustedUpstreamGetsNoRequest(t *testing.T) {
	r := newRig(t, "allow: [{host: api.example.com, credential: {secret: token}}]")
	for _, issue := range []func() (*tls.Certificate, error){
		func() (*tls.Certificate, error) { return gatewayCA.Issue("api.example.com") },
		func() (*tls.Certificate, error) { return originCA.Issue("other.example.com") },
	} {
		f := r.origin("api.example.com", hello, func(s *http.Server) {
			s.TLSConfig.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return issue() }
		})
		contains(t, get(t, r.client(2), "https://api.example.com/", 502), "SSL_CERT_FILE")
		r.wantCode(codeCertificate)
		f.wantLog()
	}
}

func TestAbsentMeansDenied(t *testing.T) {
	const lines = "allow: [api.example.com]"
	r := newRig(t, lines)
	f := r.origin("api.example.com", hello)
	addr := r.address("api.example.com")
	for name, change := range map[string]func(){
		"no policy":            func() { r.setPolicy(nil) },
		"a narrower ceiling":   func() { r.ceiling = network(t, "allow: [other.example.com]"); r.setPolicy(network(t, lines)) },
		"an error in deciding": func() { r.gateway.SetRules(Rules{Unreadable: true}) },
	} {
		change()
		equal(t, name, r.query("api.example.com", dns.TypeA).Rcode, dns.RcodeNameError)
		r.wantReset(addr+":80", "GET / HTTP/1.1\r\nHost: api.example.com\r\n\r\n")
		r.ceiling = nil
		r.setPolicy(network(t, lines))
	}
	f.wantUntouched()
	get(t, r.client(1), "http://api.example.com/", 200)
}

func TestDenialsExplainThemselves(t *testing.T) {
	eachVersion(t, func(t *testing.T, major int) {
		r := newRig(t, `allow: [{host: api.example.com, methods: [GET]}]`)
		reply, body := do(t, r.client(major), request(t, "PUT", "https://api.example.com/upload?key=private", strings.NewReader("private")))
		e := r.wantCode(policy.CodeRequest)
		equal(t, "status", reply.StatusCode, 403)
		contains(t, body, policy.Suggest("api.example.com", 443, "PUT", "/upload"))
		equal(t, "event", e, Event{Kind: KindRequest, Host: "api.example.com", Port: 443, Method: "PUT", Path: "/upload", Status: 403, Rule: e.Rule, Code: e.Code, Explanation: e.Explanation})
		if strings.Contains(e.Explanation, "private") {
			t.Errorf("the explanation holds the query or the body: %s", e.Explanation)
		}

		if _, err := r.passthroughClient().Get("https://api.example.com/"); err == nil {
			t.Fatal("a client that pins certificates got through inspection")
		}
		contains(t, r.awaitEvent(func(e Event) bool { return e.Code == codeHandshake }).Explanation, "tls: passthrough")
		contains(t, get(t, r.client(major), "https://api.example.com/", 502), "could not resolve")
		equal(t, "a failure counts as allowed", r.wantCode(codeUnresolved).Allowed, true)
	})
}
