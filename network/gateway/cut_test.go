package gateway

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"syscall"
	"testing"
	"time"
)

const cutPolicy = "allow: [api.example.com, {host: db.example.com, ports: [5432], protocol: tcp}]"

func wantCut(t *testing.T, who string, err error) {
	t.Helper()
	if !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("%s got %v, want a reset", who, err)
	}
}

func TestCutRelayResetsBothEnds(t *testing.T) {
	for name, cut := range map[string]func(*rig, *net.TCPConn){
		"the gateway closes":    func(r *rig, _ *net.TCPConn) { r.gateway.Close() },
		"the rule is withdrawn": func(r *rig, _ *net.TCPConn) { r.setPolicy(network(r.t, "allow: []")) },
		// The kernel does no more than this to the sockets of a process that is killed.
		"the sockets are dropped": func(r *rig, _ *net.TCPConn) {
			conns, upstreams := r.gateway.open()
			conns[0].tcp.Close()
			upstreams[0].bare.tcp.Close()
		},
		"the guest resets": func(_ *rig, guest *net.TCPConn) { newSocket(guest).reset() },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, cutPolicy)
			server := make(chan error, 1)
			r.tcpOrigin("db.example.com", 5432, func(c *net.TCPConn) {
				_, err := stream(c, c)
				server <- err
			})
			guest := r.dial("db.example.com:5432")
			roundTrip(t, guest, "the first part")
			cut(r, guest)
			wantCut(t, "the server", receive(t, server))
			if _, err := io.ReadAll(guest); !errors.Is(err, net.ErrClosed) {
				wantCut(t, "the guest", err)
			}
		})
	}
}

func TestResetThatAWriteMetIsNoEndOfStream(t *testing.T) {
	r := newRig(t, cutPolicy)
	for _, ended := range []bool{false, true} {
		release := make(chan struct{})
		f := r.tcpOrigin("db.example.com", 5432, func(c *net.TCPConn) {
			<-release
			fmt.Fprint(c, "last words")
			if ended {
				_ = c.CloseWrite()
			}
			_ = c.SetLinger(0)
		})
		conn, err := dialSocket(t.Context(), f.addr.String()+":5432")
		must(t, err)
		defer conn.Close()
		close(release)
		eventually(t, "the reset arrives", socketUnder(conn).dead)
		if _, err := conn.Write([]byte("x")); err == nil {
			t.Fatal("a write after the reset succeeded")
		}
		got, err := io.ReadAll(conn)
		equal(t, "read", string(got), "last words")
		equal(t, "the end is clean", err == nil, ended)
	}
}

// The reset reaches the gateway while it waits to write, and has yet to read.
func TestServersResetDuringAnUploadIsNoEnd(t *testing.T) {
	r := newRig(t, cutPolicy)
	stalled := make(chan struct{})
	r.tcpOrigin("db.example.com", 5432, func(c *net.TCPConn) {
		<-stalled
		_ = c.SetLinger(0)
	})
	for range 10 {
		guest := r.dial("db.example.com:5432")
		fill(t, guest)
		stalled <- struct{}{}
		_, err := io.ReadAll(guest)
		wantCut(t, "the guest", err)
	}
}

// fill writes until conn takes no more for a moment.
func fill(t *testing.T, conn net.Conn) {
	data := make([]byte, 1<<20)
	for err := error(nil); err == nil; _, err = conn.Write(data) {
		must(t, conn.SetWriteDeadline(time.Now().Add(20*time.Millisecond)))
	}
}

func TestBrokenReplyResetsAnHTTP1Guest(t *testing.T) {
	r := newRig(t, cutPolicy)
	cut := make(chan struct{})
	r.origin("api.example.com", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/sized" {
			w.Header().Set("Content-Length", "300000")
		}
		fmt.Fprint(w, "the first part")
		w.(http.Flusher).Flush()
		<-cut
		panic(http.ErrAbortHandler)
	})
	for _, line := range []string{"/ HTTP/1.0", "/sized HTTP/1.0", "/ HTTP/1.1"} {
		guest := r.dial("api.example.com:80")
		fmt.Fprintf(guest, "GET %s\r\nHost: api.example.com\r\n\r\n", line)
		expect(t, guest, "HTTP/1.")
		cut <- struct{}{}
		_, err := io.ReadAll(guest)
		wantCut(t, line, err)
	}
}

func TestRealEndDeliversEveryByte(t *testing.T) {
	r := newRig(t, cutPolicy)
	// More than the guest's socket takes unread, and less than the gateway's does.
	data := noise(256 << 10)
	r.tcpOrigin("db.example.com", 5432, func(c *net.TCPConn) { _, _ = c.Write(data) })
	r.origin("api.example.com", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(data) })
	relayed, inspected := r.dial("db.example.com:5432"), r.dial("api.example.com:80")
	must(t, relayed.CloseWrite())
	fmt.Fprint(inspected, "GET / HTTP/1.0\r\nHost: api.example.com\r\n\r\n")
	eventually(t, "the gateway has closed both", func() bool {
		conns, _ := r.gateway.open()
		return len(conns) == 0 && len(r.recorded(func(e Event) bool { return e.Kind != KindDNS })) == 2
	})
	for _, guest := range []net.Conn{relayed, inspected} {
		got, err := io.ReadAll(guest)
		if err != nil || !bytes.HasSuffix(got, data) {
			t.Errorf("got %d bytes and %v", len(got), err)
		}
	}
}

func TestServersEndDuringAnUploadDeliversEveryByte(t *testing.T) {
	r := newRig(t, cutPolicy)
	data, stalled := noise(256<<10), make(chan struct{})
	r.tcpOrigin("db.example.com", 5432, func(c *net.TCPConn) {
		_, _ = c.Write(data)
		_ = c.CloseWrite()
		<-stalled
	})
	guest := r.dial("db.example.com:5432")
	fill(t, guest)
	close(stalled)
	r.awaitEvent(func(e Event) bool { return e.Kind == KindConnection })
	if got, err := io.ReadAll(guest); err != nil || !bytes.Equal(got, data) {
		t.Errorf("got %d bytes and %v", len(got), err)
	}
}

func TestAllowedTrafficIsReportedBeforeItLeaves(t *testing.T) {
	r := newRig(t, cutPolicy)
	seen := make(chan []Event, 1)
	look := func() { r.with(func() { seen <- slices.Clone(r.opened) }) }
	r.origin("api.example.com", func(http.ResponseWriter, *http.Request) { look() })
	r.tcpOrigin("db.example.com", 5432, func(*net.TCPConn) { look() })

	get(t, r.client(2), "https://api.example.com/path?secret", 200)
	equal(t, "openings", len(receive(t, seen)), 1)
	r.dial("db.example.com:5432")
	opened := receive(t, seen)
	equal(t, "the request", opened[0], Event{Kind: KindRequest, Allowed: true, Host: "api.example.com", Port: 443, Method: "GET", Path: "/path", Rule: opened[0].Rule})
	equal(t, "the relay", opened[1], Event{Kind: KindConnection, Allowed: true, Host: "db.example.com", Port: 5432, Rule: opened[1].Rule})
}
