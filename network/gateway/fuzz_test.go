package gateway

import (
	"bufio"
	"bytes"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/miekg/dns"
	"golang.org/x/time/rate"

	"glovebox/network/policy"
)

func FuzzDNSQuery(f *testing.F) {
	for _, name := range []string{"a.example.com.", "example.net.", "_http._tcp.a.example.com.", "."} {
		for _, qtype := range []uint16{dns.TypeA, dns.TypeSRV} {
			packet, err := new(dns.Msg).SetQuestion(name, qtype).SetEdns0(4096, true).Pack()
			must(f, err)
			f.Add(packet)
		}
	}
	p := network(f, `allow: ["*.example.com"]`)
	f.Fuzz(func(t *testing.T, packet []byte) {
		var log bytes.Buffer
		owner := newHost()
		h := &Gateway{
			logger: hclog.New(&hclog.LoggerOptions{Output: &log}), engine: owner, ctx: t.Context(), rules: Rules{Set: policy.Set{Session: p}},
			names: nameTable{limit: 1, save: owner.SaveName}, queries: rate.NewLimiter(rate.Inf, 0),
		}
		out := h.answer(packet)
		equal(t, "the log", log.String(), "")
		if out == nil {
			return
		}
		var reply dns.Msg
		must(t, reply.Unpack(out))
		equal(t, "the reply fits a plain datagram", len(out) <= dns.MinMsgSize, true)
		for _, record := range reply.Answer {
			labels := dns.SplitDomainName(strings.ToLower(record.Header().Name))
			if n := len(labels); n < 3 || labels[n-2] != "example" || labels[n-1] != "com" {
				t.Errorf("answered %v", record)
			}
		}
		for _, e := range owner.events {
			if strings.ContainsFunc(e.Host+e.Explanation, func(r rune) bool { return r < ' ' || r > '~' }) {
				t.Errorf("%#v is not printable", e)
			}
		}
	})
}

func FuzzOpening(f *testing.F) {
	hello := clientHello(f, "api.example.com")
	f.Add(records(hello, 1<<14))
	f.Add(records(hello, 100))
	f.Add([]byte("GET / HTTP/1.1\r\n"))
	f.Fuzz(func(t *testing.T, wire []byte) {
		p := classify(wire)
		if p == protocolUndecided && len(wire) > maxEventMethod {
			t.Errorf("undecided after %d bytes", len(wire))
		}
		if early := classify(wire[:len(wire)/2]); early != protocolUndecided && early != p {
			t.Errorf("more bytes changed %v to %v", early, p)
		}
		sni, consumed, err := readHello(listenOnly{Conn: new(net.TCPConn), r: bytes.NewReader(wire)})
		if err != nil {
			return
		}
		// The upstream is sent what was consumed, and must find the same name in it.
		again, _, err := readHello(listenOnly{Conn: new(net.TCPConn), r: bytes.NewReader(consumed)})
		if err != nil || again != sni || !bytes.HasPrefix(wire, consumed) {
			t.Errorf("read %q, then %q and %v", sni, again, err)
		}
	})
}

// Whatever passes the checks must reach the upstream as the very request that
// the policy judged, for the connection's own host.
func FuzzRequest(f *testing.F) {
	for _, target := range []string{"/", "/a%2fb?c", "//a|b%2f", "/a|b", "http://api.example.com/a", "http://api.example.com", "/a#b", "*"} {
		f.Add("GET " + target + " HTTP/1.1\r\nHost: API.example.com.:443\r\nConnection: x\r\nX_Forwarded_Host: a\r\n\r\n")
	}
	f.Fuzz(func(t *testing.T, wire string) {
		r, err := http.ReadRequest(bufio.NewReader(strings.NewReader(wire)))
		if err != nil || r.ContentLength != 0 {
			return
		}
		c := &guestConn{name: "api.example.com", port: 443, secure: true}
		if checkRequest(r, c.name, c.port) != nil {
			return
		}
		x := &exchange{conn: c, r: r, w: httptest.NewRecorder(), ctx: t.Context(), target: targetOf(r)}
		var sent bytes.Buffer
		if x.outbound().Write(&sent) != nil {
			return
		}
		in := bufio.NewReader(&sent)
		got, err := http.ReadRequest(in)
		must(t, err)
		path, query, _ := strings.Cut(got.RequestURI, "?")
		equal(t, "request", [4]string{strings.TrimSuffix(got.Host, ":443"), got.Method, path, query}, [4]string{c.name, x.method, x.path, x.query})
		equal(t, "bytes after the request", in.Buffered()+sent.Len(), 0)
	})
}

func FuzzMask(f *testing.F) {
	f.Add(testSecret, []byte("before "), []byte("\nafter"), uint8(3))
	f.Add("aba", []byte("ab"), []byte("ba"), uint8(0))
	f.Fuzz(func(t *testing.T, secret string, before, after []byte, cut uint8) {
		if secret == "" || strings.ContainsAny(secret, "\n*") {
			return
		}
		data := bytes.Join([][]byte{before, after}, []byte(secret))
		out := masked(t, newMask(secret), data, func() int { return 1 + int(cut) })
		if len(out) != len(data) || bytes.Contains(out, []byte(secret)) {
			t.Fatalf("%q in %q gave %q", secret, data, out)
		}
		for i := range out {
			if out[i] != data[i] && out[i] != maskByte {
				t.Fatalf("%q became %q", data, out)
			}
		}
	})
}
