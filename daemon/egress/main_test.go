package egress

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"

	"glovebox/daemon/journal"
	"glovebox/daemon/store/storetest"
	"glovebox/internal/must"
	"glovebox/internal/wait"
	"glovebox/jailer"
	"glovebox/network/ca"
	"glovebox/network/gateway"
	"glovebox/network/netns"
	"glovebox/network/policy"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	isolatedVariable = "GLOVEBOX_EGRESS_TEST_DIR"
	testTimeout      = time.Minute
	testSecret       = "the-secret"
	testPolicy       = `version: 1
network:
  allow:
    - web.example.com
    - {host: api.example.com, credential: {secret: token}}
    - {host: pinned.example.com, tls: passthrough}
    - {host: db.example.com, ports: [7], protocol: tcp}
  ask: [{host: ask.example.com, ports: [7], protocol: tcp}]
  private_ranges: [10.1.0.0/16]
`
)

var (
	// origin has every name. It echoes on port 7, and serves HTTPS.
	origin    = netip.MustParseAddr("10.1.0.1")
	authority *ca.Authority
	program   string
)

// TestMain runs the tests again in a network namespace with loopback alone, which stands for the host.
func TestMain(m *testing.M) {
	var err error
	if dir := os.Getenv(isolatedVariable); dir != "" {
		err = serveOrigin(dir)
	} else if os.Geteuid() == 0 {
		if err = isolate(); err == nil {
			return
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	m.Run()
}

func isolate() error {
	dir, err := os.MkdirTemp("", "egress")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", dir+"/", "glovebox/cmd/"+programName)
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	if err := errors.Join(build.Run(), os.Chmod(filepath.Join(dir, programName), 0o755)); err != nil {
		return err
	}
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env = []string{isolatedVariable + "=" + dir, "SSL_CERT_FILE=" + filepath.Join(dir, "roots.pem"), "SSL_CERT_DIR=/none", "GORACE=" + os.Getenv("GORACE")}
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	return cmd.Run()
}

func serveOrigin(dir string) (err error) {
	program = filepath.Join(dir, programName)
	if authority, err = ca.Open(dir); err != nil || os.Getenv("GLOVEBOX_EGRESS_SERVED") != "" {
		return err
	}
	// A fuzz worker shares its parent's origin.
	lo := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1, Name: "lo"}}
	err = errors.Join(os.Setenv("GLOVEBOX_EGRESS_SERVED", "1"), os.WriteFile(os.Getenv("SSL_CERT_FILE"), authority.PEM(), 0o600),
		netlink.LinkSetUp(lo), netlink.AddrAdd(lo, &netlink.Addr{IPNet: &net.IPNet{IP: net.IP{10, 0, 0, 1}, Mask: net.CIDRMask(8, 32)}}))
	echo, echoErr := net.Listen("tcp", origin.String()+":7")
	web, webErr := tls.Listen("tcp", origin.String()+":443", &tls.Config{
		GetCertificate: func(h *tls.ClientHelloInfo) (*tls.Certificate, error) { return authority.Issue(h.ServerName) },
	})
	if err := errors.Join(err, echoErr, webErr); err != nil {
		return err
	}
	go func() {
		for conn, err := echo.Accept(); err == nil; conn, err = echo.Accept() {
			go func() { defer conn.Close(); _, _ = io.Copy(conn, conn) }()
		}
	}()
	go http.Serve(web, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { //nolint:errcheck // it ends with the tests
		fmt.Fprint(w, "authorized: ", r.Header.Get("Authorization") == testSecret)
	}))
	return nil
}

// owner plays the session.
type owner struct {
	mu      sync.Mutex
	rules   Rules
	grant   context.Context
	refused []string
}

func (o *owner) Rules() (Rules, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.rules, nil
}

func (o *owner) setRules(t testing.TB, text, ceiling string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.rules = Rules{policy.Set{Session: must.Get(policy.Parse("policy", []byte(text)))(t)}, text, ceiling}
	if ceiling != "" {
		o.rules.Set.Ceiling = must.Get(policy.Parse("ceiling", []byte(ceiling)))(t)
	}
}

func (o *owner) setGrant(grant context.Context) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.grant = grant
}

func (o *owner) Ask(context.Context, string, uint16, string) (context.Context, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.grant, o.grant != nil
}

func (*owner) Secret(context.Context, policy.Credential) (string, error) { return testSecret, nil }
func (*owner) CallIDs() []string                                         { return []string{"call"} }

func (o *owner) Refused(e *v1.NetworkEvent) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.refused = append(o.refused, e.Code)
}

func (o *owner) refusals() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return strings.Join(o.refused, " ")
}

// rig is an engine with one session, and that session's namespace with no VM in it.
type rig struct {
	*Gateway
	*owner
	t       testing.TB
	config  Config
	vm      VM
	journal *journal.Journal
}

