package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"glovebox/network/policy"
)

// halfCloseWait is how long a reply may stand still after an HTTP/1 guest has
// finished sending. The gateway cannot tell a guest that half-closed and is
// waiting from one that has gone, until it has something to write.
const halfCloseWait = 30 * time.Second

// errAborted ends an exchange whose end is already on record.
var errAborted = errors.New("the request was aborted")

// exchange is one request and its reply.
type exchange struct {
	conn *guestConn
	target
	w http.ResponseWriter
	r *http.Request
	// multiplexed is set when the request can end without its connection.
	multiplexed bool

	ctx    context.Context
	cancel context.CancelCauseFunc
	done   chan struct{}

	// These are set by the decision, and never change after.
	rule  string
	terms policy.Terms
	asked bool

	body           *requestBody // nil without one
	mask           *mask        // nil without an injected credential
	maskBody       bool
	status         int
	sent, received atomic.Uint64
	// recordEnd reports the request's outcome, whether or not it was opened.
	recordEnd func(Event, *refusal)
	// whole is set when the handler returns without a panic, such as abort's.
	whole bool
}

func (in *inspector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	g := in.gateway
	if !g.enter() {
		panic(http.ErrAbortHandler)
	}
	defer g.work.Done()
	c := r.Context().Value(connKey{}).(*guestConn)
	c.understood.Store(true)

	x := &exchange{conn: c, target: targetOf(r), w: w, r: r, multiplexed: r.ProtoMajor == 2, done: make(chan struct{}), recordEnd: g.record}
	if x.multiplexed {
		x.ctx, x.cancel = context.WithCancelCause(r.Context())
		defer releaseText(r)
	} else {
		x.ctx, x.cancel = context.WithCancelCause(context.WithValue(c.ctx, connKey{}, c))
		defer context.AfterFunc(r.Context(), x.abandonWhenStill)()
	}
	defer x.finish()
	if g.engine.Wait(x.ctx) != nil {
		x.abort()
	}

	defer g.requests.Add(-1)
	var why *refusal
	inFlight := g.requests.Add(1)
	if limit := 2 * int64(g.limits.Connections); inFlight > limit {
		why = refuse(codeRequestLimit, "the session has %d requests in flight, which is its limit; wait for some to end", limit)
	} else if why = x.authorize(); why == nil {
		x.recordEnd = g.recordOpen(x.describe())
		why = x.forward(in, inFlight)
	}
	if why != nil {
		x.explain(why)
	}
	x.whole = true
}

func (x *exchange) authorize() *refusal {
	c := x.conn
	if why := checkRequest(x.r, c.name, c.port); why != nil {
		return why
	}
	d := c.gateway.decide(func(r Rules) policy.Decision {
		d := r.request(c.name, c.port, x.target)
		x.rule, x.terms, x.asked = d.Rule, d.Terms, d.Verdict == policy.Ask
		c.mu.Lock()
		defer c.mu.Unlock()
		if d.Verdict != policy.Deny {
			c.exchanges = append(c.exchanges, x)
		}
		return d
	})
	switch d.Verdict {
	case policy.Allow:
	case policy.Ask:
		// The question is withdrawn if the guest stops waiting for the answer.
		ctx, cancel := context.WithCancel(x.r.Context())
		defer cancel()
		defer context.AfterFunc(x.ctx, cancel)()
		if why := c.approve(ctx, d.Rule); why != nil {
			return why
		}
	default:
		return denied(d)
	}
	return c.gateway.meter.spent()
}

func (x *exchange) abandonWhenStill() {
	x.conn.noteHalfClose()
	for {
		before := x.received.Load()
		select {
		case <-x.ctx.Done():
			return
		case <-time.After(halfCloseWait):
		}
		if x.received.Load() == before {
			x.cancel(context.Canceled)
		}
	}
}

// abort breaks the reply off, and does not return.
func (x *exchange) abort() { panic(http.ErrAbortHandler) }

func (x *exchange) finish() {
	if !x.whole && !x.multiplexed {
		// net/http would wait for the rest of the request's body, and then close cleanly.
		x.conn.reset()
	}
	x.cancel(context.Canceled)
	if x.body != nil {
		x.body.Close()
	}
	c := x.conn
	c.mu.Lock()
	if i := slices.Index(c.exchanges, x); i >= 0 {
		c.exchanges = slices.Delete(c.exchanges, i, i+1)
	}
	c.mu.Unlock()
	close(x.done)
}

func (x *exchange) finished() bool {
	select {
	case <-x.done:
		return true
	default:
		return false
	}
}

// describe may be called from any goroutine.
func (x *exchange) describe() Event {
	return Event{
		Kind: KindRequest, Host: x.conn.name, Port: x.conn.port, Method: x.method, Path: x.path, Rule: x.rule,
		BytesSent: x.sent.Load(), BytesReceived: x.received.Load(),
	}
}

func (x *exchange) record(why *refusal) {
	e := x.describe()
	e.Status = x.status
	x.recordEnd(e, cmp.Or(why, x.conn.evicted.Load()))
}

// explain records why, and then tells the guest in place of a reply.
func (x *exchange) explain(why *refusal) {
	if errors.Is(context.Cause(x.ctx), errAborted) {
		x.abort()
	}
	verb := "refused"
	switch {
	case why.failed:
		x.status, verb = http.StatusBadGateway, "could not complete"
	case why.code == codeBadRequest:
		x.status = http.StatusBadRequest
	case why.code == codeRequestLimit, why.code == codeConnectionLimit, why.code == codeRateLimit:
		x.status = http.StatusTooManyRequests
	default:
		x.status = http.StatusForbidden
	}
	x.record(why)

	text := fmt.Sprintf("Glovebox %s this request (%s): %s\n", verb, why.code, printable(why.explanation, maxEventText))
	header := x.w.Header()
	header.Set("Content-Type", "text/plain; charset=utf-8")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	header.Set("X-Glovebox-Error", why.code)
	if x.multiplexed && strings.HasPrefix(x.r.Header.Get("Content-Type"), "application/grpc") {
		// A gRPC client shows a status's message, and never a body.
		const permissionDenied, unavailable = "7", "14"
		header.Set("Content-Type", "application/grpc")
		header.Set("Grpc-Status", permissionDenied)
		if x.status != http.StatusForbidden {
			header.Set("Grpc-Status", unavailable)
		}
		header.Set("Grpc-Message", strings.ReplaceAll(strings.TrimSpace(text), "%", "%25"))
		return
	}
	x.closeIfUnread()
	header.Set("Content-Length", strconv.Itoa(len(text)))
	x.w.WriteHeader(x.status)
	_, _ = x.w.Write([]byte(text))
}
