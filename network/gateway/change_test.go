package gateway

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
)

// endless echoes the body of a request as it comes.
func endless(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).EnableFullDuplex()
	flush(w, "")
	_, _ = stream(&flushing{w, http.NewResponseController(w), -1}, r.Body)
}

// duplex opens a request to an endless fixture.
func duplex(t *testing.T, c *http.Client, url string) io.ReadWriter {
	t.Helper()
	body, send := io.Pipe()
	t.Cleanup(func() { send.Close() })
	reply, err := c.Do(request(t, "POST", url, body))
	must(t, err)
	t.Cleanup(func() { reply.Body.Close() })
	both := struct {
		io.Reader
		io.Writer
	}{reply.Body, send}
	roundTrip(t, both, "open\n")
	return both
}

func (h *Gateway) counts() (conns, upstreams int) {
	c, u := h.open()
	return len(c), len(u)
}

func TestWithdrawnRuleClosesItsConnectionsOnly(t *testing.T) {
	const kept = "{host: kept.example.com, ports: [5432], protocol: tcp}"
	const before = "allow: [" + kept + ", {host: db.example.com, ports: [5432], protocol: tcp}]"
	for name, change := range map[string]func(*rig){
		"removed": func(r *rig) { r.setPolicy(network(t, "allow: ["+kept+"]")) },
		"denied":  func(r *rig) { r.setPolicy(network(t, before+"\ndeny: [db.example.com]")) },
		"to ask":  func(r *rig) { r.setPolicy(network(t, before+"\nask: [db.example.com]")) },
		"to inspect": func(r *rig) {
			r.setPolicy(network(t, "allow: ["+kept+", {host: db.example.com, ports: [5432]}]"))
		},
		"by the ceiling": func(r *rig) {
			r.with(func() { r.ceiling = network(t, "allow: ["+kept+"]") })
			r.setPolicy(network(t, before))
		},
		"by its address": func(r *rig) {
			r.setPolicy(network(t, fmt.Sprintf("%s\nprivate_ranges: [%s/32]", before, r.addrs["kept.example.com"][0])))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, before)
			r.tcpOrigin("kept.example.com", 5432, echo)
			heard := make(chan string, 1)
			r.tcpOrigin("db.example.com", 5432, func(c *net.TCPConn) {
				var log strings.Builder
				_, _ = io.Copy(io.MultiWriter(&log, c), c)
				heard <- log.String()
			})
			stays, goes := r.dial("kept.example.com:5432"), r.dial("db.example.com:5432")
			roundTrip(t, stays, "before")
			roundTrip(t, goes, "before")

			change(r)
			fmt.Fprint(goes, "after")
			equal(t, "host", r.wantCode(codeWithdrawn).Host, "db.example.com")
			equal(t, "what the fixture heard", receive(t, heard), "before")
			wantClosed(t, goes)
			roundTrip(t, stays, "after")
		})
	}
}

func TestWithdrawnPathEndsItsRequestsOnly(t *testing.T) {
	eachVersion(t, func(t *testing.T, major int) {
		r := newRig(t, "allow: [{host: api.example.com, paths: [/stays, /goes]}, {host: api.example.com, paths: [/token], credential: {secret: token}}]")
		r.origin("api.example.com", endless)
		c := r.client(major)
		stays, goes, token := duplex(t, c, "https://api.example.com/stays"), duplex(t, c, "https://api.example.com/goes"), duplex(t, c, "https://api.example.com/token")

		r.setPolicy(network(t, "allow: [{host: api.example.com, paths: [/stays, /token, /new]}]"))
		equal(t, "withdrawals", len(r.recorded(func(e Event) bool { return e.Code == codeWithdrawn })), 2)
		wantClosed(t, goes)
		wantClosed(t, token)
		roundTrip(t, stays, "after\n")
		get(t, c, "https://api.example.com/goes", 403)
		get(t, c, "https://api.example.com/new", 200)
	})
}

func TestWithdrawnRangeEmptiesThePool(t *testing.T) {
	r := newRig(t, "allow: [api.example.com]")
	f := r.origin("api.example.com", hello)
	c := r.client(1)
	get(t, c, "http://api.example.com/before", 200)
	r.setPolicy(network(t, "allow: [api.example.com]\nprivate_ranges: []"))
	get(t, c, "http://api.example.com/after", 403)
	f.wantLog("api.example.com/before")
}

func TestAskHoldsARequest(t *testing.T) {
	eachVersion(t, func(t *testing.T, major int) {
		r := newRig(t, "ask: [api.example.com]")
		f := r.origin("api.example.com", endless)
		c := r.client(major)
		status := make(chan int, 1)
		try := func(ctx context.Context) question {
			go func() {
				reply, err := c.Do(request(t, "GET", "https://api.example.com/", nil).WithContext(ctx))
				if err != nil {
					status <- 0
					return
				}
				_, _ = io.Copy(io.Discard, reply.Body)
				status <- reply.StatusCode
			}()
			return receive(t, r.questions)
		}

		q := try(t.Context())
		equal(t, "the question", q.target, "api.example.com:443")
		q.answer <- nil
		equal(t, "refused", receive(t, status), 403)
		r.wantCode(codeNotApproved)

		impatient, giveUp := context.WithCancel(t.Context())
		q = try(impatient)
		giveUp()
		receive(t, q.ctx.Done())
		receive(t, status)
		f.wantUntouched()

		grant, end := context.WithCancel(t.Context())
		defer end()
		try(t.Context()).answer <- grant
		equal(t, "approved", receive(t, status), 200)
		// The same connection asks no second question.
		open := duplex(t, c, "https://api.example.com/open")
		end()
		wantClosed(t, open)
		r.wantCode(codeGrantEnded)
	})
}

func TestAskHoldsARelay(t *testing.T) {
	const lines = "allow: [{host: db.example.com, ports: [5432], protocol: tcp}]\nask: [db.example.com]"
	r := newRig(t, lines)
	f := r.tcpOrigin("db.example.com", 5432, echo)

	conn := r.dial("db.example.com:5432")
	receive(t, r.questions).answer <- nil
	wantClosed(t, conn)
	r.wantCode(codeNotApproved)

	conn = r.dial("db.example.com:5432")
	q := receive(t, r.questions)
	r.setPolicy(nil)
	q.answer <- t.Context()
	wantClosed(t, conn)
	r.setPolicy(network(t, lines))

	conn = r.dial("db.example.com:5432")
	fmt.Fprint(conn, "held")
	grant, end := context.WithCancel(t.Context())
	defer end()
	receive(t, r.questions).answer <- grant
	expect(t, conn, "held")
	equal(t, "connections that arrived", f.accepted.Load(), 1)
	r.setPolicy(network(t, lines))
	roundTrip(t, conn, "an unchanged policy keeps the grant")
	end()
	wantClosed(t, conn)
	r.wantCode(codeGrantEnded)
}
