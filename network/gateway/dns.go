package gateway

import (
	"encoding/binary"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/miekg/dns"

	"glovebox/network/policy"
)

const (
	dnsPort = 53
	// maxQuery is the size that EDNS clients agree on. One question with
	// padding and cookies needs well under half of it.
	maxQuery = 1232
	// answerTTL is in seconds. A cached address grants nothing, since every
	// connection is judged.
	answerTTL        = 60
	queriesPerSecond = 5000
)

func (g *Gateway) serveDatagrams() {
	query := make([]byte, maxQuery)
	for {
		n, from, err := g.listeners.DNS.ReadFrom(query)
		if err != nil {
			if !g.retry("read a DNS query", err) {
				return
			}
			continue
		}
		if reply := g.answer(query[:n]); reply != nil {
			// A reply that is lost is asked for again.
			_, _ = g.listeners.DNS.WriteTo(reply, from)
		}
	}
}

// serveDNS answers queries over TCP, whichever server the guest meant.
func (c *guestConn) serveDNS() {
	query := make([]byte, maxQuery)
	for c.SetDeadline(time.Now().Add(c.gateway.limits.Handshake)) == nil {
		if _, err := io.ReadFull(c, query[:2]); err != nil {
			return
		}
		n := int(binary.BigEndian.Uint16(query))
		if n > maxQuery {
			return
		}
		if _, err := io.ReadFull(c, query[:n]); err != nil {
			return
		}
		reply := c.gateway.answer(query[:n])
		if reply == nil {
			return
		}
		if _, err := c.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...)); err != nil {
			return
		}
	}
}

// answer returns the reply to a query, or nil for what is no query. Only the
// question is read: records that the guest adds teach the gateway nothing.
func (g *Gateway) answer(packet []byte) []byte {
	defer g.recoverPanic()
	var query, reply dns.Msg
	if g.queries.Wait(g.ctx) != nil || g.engine.Wait(g.ctx) != nil || query.Unpack(packet) != nil || query.Response {
		return nil
	}
	reply.SetReply(&query)
	reply.Authoritative, reply.RecursionAvailable, reply.Compress = true, true, true
	switch {
	case query.Opcode != dns.OpcodeQuery:
		reply.Rcode = dns.RcodeNotImplemented
	case len(query.Question) != 1:
		reply.Rcode = dns.RcodeFormatError
	case query.Question[0].Qclass != dns.ClassINET:
		reply.Rcode = dns.RcodeRefused
	default:
		reply.Answer, reply.Rcode = g.lookUp(query.Question[0])
	}
	if query.IsEdns0() != nil {
		reply.SetEdns0(maxQuery, false)
	}
	out, err := reply.Pack()
	if err != nil {
		return nil
	}
	return out
}

func (g *Gateway) lookUp(q dns.Question) (answer []dns.RR, rcode int) {
	name, d := g.judgeName(q.Name)
	event := Event{Kind: KindDNS, Host: name, Rule: d.Rule}
	if d.Verdict == policy.Deny {
		if g.incidental(name, q.Qtype) {
			return nil, dns.RcodeNameError
		}
		if host := policy.ServiceHost(name); q.Qtype == dns.TypeSRV && host != name {
			// The client is after the host, and no rule for the record's name would help it.
			event.Host, d = g.judgeName(host)
			event.Rule = d.Rule
		}
		if d.Verdict == policy.Deny && g.lookups.isNew(event.Host, q.Qtype, false, time.Now()) {
			g.record(event, denied(d))
		}
		return nil, dns.RcodeNameError
	}
	if q.Qtype == dns.TypeA {
		addr, err := g.names.address(g.ctx, name)
		if errors.Is(err, errTableFull) {
			g.record(event, refuse(codeNameLimit, "the session has looked up %d different names, which is its limit; those still work, and a new session starts afresh", g.names.limit))
			return nil, dns.RcodeServerFailure
		}
		if err != nil {
			g.record(event, refuse(codeInternal, "the address of %s could not be stored on the host; see the daemon's log", name))
			return nil, dns.RcodeServerFailure
		}
		header := dns.RR_Header{Name: q.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: answerTTL}
		answer = []dns.RR{&dns.A{Hdr: header, A: addr.AsSlice()}}
	}
	if g.lookups.isNew(name, q.Qtype, true, time.Now()) {
		g.record(event, nil)
	}
	return answer, dns.RcodeSuccess
}

func (g *Gateway) judgeName(asked string) (string, policy.Decision) {
	name, ok := wireName(asked)
	if !ok {
		return strings.TrimSuffix(asked, "."), policy.Decision{Code: codeBadName, Explanation: "that is not a host name"}
	}
	return name, g.decide(func(r Rules) policy.Decision { return r.Name(name) })
}

// incidental reports the lookups that clients make on the side and do without:
// reverse lookups, and service records of a name that is allowed. Reporting
// them would ask the reader for rules that nothing needs.
func (g *Gateway) incidental(name string, qtype uint16) bool {
	switch qtype {
	case dns.TypePTR:
		return strings.HasSuffix(name, ".in-addr.arpa") || strings.HasSuffix(name, ".ip6.arpa")
	case dns.TypeSRV, dns.TypeTXT, dns.TypeHTTPS, dns.TypeSVCB:
		base := name
		for i := 0; i < 2 && strings.HasPrefix(base, "_"); i++ {
			_, base, _ = strings.Cut(base, ".")
		}
		_, d := g.judgeName(base)
		return d.Verdict != policy.Deny
	}
	return false
}

// wireName canonicalizes a name from the guest. On the wire an international
// name is already in its ASCII form, so anything else is refused rather than
// mapped onto a name that might be allowed.
func wireName(s string) (string, bool) {
	for i := range len(s) {
		if s[i] <= ' ' || s[i] > '~' {
			return "", false
		}
	}
	name, err := policy.CanonicalName(s)
	return name, err == nil
}
