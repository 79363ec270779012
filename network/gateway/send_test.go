package gateway

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
)

type servedKey struct{}

// closingOrigin answers one request on each connection, and closes it as the second arrives.
func closingOrigin(r *rig, options ...func(*http.Server)) *fixture {
	type served struct {
		conn  net.Conn
		count atomic.Int32
	}
	return r.origin("api.example.com", func(w http.ResponseWriter, r *http.Request) {
		if s := r.Context().Value(servedKey{}).(*served); s.count.Add(1) > 1 {
			s.conn.Close()
			return
		}
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "got %s%s", body, r.Header.Get("Idempotency-Key"))
	}, append(options, func(s *http.Server) {
		s.ConnContext = func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, servedKey{}, &served{conn: c})
		}
	})...)
}

func eachPairOfVersions(t *testing.T, test func(t *testing.T, r *rig, major int, f *fixture)) {
	eachVersion(t, func(t *testing.T, major int) {
		for name, options := range map[string][]func(*http.Server){"to HTTP1": {http1Only}, "to HTTP2": nil} {
			t.Run(name, func(t *testing.T) {
				r := newRig(t, "allow: [api.example.com]")
				test(t, r, major, closingOrigin(r, options...))
			})
		}
	})
}

func TestSeparateClientsEachGetAnAnswer(t *testing.T) {
	eachPairOfVersions(t, func(t *testing.T, r *rig, major int, f *fixture) {
		var unrepeatable int
		for _, c := range [][2]string{{"GET", ""}, {"GET", ""}, {"GET", ""}, {"POST", "x"}, {"POST", "y"}, {"DELETE", ""}, {"GET", "body"}} {
			before := len(f.log())
			_, got := do(t, r.client(major), request(t, c[0], "https://api.example.com/", strings.NewReader(c[1])))
			equal(t, c[0], got, "got "+c[1])
			if c != [2]string{"GET", ""} {
				unrepeatable += len(f.log()) - before
			}
		}
		equal(t, "arrivals of the four that must go once", unrepeatable, 4)
	})
}

func TestReusedConnectionDropsAsWithoutAGateway(t *testing.T) {
	eachPairOfVersions(t, func(t *testing.T, r *rig, major int, f *fixture) {
		c := r.client(major)
		// In this spelling the test's own client does not repeat it.
		post := func() *http.Request {
			req := request(t, "POST", "https://api.example.com/", nil)
			req.Header["idempotency-key"] = []string{"key"}
			return req
		}
		_, got := do(t, c, post())
		equal(t, "the first", got, "got key")
		if reply, err := c.Do(post()); err == nil {
			reply.Body.Close()
			t.Errorf("the second got %s, want a dropped connection", reply.Status)
		}
		r.wantCode(codeUpstream)
		equal(t, "requests that arrived", len(f.log()), 2)
	})
}

func TestWhichRequestsShareAConnection(t *testing.T) {
	eachVersion(t, func(t *testing.T, major int) {
		r := newRig(t, "allow: [api.example.com]")
		f := r.origin("api.example.com", func(_ http.ResponseWriter, r *http.Request) { _, _ = io.ReadAll(r.Body) })
		for range 3 {
			get(t, r.client(major), "https://api.example.com/", 200)
		}
		equal(t, "connections for three clients' GETs", f.accepted.Load(), 1)
		c := r.client(major)
		for range 3 {
			do(t, c, request(t, "POST", "https://api.example.com/", strings.NewReader("x")))
		}
		equal(t, "connections after one client's POSTs", f.accepted.Load(), 2)
		c.CloseIdleConnections()
		eventually(t, "the client's own upstream is closed", func() bool { _, upstreams := r.gateway.open(); return len(upstreams) == 1 })
	})
}
