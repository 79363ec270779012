package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"runtime/pprof"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"glovebox/daemon/journal"
	"glovebox/daemon/store"
	"glovebox/network/ca"
	"glovebox/network/gateway"
	"glovebox/network/netns"
	"glovebox/network/policy"
	v1 "glovebox/proto/glovebox/v1"
)

// namespaceVariable holds the path of the session's namespace.
const namespaceVariable = "BENCHGATEWAY_NAMESPACE"

// keyExchange is one that Squid's OpenSSL has too, so all routes do the same work.
var keyExchange = []tls.CurveID{tls.X25519}

func openAuthority() (*ca.Authority, *x509.CertPool, error) {
	authority, err := ca.Open(".")
	if err != nil {
		return nil, nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority.PEM())
	return authority, roots, nil
}

// serveOrigin answers GET /N with N bytes.
func serveOrigin() error {
	authority, _, err := openAuthority()
	if err != nil {
		return err
	}
	config := &tls.Config{CurvePreferences: keyExchange}
	for _, name := range []string{inspectedName, passthroughName} {
		cert, err := authority.Issue(name)
		if err != nil {
			return err
		}
		config.Certificates = append(config.Certificates, *cert)
	}
	block := make([]byte, 256<<10)
	server := &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		left, err := strconv.Atoi(r.URL.Path[1:])
		w.Header().Set("Content-Length", r.URL.Path[1:])
		w.Header().Set("Content-Type", "application/octet-stream")
		for n := 0; left > 0 && err == nil; left -= n {
			n, err = w.Write(block[:min(left, len(block))])
		}
	})}
	ns, err := netns.Open(os.Getenv(namespaceVariable))
	if err != nil {
		return err
	}
	var inside net.Listener
	outside, err := net.Listen("tcp", originAddress+":443")
	if err := errors.Join(err, ns.Do(func() (err error) { inside, err = net.Listen("tcp", peerOrigin); return err })); err != nil {
		return err
	}
	stopped := make(chan error)
	for _, l := range []net.Listener{inside, outside} {
		go func() { stopped <- server.Serve(tls.NewListener(l, config)) }()
	}
	return <-stopped
}

// session writes every event to the real journal. It starts a new log before
// one reaches its quota, past which events would only be counted.
type session struct {
	journal *journal.Journal
	sent    atomic.Int64

	mu     sync.Mutex // guards log and events
	log    *journal.NetworkLog
	events int
}

func (s *session) Record(e gateway.Event) { s.nextLog().Record(networkEvent(e), nil) }

func (s *session) Open(e gateway.Event) func(gateway.Event) {
	end := s.nextLog().Open(networkEvent(e), nil)
	return func(e gateway.Event) { end(networkEvent(e), nil) }
}

func (s *session) nextLog() *journal.NetworkLog {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.events%journal.NetworkQuota == 0 {
		s.log = s.journal.Network(fmt.Sprint("bench-", s.events))
	}
	s.events++
	return s.log
}

func networkEvent(e gateway.Event) *v1.NetworkEvent {
	return &v1.NetworkEvent{
		Kind: v1.NetworkKind(e.Kind), Allowed: e.Allowed, Host: e.Host, Port: uint32(e.Port), Method: e.Method, Path: e.Path,
		Status: uint32(e.Status), BytesSent: e.BytesSent, BytesReceived: e.BytesReceived, Rule: e.Rule, Code: e.Code, Explanation: e.Explanation,
	}
}

func (s *session) Sent() *atomic.Int64            { return &s.sent }
func (*session) Ceiling() (*policy.Policy, error) { return nil, nil }
func (*session) SaveName(string, int) error       { return nil }
func (*session) Secret(context.Context, policy.Credential) (string, error) {
	return "", errors.ErrUnsupported
}
func (*session) Ask(context.Context, string, uint16, string) (context.Context, bool) {
	return nil, false
}

// hosts stands for the hosts file that Squid is given.
type hosts struct{}

func (hosts) LookupNetIP(context.Context, string, string) ([]netip.Addr, error) {
	return []netip.Addr{netip.MustParseAddr(originAddress)}, nil
}

// serveGateway serves the session until its standard input ends.
func serveGateway() error {
	authority, roots, err := openAuthority()
	if err != nil {
		return err
	}
	rules, err := policy.Parse("bench", fmt.Appendf(nil,
		"version: 1\nnetwork: {allow: [%s, {host: %s, tls: passthrough}], private_ranges: [%s]}", inspectedName, passthroughName, originAddress))
	if err != nil {
		return err
	}
	dir, err := os.Getwd()
	if err != nil {
		return err
	}
	db, err := store.Open(context.Background(), dir)
	if err != nil {
		return err
	}
	defer db.Close()
	ns, err := netns.Open(os.Getenv(namespaceVariable))
	if err != nil {
		return err
	}
	listeners, err := ns.Listen()
	if err != nil {
		return err
	}
	if *profile != "" {
		f, err := os.Create(*profile)
		if err != nil {
			return err
		}
		defer f.Close()
		if err := pprof.StartCPUProfile(f); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	logger := hclog.New(&hclog.LoggerOptions{Level: hclog.Warn})
	s := &session{journal: journal.New(db, logger)}
	handle := gateway.New(gateway.Config{
		CA: authority, RootCAs: roots, Resolver: hosts{}, Logger: logger,
		// The limits are still counted, but set too high to be what is measured.
		Limits: gateway.Limits{ConnectionsPerSecond: 1 << 20, BytesPerSecond: 1 << 40},
	}).Serve(listeners, s, rules, nil)
	_, _ = io.Copy(io.Discard, os.Stdin)
	handle.Close()
	s.journal.Flush()
	var stored int
	if err := db.Read.QueryRow("SELECT count(*) FROM events").Scan(&stored); err != nil {
		return err
	}
	fmt.Printf("journal: %d events recorded, %d stored\n", s.events, stored)
	return nil
}