func newRig(t testing.TB) *rig {
	must.BeRoot(t)
	dir := t.TempDir()
	db := storetest.Open(t, dir)
	storetest.AddSession(t, db, "default", "s", v1.SessionState_SESSION_STATE_RUNNING)
	r := &rig{t: t, owner: &owner{}, journal: journal.New(db, hclog.NewNullLogger()), config: Config{
		Program: program, CA: authority, Store: db, Proxy: gateway.Proxy{URL: "direct"}, ReplyTimeout: testTimeout,
		Logger: hclog.New(&hclog.LoggerOptions{Output: t.Output()}),
		LookUp: func(_ context.Context, _, name string) ([]netip.Addr, error) {
			if !strings.HasSuffix(name, ".") {
				return nil, errors.New("a search domain would apply")
			}
			return []netip.Addr{origin}, nil
		},
	}}
	t.Cleanup(r.journal.Flush)
	r.setRules(t, testPolicy, "")
	r.vm = VM{Host: jailer.Host{JailDir: filepath.Join(dir, "jails")}, Spec: jailer.Spec{ID: "egress-test", VCPUs: 1}}
	r.vm.Namespace = must.Get(netns.Create(t.Context(), r.vm.Spec.ID, 0))(t)
	t.Cleanup(func() {
		must.Do(t, errors.Join(jailer.Destroy(context.Background(), r.vm.Host, r.vm.Spec), r.vm.Namespace.Close()))
	})
	return r
}

// open starts an engine, which knows only what the store holds.
func (r *rig) open() *rig {
	r.journal.Flush()
	log := r.journal.Network("s")
	must.Do(r.t, log.Recount(r.t.Context()))
	service := must.Get(New(r.config))(r.t)
	g := must.Get(service.Open(r.vm, Session{ID: "s", Tenant: "default", Owner: r.owner, Log: log, Sent: new(atomic.Int64)}))(r.t)
	r.t.Cleanup(func() { g.Close(); service.Close() })
	r.Gateway = g
	return r
}

// pid returns the gateway's, or 0.
func (r *rig) pid() int {
	group := must.Get(r.sidecar(r.vm))(r.t).Cgroup
	procs := must.Get(os.ReadFile(filepath.Join(group.Bases["pids"], group.Path, "cgroup.procs")))(r.t)
	pid, _ := strconv.Atoi(strings.TrimSpace(string(procs)))
	return pid
}

func (r *rig) eventually(what string, done func() bool) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), testTimeout)
	defer cancel()
	if wait.Poll(ctx, func() (bool, error) { return done(), nil }) != nil {
		r.t.Fatal("gave up waiting until", what)
	}
}

// dial connects as a guest does.
func (r *rig) dial(ctx context.Context, _, address string) (net.Conn, error) {
	name, port, _ := net.SplitHostPort(address)
	conn, err := r.vm.Namespace.DialContext(ctx, "udp", netns.GatewayAddr.String()+":53")
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	reply, _, err := (&dns.Client{Timeout: testTimeout}).ExchangeWithConn(new(dns.Msg).SetQuestion(name+".", dns.TypeA), &dns.Conn{Conn: conn})
	if err != nil || len(reply.Answer) == 0 {
		return nil, errors.Join(err, fmt.Errorf("%s has no address", name))
	}
	return r.vm.Namespace.DialContext(ctx, "tcp", net.JoinHostPort(dns.Field(reply.Answer[0], 1), port))
}

func (r *rig) get(url string) (string, error) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority.PEM())
	client := http.Client{Timeout: testTimeout, Transport: &http.Transport{DialContext: r.dial, DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots}}}
	reply, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	return string(body), err
}

// stream returns a connection that has echoed once.
func (r *rig) stream(name string) net.Conn {
	r.t.Helper()
	conn := must.Get(r.dial(r.t.Context(), "tcp", name+":7"))(r.t)
	r.t.Cleanup(func() { conn.Close() })
	must.Do(r.t, echo(conn))
	return conn
}

func echo(conn net.Conn) error {
	_ = conn.SetDeadline(time.Now().Add(testTimeout))
	if _, err := conn.Write([]byte("ping")); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, make([]byte, 4))
	return err
}

func wantReset(t testing.TB, conn net.Conn) {
	t.Helper()
	if err := echo(conn); !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.EPIPE) {
		t.Errorf("the stream gave %v, want a reset", err)
	}
}

// events returns the journal's events about host, but for lookups that were allowed.
func (r *rig) events(host string) (found []*v1.Event) {
	r.t.Helper()
	must.Do(r.t, r.Sync())
	r.journal.Flush()
	for _, e := range must.Get(r.journal.Read(r.t.Context(), "s", 0, 1000))(r.t) {
		n := e.GetNetwork()
		if e.GetNetworkOpened().GetHost() == host || n.GetHost() == host && (n.Kind != v1.NetworkKind_NETWORK_KIND_DNS || !n.Allowed) {
			found = append(found, e)
		}
	}
	return found
}
