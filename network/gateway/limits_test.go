package gateway

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
)

const apiAndDB = "allow: [api.example.com, {host: db.example.com, ports: [5432], protocol: tcp}, {host: pinned.example.com, tls: passthrough}]"

func limits(l Limits) func(*Config) { return func(c *Config) { c.Limits = l } }

func TestFloodOfHalfSentHellosSparesTheNeighbour(t *testing.T) {
	r := newRig(t, apiAndDB, limits(Limits{Connections: 20}))
	r.origin("api.example.com", hello)
	var flood []net.Conn
	for i := range 20 {
		conn := r.dial([]string{"api.example.com:443", "pinned.example.com:443"}[i%2])
		fmt.Fprint(conn, "\x16\x03\x01\x02\x00\x01")
		flood = append(flood, conn)
	}
	r.wantReset("api.example.com:443", "")
	r.wantCode(codeConnectionLimit)
	get(t, r.neighbour(apiAndDB).client(2), "https://api.example.com/", 200)

	for _, conn := range flood {
		conn.Close()
	}
	eventually(t, "the slots are free", func() bool { conns, _ := r.gateway.counts(); return conns == 0 })
	get(t, r.client(2), "https://api.example.com/", 200)
}

func TestHalfSentOpeningsHaveADeadline(t *testing.T) {
	r := newRig(t, apiAndDB, limits(Limits{Handshake: 100 * time.Millisecond}))
	for address, start := range map[string]string{
		"api.example.com:443":    "\x16\x03\x01\x02\x00\x01",
		"pinned.example.com:443": "\x16\x03\x01\x02\x00\x01",
		"api.example.com:80":     "GET / HTTP/1.1\r\n",
		"198.19.255.1:53":        "\x00\x20",
	} {
		r.wantReset(address, start)
		if strings.HasSuffix(address, ":443") {
			why := r.wantCode(codeHandshake).Explanation
			contains(t, why, "timed out after 100ms")
			equal(t, "advice about pinning", strings.Contains(why, "passthrough"), false)
		}
	}
}

func TestRateOfNewConnections(t *testing.T) {
	r := newRig(t, apiAndDB, limits(Limits{ConnectionsPerSecond: 1}))
	r.tcpOrigin("db.example.com", 5432, echo)
	roundTrip(t, r.dial("db.example.com:5432"), "within the burst")
	eventually(t, "a connection is refused", func() bool {
		if conn, err := r.dialContext(t.Context(), "tcp", "db.example.com:5432"); err == nil {
			conn.Close()
		}
		return len(r.recorded(func(e Event) bool { return e.Code == codeRateLimit })) > 0
	})
	roundTrip(t, r.neighbour(apiAndDB).dial("db.example.com:5432"), "the neighbour")
}

func TestRequestsInFlight(t *testing.T) {
	r := newRig(t, apiAndDB, limits(Limits{Connections: 1}))
	r.origin("api.example.com", endless)
	c := r.client(2)
	duplex(t, c, "https://api.example.com/")
	duplex(t, c, "https://api.example.com/")
	get(t, c, "https://api.example.com/", 429)
	r.wantCode(codeRequestLimit)
}

func TestDefaultsAdmitAParallelInstall(t *testing.T) {
	const sockets = 200
	r := newRig(t, apiAndDB)
	var arrived, clients sync.WaitGroup
	arrived.Add(sockets)
	r.origin("api.example.com", func(http.ResponseWriter, *http.Request) { arrived.Done(); arrived.Wait() }, http1Only)
	c := r.client(1)
	for range sockets {
		clients.Go(func() {
			if reply, err := c.Get("https://api.example.com/"); err != nil || reply.StatusCode != 200 {
				t.Errorf("got %v, %v", reply, err)
			}
		})
	}
	clients.Wait()
}

// The bucket lets no more through than its burst and its rate allow, however
// slow the machine is, so only a least time is asserted.
func TestBandwidth(t *testing.T) {
	const perSecond, size = 1 << 20, 512 << 10
	for name, fetch := range map[string]func(*rig) int{
		"inspected": func(r *rig) int { return len(get(t, r.client(1), "https://api.example.com/", 200)) },
		"relayed":   func(r *rig) int { all, _ := io.ReadAll(r.dial("db.example.com:5432")); return len(all) },
	} {
		r := newRig(t, apiAndDB, limits(Limits{BytesPerSecond: perSecond}))
		r.origin("api.example.com", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, size)) })
		r.tcpOrigin("db.example.com", 5432, func(c *net.TCPConn) { _, _ = c.Write(make([]byte, size)) })
		start := time.Now()
		equal(t, name, fetch(r), size)
		if took, least := time.Since(start), time.Second*(size-perSecond/4)/perSecond; took < least {
			t.Errorf("%s: took %v, which the limit makes %v at least", name, took, least)
		}
	}
}

