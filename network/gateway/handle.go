package gateway

import (
	"context"
	"errors"
	"maps"
	"net"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"glovebox/network/netns"
	"glovebox/network/policy"
)

// retryPause spaces out retries on a listener that fails, as it does when the
// process is out of descriptors.
const retryPause = 50 * time.Millisecond

// Handle is the gateway of one session. While the guest is quiet it costs three
// parked goroutines and one small buffer.
type Handle struct {
	gateway   *Gateway
	session   Session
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

	// judging guards policy. A decision and the registration of what it allows
	// happen under one read lock, so SetPolicy sees all that the old policy let in.
	judging sync.RWMutex
	policy  *policy.Policy

	mu        sync.Mutex // guards the fields below
	closed    bool
	conns     map[*guestConn]struct{}
	http2     int // how many of conns speak it
	upstreams map[*upstreamConn]struct{}
	inspector *inspector // made on first use

	work sync.WaitGroup // added to through enter
}

// Serve starts a session's gateway on l, which it owns from now on. names is
// the stored name table: names[i] has address index i.
func (g *Gateway) Serve(l *netns.Listeners, s Session, p *policy.Policy, names []string) *Handle {
	perSecond := g.limits.ConnectionsPerSecond
	h := &Handle{
		gateway:   g,
		session:   s,
		listeners: l,
		policy:    p,
		names:     nameTable{names: slices.Clone(names), limit: g.limits.Names, save: s.SaveName},
		meter:     newMeter(g.limits, s.Sent()),
		accepts:   rate.NewLimiter(rate.Limit(perSecond), 2*perSecond),
		dials:     rate.NewLimiter(rate.Limit(perSecond), 2*perSecond),
		queries:   rate.NewLimiter(queriesPerSecond, queriesPerSecond),
		conns:     map[*guestConn]struct{}{},
		upstreams: map[*upstreamConn]struct{}{},
	}
	h.ctx, h.cancel = context.WithCancel(context.Background())
	h.work.Go(h.acceptLoop)
	h.work.Go(h.serveDatagrams)
	go h.explainRejections() // not waited for, since its socket is slow to close
	return h
}

// Close ends every connection and waits for the work on them. It can be repeated.
func (h *Handle) Close() {
	h.mu.Lock()
	h.closed = true
	h.mu.Unlock()

	h.listeners.Close()
	// Guests are reset first, so that none takes the end of its upstream for
	// the end of the data.
	conns, upstreams := h.open()
	for _, c := range conns {
		c.reset()
	}
	h.cancel()
	for _, u := range upstreams {
		u.reset()
	}
	h.work.Wait()
}

// enter admits work that Close must wait for. The caller calls h.work.Done.
func (h *Handle) enter() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.closed {
		h.work.Add(1)
	}
	return !h.closed
}

func (h *Handle) open() ([]*guestConn, []*upstreamConn) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Keys(h.conns)), slices.Collect(maps.Keys(h.upstreams))
}

func (h *Handle) acceptLoop() {
	for {
		tcp, err := h.listeners.TCP.AcceptTCP()
		if err != nil {
			if !h.retry("accept a connection", err) {
				return
			}
			continue
		}
		c := h.newConn(tcp)
		if why := h.admit(c); why != nil {
			c.refuse(why)
			continue
		}
		h.work.Go(func() {
			defer h.forget(c)
			defer h.contain()
			c.serve()
			c.Close()
		})
	}
}

func (h *Handle) retry(what string, err error) bool {
	if errors.Is(err, net.ErrClosed) {
		return false
	}
	h.gateway.logger.Warn("the gateway could not "+what, "error", err)
	select {
	case <-h.ctx.Done():
		return false
	case <-time.After(retryPause):
		return true
	}
}

// contain keeps a fault on one guest's bytes from ending every session.
func (h *Handle) contain() {
	if fault := recover(); fault != nil {
		h.gateway.logger.Error("the gateway panicked", "fault", fault, "stack", string(debug.Stack()))
	}
}

func (h *Handle) admit(c *guestConn) *refusal {
	limits := h.gateway.limits
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.closed:
		c.reset()
	case len(h.conns) >= limits.Connections:
		return refuse(codeConnectionLimit, "the session has %d connections open, which is its limit; close some", limits.Connections)
	case !h.accepts.Allow():
		return refuse(codeRateLimit, "the session opens more than %d connections a second, which is its limit; slow down or reuse them", limits.ConnectionsPerSecond)
	}
	h.conns[c] = struct{}{}
	return nil
}

// forget resets c if a panic has left it open.
func (h *Handle) forget(c *guestConn) {
	c.reset()
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.conns, c)
	if c.http2 {
		h.http2--
	}
}
