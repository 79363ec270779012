package gateway

import (
	"net/http"
	"net/url"
	"strings"
)

// HTTP/2 lets one connection hold much of the host's memory. A guest that stops
// reading keeps a goroutine for each stream, even one that was refused, and a
// whole receive window for each that went upstream. This file bounds both.

const (
	maxStreams = 128
	// http2Opening starts HTTP/2 without TLS.
	http2Opening = "PRI "
)

// admitHTTP2 counts c among the session's HTTP/2 connections. A client that can
// do without HTTP/2 leaves half of them to those that cannot, such as gRPC's.
func (c *guestConn) admitHTTP2(optional bool) *refusal {
	g := c.gateway
	limit := max(g.limits.Connections/8, 2)
	if optional {
		limit /= 2
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.http2 >= limit {
		return refuse(codeConnectionLimit, "the session has %d HTTP/2 connections open, which is its limit; close some, or use HTTP/1.1", limit)
	}
	g.http2++
	c.http2 = true
	return nil
}

// releaseText lets go of a request's text. net/http keeps r after its handler returns,
// for as long as the guest leaves the end of the reply unread.
func releaseText(r *http.Request) {
	r.Header, r.Trailer, r.URL = nil, nil, new(url.URL)
	r.RequestURI, r.Host, r.Method = "", "", strings.Clone(r.Method[:min(len(r.Method), maxEventMethod)])
}

// streamWindow is how much of a reply an HTTP/2 server may send ahead of the
// guest, for a request that makes inFlight in all. A few need wide windows to
// fill a long link, and many fill it together.
func streamWindow(inFlight int64) int {
	switch {
	case inFlight <= 64:
		return 2 << 20
	case inFlight <= 256:
		return 512 << 10
	}
	return 64 << 10
}
