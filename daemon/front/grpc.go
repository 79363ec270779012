package front

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"time"
)

// grpcLimits bound what a stalled stream holds here to one small window each way.
// A connection's own window has room for all of its streams, so that those that
// stall hold up no other.
func grpcLimits() *http.HTTP2Config {
	const streams, window = 4096, 256 << 10
	return &http.HTTP2Config{
		MaxConcurrentStreams: streams, MaxReceiveBufferPerStream: window, MaxReceiveBufferPerConnection: streams * window,
		MaxReadFrameSize: window, SendPingTimeout: time.Minute, PingTimeout: time.Minute,
	}
}

// newGRPCProxy passes calls on as bytes. It holds no whole message, and the engine
// judges each call by its headers.
func newGRPCProxy(dial func() (net.Conn, error)) http.Handler {
	upstream := &http.Transport{
		Protocols: new(http.Protocols), HTTP2: grpcLimits(), DisableCompression: true, IdleConnTimeout: time.Minute,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return dial() },
	}
	upstream.Protocols.SetUnencryptedHTTP2(true)
	upstream.HTTP2.SendPingTimeout = 0
	proxy := &httputil.ReverseProxy{
		Transport: upstream,
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: "engine"}) },
		// A gRPC client reads this status as UNAVAILABLE.
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusServiceUnavailable) },
		ErrorLog:     log.New(io.Discard, "", 0),
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor != 2 || r.Method != http.MethodPost || !strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc") {
			http.Error(w, "this port speaks gRPC", http.StatusUnsupportedMediaType)
			return
		}
		proxy.ServeHTTP(w, r)
	})
}
