package gateway

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"

	"golang.org/x/sys/unix"
)

const halfClosedPolicy = `allow: [api.example.com, {host: pinned.example.com, tls: passthrough},
  {host: db.example.com, ports: [5432], protocol: tcp}, {host: slow.example.com, ports: [5432], protocol: tcp}]`

// neverClosing serves each kind of connection, and holds it until the test ends. Its
// results each open one, and return once the server has it.
func neverClosing(t *testing.T, r *rig) map[string]func() net.Conn {
	r.tcpOrigin("db.example.com", 5432, func(c *net.TCPConn) {
		echo(c)
		<-t.Context().Done()
	})
	r.tcpOrigin("pinned.example.com", 443, func(c *net.TCPConn) {
		_ = tls.Server(c, &tls.Config{GetCertificate: func(h *tls.ClientHelloInfo) (*tls.Certificate, error) { return originCA.Issue(h.ServerName) }}).Handshake()
		<-t.Context().Done()
	})
	arrived := make(chan struct{})
	r.origin("api.example.com", func(w http.ResponseWriter, r *http.Request) {
		conn, _, _ := w.(http.Hijacker).Hijack()
		defer conn.Close()
		if r.URL.Path == "/ws" {
			fmt.Fprintf(conn, "HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: %s\r\n\r\n", acceptKey("key"))
		} else {
			arrived <- struct{}{}
		}
		<-t.Context().Done()
	}, http1Only)
	return map[string]func() net.Conn{
		"tcp": func() net.Conn {
			conn := r.dial("db.example.com:5432")
			roundTrip(t, conn, "x")
			return conn
		},
		"passthrough": func() net.Conn {
			conn := r.dial("pinned.example.com:443")
			must(t, tls.Client(conn, &tls.Config{ServerName: "pinned.example.com", RootCAs: originRoots, SessionTicketsDisabled: true}).Handshake())
			return conn
		},
		"websocket": func() net.Conn {
			conn := r.dialTLS("api.example.com")
			status, _ := raw(t, conn, "GET /ws HTTP/1.1\nHost: api.example.com\nConnection: Upgrade\nUpgrade: websocket\nSec-WebSocket-Key: key")
			equal(t, "the upgrade", status, 101)
			return conn
		},
		"unanswered request": func() net.Conn {
			conn := r.dial("api.example.com:80")
			fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: api.example.com\r\n\r\n")
			receive(t, arrived)
			return conn
		},
	}
}

func (r *rig) awaitHalfClosed() {
	eventually(r.t, "every connection is half-closed", func() bool {
		conns, _ := r.gateway.open()
		for _, c := range conns {
			if c.quietSince() == 0 {
				return false
			}
		}
		return true
	})
}

func TestHalfClosedConnectionsMakeWay(t *testing.T) {
	for _, kind := range []string{"tcp", "passthrough", "websocket", "unanswered request"} {
		t.Run(kind, func(t *testing.T) {
			const limit = 8
			r := newRig(t, halfClosedPolicy, limits(Limits{Connections: limit}))
			open, answer := neverClosing(t, r)[kind], make(chan struct{})
			r.tcpOrigin("slow.example.com", 5432, func(c *net.TCPConn) {
				question, _ := io.ReadAll(c)
				<-answer
				_, _ = c.Write(question)
			})
			// The oldest of all is a real half-close.
			waiting := r.dial("slow.example.com:5432")
			fmt.Fprint(waiting, "worth the wait")
			must(t, waiting.CloseWrite())
			for range 3 * limit {
				open().Close()
				r.awaitHalfClosed()
			}
			close(answer)
			got, err := io.ReadAll(waiting)
			must(t, err)
			equal(t, "the late answer", string(got), "worth the wait")
			e := r.awaitEvent(func(e Event) bool { return e.Code == codeConnectionLimit })
			equal(t, "an eviction is no denial", e.Allowed, true)
		})
	}
}

func TestHalfClosedRelayEndsWithItsGuest(t *testing.T) {
	r := newRig(t, halfClosedPolicy)
	for kind, open := range neverClosing(t, r) {
		if kind == "unanswered request" {
			continue
		}
		conn := open()
		if secure, ok := conn.(*tls.Conn); ok {
			conn = secure.NetConn()
		}
		must(t, conn.(*net.TCPConn).CloseWrite())
		r.awaitHalfClosed()

		// The probes bring this reset from a guest that has closed and forgotten it.
		conns, _ := r.gateway.open()
		socket, err := conns[0].tcp.SyscallConn()
		must(t, err)
		must(t, socket.Control(func(fd uintptr) {
			on, _ := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_KEEPALIVE)
			equal(t, "keepalive", on, 1)
		}))
		newSocket(conn.(*net.TCPConn)).reset()
		eventually(t, kind+" has ended on both sides", func() bool {
			conns, upstreams := r.gateway.open()
			return len(conns)+len(upstreams) == 0
		})
	}
}