func TestBytesSent(t *testing.T) {
	const allowance = 256 << 10
	data := make([]byte, 2*allowance)
	arrived := make(chan int64, 1)
	count := func(r io.Reader) { n, _ := io.Copy(io.Discard, r); arrived <- n }
	for name, send := range map[string]func(*rig){
		"inspected": func(r *rig) {
			_, _ = r.client(2).Post("https://api.example.com/", "", bytes.NewReader(data))
		},
		"relayed": func(r *rig) {
			conn := r.dial("db.example.com:5432")
			_, _ = conn.Write(data)
			wantClosed(t, conn)
		},
	} {
		r := newRig(t, apiAndDB, limits(Limits{BytesSent: allowance}))
		r.origin("api.example.com", func(_ http.ResponseWriter, r *http.Request) { count(r.Body) })
		r.tcpOrigin("db.example.com", 5432, func(c *net.TCPConn) { count(c) })
		send(r)
		r.wantCode(codeSentLimit)
		if n := receive(t, arrived); n > allowance {
			t.Errorf("%s: %d bytes arrived", name, n)
		}
		contains(t, get(t, r.client(1), "https://api.example.com/", 403), "256 KiB")
		r.gateway.Close()
		r.serve(apiAndDB)
		contains(t, get(t, r.client(1), "https://api.example.com/", 403), "256 KiB")
	}
}

func TestPoolsAreNotShared(t *testing.T) {
	r := newRig(t, apiAndDB)
	f := r.origin("api.example.com", hello)
	for _, session := range []*rig{r, r, r.neighbour(apiAndDB)} {
		get(t, session.client(1), "https://api.example.com/", 200)
	}
	log := f.log()
	equal(t, "one session reuses its connection", log[0].RemoteAddr == log[1].RemoteAddr, true)
	equal(t, "two sessions share a connection or a TLS session", log[0].RemoteAddr == log[2].RemoteAddr || log[2].TLS.DidResume, false)
}

func TestCloseLeavesNoGoroutine(t *testing.T) {
	before := goleak.IgnoreCurrent()
	t.Run("busy session", func(t *testing.T) {
		r := newRig(t, apiAndDB+"\nask: [ask.example.com]")
		r.origin("api.example.com", endless)
		r.tcpOrigin("db.example.com", 5432, echo)
		r.tcpOrigin("pinned.example.com", 443, func(c *net.TCPConn) { _, _ = io.Copy(io.Discard, c) })
		open := []io.Reader{duplex(t, r.client(1), "https://api.example.com/"), duplex(t, r.client(2), "https://api.example.com/")}
		get(t, r.client(1), "http://api.example.com/idle", 200)
		for address, first := range map[string]string{
			"db.example.com:5432":    "",
			"198.19.255.1:53":        "",
			"api.example.com:443":    "\x16\x03",
			"pinned.example.com:443": string(records(clientHello(t, "pinned.example.com"), 1<<14)),
			"ask.example.com:80":     "GET / HTTP/1.1\r\nHost: ask.example.com\r\n\r\n",
		} {
			conn := r.dial(address)
			fmt.Fprint(conn, first)
			open = append(open, conn)
		}
		receive(t, r.questions)

		r.gateway.Close()
		events := len(r.recorded(func(Event) bool { return true }))
		for _, conn := range open {
			wantClosed(t, conn)
		}
		conns, upstreams := r.gateway.counts()
		equal(t, "connections left", conns+upstreams, 0)
		equal(t, "events after Close", len(r.recorded(func(Event) bool { return true })), events)
	})
	eventually(t, "every goroutine has ended", func() bool { return goleak.Find(before) == nil })
}

func TestIdleSessionIsSmall(t *testing.T) {
	const sessions = 20
	r := newRig(t, apiAndDB)
	before, goroutines := heapInUse(), runtime.NumGoroutine()
	for range sessions {
		r.neighbour(apiAndDB).address("api.example.com")
	}
	each := (heapInUse() - before) / sessions
	t.Logf("%d bytes of heap a session, with its policy and the test's own rig", each)
	if each > 32<<10 {
		t.Errorf("an idle session holds %d bytes", each)
	}
	eventually(t, "a session has three goroutines", func() bool { return runtime.NumGoroutine() <= goroutines+3*sessions })
}
