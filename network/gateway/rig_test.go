package gateway

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/miekg/dns"

	"glovebox/network/netns"
	"glovebox/network/policy"
)

// testTimeout bounds a wait for something that must happen.
const testTimeout = 30 * time.Second

const testSecret = "tok_9f8e7d6c/5b4a+3210fedcba"

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func contains(t testing.TB, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %q, want it to hold %q", got, want)
	}
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testTimeout); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func receive[T any](t testing.TB, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(testTimeout):
		t.Fatal("gave up waiting on a channel")
		panic("unreachable")
	}
}

// host plays the engine.
type host struct {
	questions chan question
	sent      atomic.Int64

	mu       sync.Mutex
	events   []Event
	opened   []Event
	saved    []string
	resolved []string
	addrs    map[string][]netip.Addr
	// resolver takes the place of addrs.
	resolver *net.Resolver
	ceiling  *policy.Policy
	secret   string
	// full is returned by SaveName.
	full error
}

type question struct {
	ctx    context.Context
	target string
	// answer takes a grant, or nil to refuse.
	answer chan context.Context
}

func newHost() *host {
	return &host{questions: make(chan question), addrs: map[string][]netip.Addr{}, secret: testSecret}
}

func (h *host) with(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

func (*host) Wait(context.Context) error { return nil }

func (*host) Certificate(_ context.Context, name string, _ uint16) (*tls.Certificate, error) {
	return gatewayCA.Issue(name)
}

func (h *host) Secret(_ context.Context, _ string, _ uint16, c policy.Credential) (secret string, err error) {
	if c.Secret != "token" {
		return "", errors.New("no such secret")
	}
	h.with(func() { secret = h.secret })
	return secret, nil
}

func (h *host) Ask(ctx context.Context, name string, port uint16, _ string) (context.Context, bool) {
	q := question{ctx, hostPort(name, port), make(chan context.Context, 1)}
	for send := h.questions; ; send = nil {
		select {
		case send <- q:
		case grant := <-q.answer:
			return grant, grant != nil
		case <-ctx.Done():
			return nil, false
		}
	}
}

func (h *host) Record(e Event) { h.with(func() { h.events = append(h.events, e) }) }

func (h *host) Open(e Event) func(Event) {
	h.with(func() { h.opened = append(h.opened, e) })
	return h.Record
}

func (h *host) SaveName(_ context.Context, name string, index int) (err error) {
	h.with(func() {
		if err = h.full; err == nil {
			h.saved = append(h.saved[:index], name)
		}
	})
	return err
}

func (h *host) Resolve(ctx context.Context, name string, port uint16) (addrs, own []netip.Addr, err error) {
	var resolver *net.Resolver
	h.with(func() { h.resolved, addrs, resolver = append(h.resolved, name), h.addrs[name], h.resolver })
	if port == 0 || resolver != nil {
		if addrs, err = resolver.LookupNetIP(ctx, "ip", name); err != nil {
			return nil, nil, err
		}
	}
	own, err = OwnAddresses()
	return addrs, own, err
}

func (h *host) point(name string, addrs ...netip.Addr) { h.with(func() { h.addrs[name] = addrs }) }

func (h *host) recorded(match func(Event) bool) (found []Event) {
	h.with(func() { found = slices.Clone(h.events) })
	return slices.DeleteFunc(found, func(e Event) bool { return !match(e) })
}

// rig is a session's namespace with a gateway on its real listeners.
type rig struct {
	*host
	t       testing.TB
	ns      *netns.Namespace
	config  Config
	gateway *Gateway
}

// network makes a policy of the lines under `network`. Fixtures are in 10/8.
func network(t testing.TB, lines string) *policy.Policy {
	t.Helper()
	if !strings.Contains(lines, "private_ranges") {
		lines += "\nprivate_ranges: [10.0.0.0/8]"
	}
	p, err := policy.Parse("test.yaml", []byte("version: 1\nnetwork:\n  "+strings.ReplaceAll(lines, "\n", "\n  ")))
	must(t, err)
	return p
}

func newRig(t testing.TB, lines string, options ...func(*Config)) *rig {
	t.Helper()
	r := &rig{host: newHost(), t: t}
	for _, option := range options {
		option(&r.config)
	}
	return r.start(lines)
}

// neighbour starts another session with the same settings.
func (r *rig) neighbour(lines string) *rig {
	h := newHost()
	r.with(func() { h.addrs = maps.Clone(r.addrs) })
	return (&rig{host: h, t: r.t, config: r.config}).start(lines)
}

func (r *rig) start(lines string) *rig {
	if os.Geteuid() != 0 {
		r.t.Skip("network namespaces need root")
	}
	var err error
	r.ns, err = netns.Create(r.t.Context(), "test", 61235)
	must(r.t, err)
	r.t.Cleanup(func() { r.ns.Close() })
	r.serve(lines)
	return r
}

func (r *rig) serve(lines string) {
	l, err := r.ns.Listen()
	must(r.t, err)
	settings, err := r.config.Settings()
	must(r.t, err)
	r.gateway = Serve(l, r.host, Options{
		Settings: settings, Rules: Rules{Set: policy.Set{Session: network(r.t, lines)}}, Names: r.saved, Sent: &r.sent,
		Roots: func() *x509.CertPool { return originRoots }, Logger: hclog.NewNullLogger(),
	})
	r.t.Cleanup(r.gateway.Close)
}

func (r *rig) setPolicy(p *policy.Policy) {
	r.gateway.SetRules(Rules{Set: policy.Set{Session: p, Ceiling: r.ceiling}})
}

// wantCode needs the event to be on record already: a refusal is recorded
// before the guest sees it. It takes the events that it finds off the record.
func (r *rig) wantCode(code string) Event {
	r.t.Helper()
	match := func(e Event) bool { return e.Code == code }
	found := r.recorded(match)
	if len(found) == 0 {
		r.t.Fatalf("no event has the code %s: %+v", code, r.recorded(func(Event) bool { return true }))
	}
	r.with(func() { r.events = slices.DeleteFunc(r.events, match) })
	if found[0].Explanation == "" {
		r.t.Errorf("%+v has no explanation", found[0])
	}
	return found[0]
}

func (r *rig) awaitEvent(match func(Event) bool) Event {
	r.t.Helper()
	eventually(r.t, "the event is recorded", func() bool { return len(r.recorded(match)) > 0 })
	return r.recorded(match)[0]
}

func (r *rig) exchange(network, server string, query *dns.Msg) (*dns.Msg, error) {
	conn, err := r.ns.DialContext(r.t.Context(), network, server+":53")
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	reply, _, err := (&dns.Client{Timeout: testTimeout}).ExchangeWithConn(query, &dns.Conn{Conn: conn})
	return reply, err
}

func (r *rig) query(name string, qtype uint16) *dns.Msg {
	r.t.Helper()
	reply, err := r.exchange("udp", netns.GatewayAddr.String(), new(dns.Msg).SetQuestion(dns.Fqdn(name), qtype))
	must(r.t, err)
	return reply
}

// dialContext connects as a guest does: by the gateway's DNS, unless given an address.
func (r *rig) dialContext(ctx context.Context, _, address string) (net.Conn, error) {
	name, port, _ := net.SplitHostPort(address)
	if _, err := netip.ParseAddr(name); err != nil {
		reply, err := r.exchange("udp", netns.GatewayAddr.String(), new(dns.Msg).SetQuestion(dns.Fqdn(name), dns.TypeA))
		if err != nil || len(reply.Answer) == 0 {
			return nil, errors.Join(err, fmt.Errorf("%s has no address", name))
		}
		name = reply.Answer[0].(*dns.A).A.String()
	}
	return r.ns.DialContext(ctx, "tcp", net.JoinHostPort(name, port))
}

func (r *rig) dial(address string) *net.TCPConn {
	r.t.Helper()
	conn, err := r.dialContext(r.t.Context(), "tcp", address)
	must(r.t, err)
	r.t.Cleanup(func() { conn.Close() })
	must(r.t, conn.SetDeadline(time.Now().Add(testTimeout)))
	return conn.(*net.TCPConn)
}

// wantReset sends first to address, and needs the connection to fail. The reset
// may come before the dial returns.
func (r *rig) wantReset(address, first string) {
	r.t.Helper()
	conn, err := r.dialContext(r.t.Context(), "tcp", address)
	if errors.Is(err, syscall.ECONNRESET) {
		return
	}
	must(r.t, err)
	defer conn.Close()
	must(r.t, conn.SetDeadline(time.Now().Add(testTimeout)))
	_, _ = io.WriteString(conn, first)
	wantClosed(r.t, conn)
}

func wantClosed(t testing.TB, conn io.Reader) {
	t.Helper()
	if n, err := conn.Read(make([]byte, 1)); n > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("read %d bytes and %v, want a closed connection", n, err)
	}
}

