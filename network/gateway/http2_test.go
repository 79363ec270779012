package gateway

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

func TestHTTP2ConnectionsAreBounded(t *testing.T) {
	r := newRig(t, apiAndDB, limits(Limits{Connections: 32}))
	r.origin("api.example.com", hello)
	var open []*tls.Conn
	negotiate := func(protocols ...string) string {
		conn := tls.Client(r.dial("api.example.com:443"), &tls.Config{ServerName: "api.example.com", RootCAs: gatewayRoots, NextProtos: protocols})
		if conn.Handshake() != nil {
			return "refused"
		}
		open = append(open, conn)
		return conn.ConnectionState().NegotiatedProtocol
	}
	for _, want := range []string{"h2", "h2", "http/1.1"} {
		equal(t, "a client with both versions", negotiate("h2", "http/1.1"), want)
	}
	status, _ := raw(t, open[2], "GET / HTTP/1.1\nHost: api.example.com")
	equal(t, "the client that fell back", status, 200)
	for _, want := range []string{"h2", "h2", "refused"} {
		equal(t, "a client with HTTP/2 alone", negotiate("h2"), want)
	}
	r.wantCode(codeConnectionLimit)
	r.wantReset("api.example.com:80", http2.ClientPreface)
	r.wantCode(codeConnectionLimit)
	equal(t, "an old client", negotiate("http/1.0"), "http/1.0")
	get(t, r.neighbour(apiAndDB).client(2), "https://api.example.com/", 200)

	for _, conn := range open {
		conn.Close()
	}
	eventually(t, "the slots are free", func() bool { conns, _ := r.gateway.counts(); return conns == 0 })
	equal(t, "afterwards", negotiate("h2", "http/1.1"), "h2")
}

// What a server may send ahead of a guest that reads nothing sits in the host's memory.
func TestUnreadRepliesAreBounded(t *testing.T) {
	total := 0
	for n := range 2 * int64(Limits{}.withDefaults().Connections) {
		total += streamWindow(n + 1)
	}
	equal(t, "MiB of windows at the default limit", total>>20, 336)

	r := newRig(t, apiAndDB)
	windows := make(chan uint32, 3)
	r.origin("api.example.com", hello, func(s *http.Server) {
		s.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){"h2": func(_ *http.Server, conn *tls.Conn, _ http.Handler) {
			expect(t, conn, http2.ClientPreface)
			if frame, err := http2.NewFramer(nil, conn).ReadFrame(); err == nil {
				window, _ := frame.(*http2.SettingsFrame).Value(http2.SettingInitialWindowSize)
				windows <- window
			}
		}}
	})
	for _, others := range []int64{0, 64, 256} {
		r.gateway.requests.Add(others)
		get(t, r.client(1), "https://api.example.com/", 502)
		equal(t, fmt.Sprint("the window beside ", others), int(receive(t, windows)), streamWindow(others+1))
		r.gateway.requests.Add(-others)
	}
}

func heapInUse() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

// With a window of zero, no refusal's body can be sent, and its stream stays open.
func TestUnreadRefusalsDoNotKeepTheirRequests(t *testing.T) {
	const padding = 60 << 10
	r := newRig(t, "allow: [{host: api.example.com, methods: [PUT]}]")
	conn := tls.Client(r.dial("api.example.com:443"), &tls.Config{ServerName: "api.example.com", RootCAs: gatewayRoots, NextProtos: []string{"h2"}})
	fmt.Fprint(conn, http2.ClientPreface)
	framer := http2.NewFramer(conn, conn)
	must(t, framer.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize}))
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	before := heapInUse()
	for i := range uint32(maxStreams) {
		block.Reset()
		for _, f := range [][2]string{{":method", "GET"}, {":scheme", "https"}, {":authority", "api.example.com"}, {":path", "/"}, {"padding", strings.Repeat("a", padding)}} {
			must(t, encoder.WriteField(hpack.HeaderField{Name: f[0], Value: f[1]}))
		}
		must(t, framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 2*i + 1, BlockFragment: block.Bytes(), EndStream: true, EndHeaders: true}))
	}
	for answered := 0; answered < maxStreams; {
		frame, err := framer.ReadFrame()
		must(t, err)
		if frame.Header().Type == http2.FrameHeaders {
			answered++
		}
	}
	each := (heapInUse() - before) / maxStreams
	t.Logf("%d bytes of heap a stream", each)
	equal(t, "refusals", len(r.recorded(func(e Event) bool { return e.Status == 403 })), maxStreams)
	if each > padding/2 {
		t.Errorf("an unread refusal holds %d bytes", each)
	}
}
