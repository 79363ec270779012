// Package gateway is a session's only way out. It answers the guest's DNS
// itself, takes every TCP connection that the guest makes, and opens an
// upstream connection of its own for those that the policy allows.
//
// Everything that arrives on a listener is hostile. A connection's name comes
// from the synthetic address that it dialled; the SNI and each Host can only
// agree with that name or be refused, and never choose where to go.
package gateway

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"glovebox/network/ca"
	"glovebox/network/policy"
)

// Config is the operator's settings. Zero values are the host's own settings
// and the default limits.
type Config struct {
	// CA signs what guests are shown on inspected connections.
	CA     *ca.Authority
	Limits Limits
	Logger hclog.Logger
	// Resolver finds the addresses of allowed names.
	Resolver Resolver
	// RootCAs verifies upstream servers and an https proxy.
	RootCAs *x509.CertPool
	Proxy   Proxy
}

// Resolver is the part of *net.Resolver that the gateway uses. A name of
// several labels is passed with its final dot, so no search domain applies.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// Limits apply to each session on its own.
type Limits struct {
	// Connections bounds those open at once. Twice as many requests may be in
	// flight. The default is 1,024.
	Connections int
	// ConnectionsPerSecond bounds new connections, with a burst of two
	// seconds' worth. The default is 1,000.
	ConnectionsPerSecond int
	// BytesPerSecond bounds upstream traffic, both ways together. The default
	// is 1 GiB.
	BytesPerSecond int64
	// BytesSent bounds what leaves for upstream servers by Session.Sent's count.
	// The default is 16 GiB.
	BytesSent int64
	// Names bounds the name table. The default is 16,384.
	Names int
	// Handshake bounds the wait for a ClientHello, the rest of a TLS
	// handshake and a request's headers. The default is 30 seconds.
	Handshake time.Duration
}

func (l Limits) withDefaults() Limits {
	return Limits{
		Connections:          cmp.Or(l.Connections, 1024),
		ConnectionsPerSecond: cmp.Or(l.ConnectionsPerSecond, 1000),
		BytesPerSecond:       cmp.Or(l.BytesPerSecond, 1<<30),
		BytesSent:            cmp.Or(l.BytesSent, 16<<30),
		Names:                min(cmp.Or(l.Names, 16384), maxNames),
		Handshake:            cmp.Or(l.Handshake, 30*time.Second),
	}
}

// Validate reports settings under which New's gateway would refuse all traffic,
// so that a daemon can say so when it starts.
func (c Config) Validate() error {
	l := c.Limits
	if min(l.Connections, l.ConnectionsPerSecond, l.Names) < 0 || min(l.BytesPerSecond, l.BytesSent, int64(l.Handshake)) < 0 {
		return errors.New("a gateway limit is negative: give a positive number, or 0 for the default")
	}
	if l.Names > maxNames {
		return fmt.Errorf("the gateway's limit on names is %d: a session has addresses for %d at most", l.Names, maxNames)
	}
	return newRouter(c.Proxy).err
}

// Session is what the gateway needs from a session's owner. Its methods are
// called concurrently, and never after Handle.Close returns. Those that take a
// context must return when it ends.
type Session interface {
	// Ceiling is asked on each decision. Nil is no ceiling; an error denies.
	Ceiling() (*policy.Policy, error)
	// Secret returns a credential's value. Its error is logged.
	Secret(ctx context.Context, c policy.Credential) (string, error)
	// Ask blocks until a person decides. When grant ends, the connections that
	// were opened under it are closed.
	Ask(ctx context.Context, host string, port uint16, rule string) (grant context.Context, ok bool)
	// Record must not block. A refusal or a failure is recorded before the
	// guest sees it.
	Record(Event)
	// Open is called for an allowed request or relay before any of it goes
	// upstream, and end with its outcome, in place of Record. Neither may block.
	Open(Event) (end func(Event))
	// SaveName makes a name's index durable. The guest gets the address after.
	SaveName(name string, index int) error
	// Sent is where the gateway counts bytes against Limits.BytesSent. It outlives
	// a Handle, so that a guest cannot renew its allowance by crashing its VM.
	Sent() *atomic.Int64
}

// Gateway holds what sessions share, which is settings only: no connection,
// cache or limit of one session is visible to another.
type Gateway struct {
	ca       *ca.Authority
	limits   Limits
	logger   hclog.Logger
	resolver Resolver
	roots    *x509.CertPool
	router   *router

	ownMu   sync.Mutex // guards own and ownRead
	own     []netip.Addr
	ownRead time.Time
}

// New returns a gateway. It starts nothing.
func New(c Config) *Gateway {
	g := &Gateway{
		ca:       c.CA,
		limits:   c.Limits.withDefaults(),
		logger:   c.Logger,
		resolver: c.Resolver,
		roots:    c.RootCAs,
		router:   newRouter(c.Proxy),
	}
	if g.logger == nil {
		g.logger = hclog.NewNullLogger()
	}
	if g.resolver == nil {
		g.resolver = net.DefaultResolver
	}
	return g
}

// ownAddresses lists the host's addresses as of at most a second ago.
func (g *Gateway) ownAddresses() ([]netip.Addr, error) {
	g.ownMu.Lock()
	defer g.ownMu.Unlock()
	if time.Since(g.ownRead) < time.Second {
		return g.own, nil
	}
	found, err := net.InterfaceAddrs()
	if err != nil {
		return nil, fmt.Errorf("list the host's addresses: %w", err)
	}
	var own []netip.Addr
	for _, a := range found {
		if network, ok := a.(*net.IPNet); ok {
			if addr, ok := netip.AddrFromSlice(network.IP); ok {
				own = append(own, addr.Unmap())
			}
		}
	}
	g.own, g.ownRead = own, time.Now()
	return own, nil
}