// dialTLS speaks HTTP/1.1 through inspection.
func (r *rig) dialTLS(name string) *tls.Conn {
	r.t.Helper()
	conn := tls.Client(r.dial(name+":443"), &tls.Config{ServerName: name, RootCAs: gatewayRoots})
	must(r.t, conn.Handshake())
	return conn
}

// client speaks HTTP/1.1 or HTTP/2, and follows no redirect.
func (r *rig) client(major int) *http.Client {
	transport := &http.Transport{
		DialContext: r.dialContext, TLSClientConfig: &tls.Config{RootCAs: gatewayRoots},
		Protocols: new(http.Protocols), DisableCompression: true, ExpectContinueTimeout: testTimeout,
	}
	transport.Protocols.SetHTTP1(major == 1)
	transport.Protocols.SetHTTP2(major == 2)
	transport.Protocols.SetUnencryptedHTTP2(major == 2)
	r.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: testTimeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

// passthroughClient trusts the fixtures' authority, and so not the gateway's.
func (r *rig) passthroughClient() *http.Client {
	c := r.client(1)
	c.Transport.(*http.Transport).TLSClientConfig.RootCAs = originRoots
	return c
}

// eachVersion runs test over HTTP/1.1 and HTTP/2.
func eachVersion(t *testing.T, test func(t *testing.T, major int)) {
	for _, major := range []int{1, 2} {
		t.Run(fmt.Sprintf("HTTP%d", major), func(t *testing.T) { test(t, major) })
	}
}

// request takes headers as names and values in turn.
func request(t testing.TB, method, url string, body io.Reader, headers ...string) *http.Request {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, url, body)
	must(t, err)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Add(headers[i], headers[i+1])
	}
	return req
}

