package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"glovebox/network/policy"
)

func (r *rig) address(name string) string {
	r.t.Helper()
	reply := r.query(name, dns.TypeA)
	if len(reply.Answer) != 1 {
		r.t.Fatalf("%s got %v", name, reply)
	}
	return reply.Answer[0].(*dns.A).A.String()
}

func TestDNSIsAnsweredLocally(t *testing.T) {
	r := newRig(t, "allow: [api.example.com]")
	// A name server that the host can reach.
	server := &fixture{t: t, addr: freshAddress()}
	server.serveTCP(53, echo)
	udp, err := net.ListenPacket("udp", server.addr.String()+":53")
	must(t, err)
	defer udp.Close()

	for _, network := range []string{"udp", "tcp"} {
		for name, rcode := range map[string]int{"c2VjcmV0.leak.example.net.": dns.RcodeNameError, "API.example.com.": dns.RcodeSuccess} {
			reply, err := r.exchange(network, server.addr.String(), new(dns.Msg).SetQuestion(name, dns.TypeA))
			must(t, err)
			equal(t, network+" "+name, reply.Rcode, rcode)
			equal(t, "question", reply.Question[0].Name, name)
		}
		contains(t, r.wantCode(policy.CodeNoRule).Explanation, "leak.example.net")
	}
	r.with(func() { equal(t, "names that the host resolved", len(r.resolved), 0) })

	for _, network := range []string{"udp", "tcp"} {
		control, err := net.Dial(network, server.addr.String()+":53")
		must(t, err)
		defer control.Close()
		if network == "tcp" {
			roundTrip(t, control, "control")
		} else {
			fmt.Fprint(control, "control")
		}
	}
	first := make([]byte, 512)
	n, _, err := udp.ReadFrom(first)
	must(t, err)
	equal(t, "the server's first datagram", string(first[:n]), "control")
	equal(t, "the server's connections, with the control", server.accepted.Load(), 1)
}

func TestOtherRecordTypesAreEmpty(t *testing.T) {
	r := newRig(t, "allow: [api.example.com]\nask: [ask.example.com]")
	for _, name := range []string{"api.example.com", "ask.example.com"} {
		for _, qtype := range []uint16{dns.TypeAAAA, dns.TypeHTTPS, dns.TypeTXT, dns.TypeMX, dns.TypeANY} {
			reply := r.query(name, qtype)
			if reply.Rcode != dns.RcodeSuccess || len(reply.Answer) != 0 {
				t.Errorf("got %v, want an empty answer", reply)
			}
		}
		contains(t, r.address(name), "198.18.0.")
	}
}

func TestWildcardsMatchWholeLabels(t *testing.T) {
	r := newRig(t, `allow: ["*.example.com"]`)
	for _, name := range []string{"evilexample.com", "example.com", "a.example.com.evil.net", `a\.example.com`, `a\000b.example.com`, `\195\169.example.com`} {
		equal(t, name, r.query(name, dns.TypeA).Rcode, dns.RcodeNameError)
	}
	equal(t, "a name below", r.query("a.b.example.com", dns.TypeA).Rcode, dns.RcodeSuccess)
}

func TestNameTableIsStoredCappedAndNeverReassigned(t *testing.T) {
	r := newRig(t, `allow: ["*.example.com"]`, func(c *Config) { c.Limits.Names = 3 })
	r.origin("b.example.com", hello)
	a, b := r.address("a.example.com"), r.address("b.example.com")
	equal(t, "the address in capitals", r.address("A.Example.COM"), a)
	r.with(func() { equal(t, "stored", strings.Join(r.saved, " "), "a.example.com b.example.com") })

	r.with(func() { r.full = errors.New("disk full") })
	equal(t, "a name that cannot be stored", r.query("c.example.com", dns.TypeA).Rcode, dns.RcodeServerFailure)
	r.wantCode(codeInternal)
	r.with(func() { r.full = nil })

	// After a restart the guest still holds b, and a is no longer allowed.
	r.gateway.Close()
	r.serve("allow: [b.example.com, c.example.com, d.example.com]")
	status, _ := raw(t, r.dial(b+":80"), "GET / HTTP/1.1\nHost: b.example.com")
	equal(t, "status on a cached address", status, 200)
	if c := r.address("c.example.com"); c == a || c == b {
		t.Errorf("%s was given out twice", c)
	}
	equal(t, "past the cap", r.query("d.example.com", dns.TypeA).Rcode, dns.RcodeServerFailure)
	r.wantCode(codeNameLimit)
	equal(t, "a known name at the cap", r.address("b.example.com"), b)
}

func TestEveryIndexHasItsOwnAddress(t *testing.T) {
	table := nameTable{limit: maxNames, save: func(context.Context, string, int) error { return nil }}
	for i := range maxNames {
		name := fmt.Sprint("n", i)
		addr, err := table.address(t.Context(), name)
		if err != nil || table.name(addr) != name {
			t.Fatalf("%s got %v, %v, which stands for %q", name, addr, err, table.name(addr))
		}
	}
	for _, outside := range []string{"198.18.0.0", "198.18.255.255", "198.19.0.1", "10.18.0.1", "::1"} {
		equal(t, outside, table.name(netip.MustParseAddr(outside)), "")
	}
}

func TestSideLookupsAreNotReported(t *testing.T) {
	r := newRig(t, "allow: [apt.example.com]")
	r.query("_http._tcp.apt.example.com", dns.TypeSRV)
	r.query("1.0.18.198.in-addr.arpa", dns.TypePTR)
	r.query("_data.leak.example.net", dns.TypeTXT)
	denials := r.recorded(func(e Event) bool { return !e.Allowed })
	if len(denials) != 1 || denials[0].Host != "_data.leak.example.net" || denials[0].Kind != KindDNS {
		t.Errorf("got %+v, want the last query alone", denials)
	}
}

// apt asks for a service record before the address.
func TestRefusedServiceRecordNamesItsHost(t *testing.T) {
	r := newRig(t, "allow: []")
	equal(t, "the answer", r.query("_http._tcp.apt.example.com", dns.TypeSRV).Rcode, dns.RcodeNameError)
	e := r.wantCode(policy.CodeNoRule)
	equal(t, "the host", e.Host, "apt.example.com")
	contains(t, e.Explanation, "--allow apt.example.com")
}

func TestOneLookupIsOneEvent(t *testing.T) {
	var log lookupLog
	now := time.Now()
	for i, q := range []struct {
		name  string
		qtype uint16
		after time.Duration
		fresh bool
	}{
		{"example.com", dns.TypeAAAA, 0, true},
		{"example.com", dns.TypeA, 0, false},
		{"example.com.corp.example.net", dns.TypeA, 0, false},
		{"example.com.au", dns.TypeA, 0, true},
		{"example.com", dns.TypeA, 0, true},
		{"example.com", dns.TypeAAAA, 0, false},
		{"example.com", dns.TypeHTTPS, time.Minute, true},
	} {
		equal(t, fmt.Sprint("query ", i), log.isNew(q.name, q.qtype, false, now.Add(q.after)), q.fresh)
	}
	for i := range 10 * maxLookups {
		log.isNew(fmt.Sprint("n", i), dns.TypeA, false, now)
	}
	equal(t, "lookups kept", len(log.recent), maxLookups)
}
