// Package gateway is a session's only way out. It answers the guest's DNS
// itself, takes every TCP connection that the guest makes, and opens an
// upstream connection of its own for those that the policy allows.
//
// Everything that arrives on a listener is hostile. A connection's name comes
// from the synthetic address that it dialled; the SNI and each Host can only
// agree with that name or be refused, and never choose where to go.
package gateway

import (
	"context"
	"crypto/x509"
	"errors"
	"maps"
	"net"
	"net/netip"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"glovebox/internal/wait"
	"glovebox/network/netns"
)

// retryPause spaces out retries on a listener that fails, as it does when the
// process is out of descriptors.
const retryPause = 50 * time.Millisecond

// Options is what a gateway starts with.
type Options struct {
	Settings Settings
	Rules    Rules
	// Names is the stored name table: Names[i] has address index i.
	Names []string
	// Sent is where bytes are counted against Limits.BytesSent.
	Sent *atomic.Int64
	// Roots verifies upstream servers and an https proxy.
	Roots  func() *x509.CertPool
	Logger hclog.Logger
}

// Gateway serves one session.
type Gateway struct {
	engine    Engine
	limits    Limits
	router    *router
	roots     func() *x509.CertPool
	logger    hclog.Logger
	listeners *netns.Listeners
	ctx       context.Context
	cancel    context.CancelFunc

	names    nameTable
	lookups  lookupLog
	meter    *meter
	accepts  *rate.Limiter
	dials    *rate.Limiter
	queries  *rate.Limiter
	requests atomic.Int64 // in flight
	sockets  atomic.Int64 // upstream, open or being dialled
	// own is the host's addresses, as of the last lookup.
	own atomic.Pointer[[]netip.Addr]

	// judging guards rules. A decision and the registration of what it allows
	// happen under one read lock, so SetRules sees all that the old ones let in.
	judging sync.RWMutex
	rules   Rules

	mu        sync.Mutex // guards the fields below
	closed    bool
	conns     map[*guestConn]struct{}
	http2     int // how many of conns speak it
	upstreams map[*upstreamConn]struct{}
	inspector *inspector // made on first use

	work sync.WaitGroup // added to through enter
}

// Serve starts a gateway on l, which it owns from now on.
func Serve(l *netns.Listeners, engine Engine, o Options) *Gateway {
	limits := o.Settings.Limits.withDefaults()
	perSecond := limits.ConnectionsPerSecond
	g := &Gateway{
		engine:    engine,
		limits:    limits,
		roots:     o.Roots,
		logger:    o.Logger,
		listeners: l,
		rules:     o.Rules,
		names:     nameTable{names: slices.Clone(o.Names), limit: limits.Names, save: engine.SaveName},
		meter:     newMeter(limits, o.Sent),
		accepts:   rate.NewLimiter(rate.Limit(perSecond), 2*perSecond),
		dials:     rate.NewLimiter(rate.Limit(perSecond), 2*perSecond),
		queries:   rate.NewLimiter(queriesPerSecond, queriesPerSecond),
		conns:     map[*guestConn]struct{}{},
		upstreams: map[*upstreamConn]struct{}{},
	}
	// This process can read no hosts file and send no query.
	g.router = newRouter(o.Settings, func(ctx context.Context, host string) ([]netip.Addr, error) {
		addrs, _, err := engine.Resolve(ctx, host, 0)
		return addrs, err
	}, func() *x509.CertPool { return g.roots() })
	g.ctx, g.cancel = context.WithCancel(context.Background())
	g.work.Go(g.acceptLoop)
	g.work.Go(g.serveDatagrams)
	go g.explainRejections() // not waited for, since its socket is slow to close
	return g
}

// Close ends every connection and waits for the work on them. It can be repeated.
func (g *Gateway) Close() {
	g.mu.Lock()
	g.closed = true
	g.mu.Unlock()

	g.listeners.Close()
	// Guests are reset first, so that none takes the end of its upstream for
	// the end of the data.
	conns, upstreams := g.open()
	for _, c := range conns {
		c.reset()
	}
	g.cancel()
	for _, u := range upstreams {
		u.reset()
	}
	g.work.Wait()
}

// Idle reports whether the guest has no connection.
func (g *Gateway) Idle() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.conns) == 0
}

// enter admits work that Close must wait for. The caller calls g.work.Done.
func (g *Gateway) enter() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.closed {
		g.work.Add(1)
	}
	return !g.closed
}

func (g *Gateway) open() ([]*guestConn, []*upstreamConn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Keys(g.conns)), slices.Collect(maps.Keys(g.upstreams))
}

func (g *Gateway) acceptLoop() {
	for {
		tcp, err := g.listeners.TCP.AcceptTCP()
		if err != nil {
			if !g.retry("accept a connection", err) {
				return
			}
			continue
		}
		c := g.newConn(tcp)
		if g.engine.Wait(g.ctx) != nil {
			c.reset()
			continue
		}
		if why := g.admit(c); why != nil {
			c.refuse(why)
			continue
		}
		g.work.Go(func() {
			defer g.forget(c)
			defer g.recoverPanic()
			c.serve()
			c.Close()
		})
	}
}

func (g *Gateway) retry(what string, err error) bool {
	if errors.Is(err, net.ErrClosed) {
		return false
	}
	g.logger.Warn("the gateway could not "+what, "error", err)
	return wait.Sleep(g.ctx, retryPause) == nil
}

// recoverPanic keeps a bug on one connection from ending the others.
func (g *Gateway) recoverPanic() {
	if fault := recover(); fault != nil {
		g.logger.Error("the gateway panicked", "fault", fault, "stack", string(debug.Stack()))
	}
}

func (g *Gateway) admit(c *guestConn) *refusal {
	limits := g.limits
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.closed:
		c.reset()
	case !g.accepts.Allow():
		return refuse(codeRateLimit, "the session opens more than %d connections a second, which is its limit; slow down or reuse them", limits.ConnectionsPerSecond)
	case len(g.conns) >= limits.Connections && !g.evictHalfClosed():
		return refuse(codeConnectionLimit, "the session has %d connections open, which is its limit; close some", limits.Connections)
	}
	g.conns[c] = struct{}{}
	return nil
}

// forget resets c if a panic has left it open.
func (g *Gateway) forget(c *guestConn) {
	c.reset()
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.conns, c)
	if c.http2 {
		g.http2--
	}
}
