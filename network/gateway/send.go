package gateway

import (
	"errors"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
)

// errStale marks a failure on a reused connection before any byte of the reply. The
// server may have closed it as idle, and may as well have acted on the request.
var errStale = errors.New("a reused connection failed")

// send makes the round trip. It follows no redirect: that is the guest's to do, and be judged for.
//
// Only a request that may be sent twice uses the connections that the session shares.
// Any other uses those of its guest connection, so it meets an idle one only where its
// client would without a gateway.
func (x *exchange) send(in *inspector, key poolKey, out *http.Request) (*http.Response, error) {
	if repeatable(out) {
		if reply, err := roundTripOn(in.sharedPool(key), out); !errors.Is(err, errStale) || x.ctx.Err() != nil {
			return reply, err
		}
	} else {
		hideIdempotencyKey(out.Header)
	}
	return roundTripOn(in.ownPool(x.conn, key), out)
}

func repeatable(r *http.Request) bool {
	safe := r.Method == http.MethodGet || r.Method == http.MethodHead || r.Method == http.MethodOptions
	return safe && r.Body == nil
}

// hideIdempotencyKey keeps net/http from repeating a request for its key, which the
// server may not honour. net/http looks only for the canonical spelling.
func hideIdempotencyKey(h http.Header) {
	for _, name := range []string{"Idempotency-Key", "X-Idempotency-Key"} {
		if values, ok := h[name]; ok {
			delete(h, name)
			h[strings.ToLower(name)] = values
		}
	}
}

func roundTripOn(pool *http.Transport, out *http.Request) (*http.Response, error) {
	var stale atomic.Bool
	reply, err := pool.RoundTrip(out.WithContext(httptrace.WithClientTrace(out.Context(), &httptrace.ClientTrace{
		GetConn:              func(string) { stale.Store(false) },
		GotConn:              func(c httptrace.GotConnInfo) { stale.Store(c.Reused) },
		GotFirstResponseByte: func() { stale.Store(false) },
	})))
	if err != nil && stale.Load() {
		err = errors.Join(err, errStale)
	}
	return reply, err
}

// dropIfAlone passes a stale connection's failure on as the server gave it, since
// clients know what to do about a reused connection that drops, and not about a 502.
// It returns only if the guest's connection has other requests to serve.
func (x *exchange) dropIfAlone(why *refusal) {
	c := x.conn
	c.mu.Lock()
	alone := len(c.exchanges) == 1
	c.mu.Unlock()
	if alone {
		x.record(why)
		c.reset()
		x.abort()
	}
}