func do(t testing.TB, c *http.Client, req *http.Request) (*http.Response, string) {
	t.Helper()
	reply, err := c.Do(req)
	must(t, err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	must(t, err)
	return reply, string(body)
}

func get(t testing.TB, c *http.Client, url string, status int, headers ...string) string {
	t.Helper()
	reply, body := do(t, c, request(t, "GET", url, nil, headers...))
	if reply.StatusCode != status {
		t.Fatalf("GET %s: got %d %q, want %d", url, reply.StatusCode, body, status)
	}
	return body
}

// raw sends one HTTP/1.1 request, given with bare newlines, and reads its reply.
func raw(t testing.TB, conn net.Conn, head string) (status int, body string) {
	t.Helper()
	_, err := io.WriteString(conn, strings.ReplaceAll(head+"\n\n", "\n", "\r\n"))
	must(t, err)
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	must(t, err)
	data, err := io.ReadAll(reply.Body)
	must(t, err)
	return reply.StatusCode, string(data)
}

func expect(t testing.TB, r io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	_, err := io.ReadFull(r, got)
	must(t, err)
	equal(t, "read", string(got), want)
}

func roundTrip(t testing.TB, conn io.ReadWriter, text string) {
	t.Helper()
	_, err := io.WriteString(conn, text)
	must(t, err)
	expect(t, conn, text)
}
