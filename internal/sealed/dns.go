package sealed

import (
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

// SetName makes the host's resolver answer name with addrs, from the next query.
func (n *Network) SetName(name string, addrs ...netip.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.names[plain(name)] = slices.Clone(addrs)
}

// Queries lists the names that the host's resolver was asked for.
func (n *Network) Queries() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.queries)
}

func plain(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }

func (n *Network) lookup(name string) []netip.Addr {
	if plain(name) == "localhost" {
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if addrs, known := n.names[plain(name)]; known {
		return addrs
	}
	_, parent, _ := strings.Cut(plain(name), ".")
	return n.names["*."+parent]
}

func (n *Network) serveDNS() error {
	var conn net.PacketConn
	if err := n.host.run(func() (err error) { conn, err = net.ListenPacket("udp4", "127.0.0.1:53"); return err }); err != nil {
		return err
	}
	n.keep(conn)
	go (&dns.Server{PacketConn: conn, Handler: dns.HandlerFunc(n.answer)}).ActivateAndServe() //nolint:errcheck // it ends when conn is closed
	return nil
}

func (n *Network) answer(w dns.ResponseWriter, query *dns.Msg) {
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	for _, q := range query.Question {
		n.mu.Lock()
		n.queries = append(n.queries, plain(q.Name))
		n.mu.Unlock()
		addrs := n.lookup(q.Name)
		if len(addrs) == 0 {
			reply.Rcode = dns.RcodeNameError
		}
		header := dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: dns.ClassINET}
		for _, a := range addrs {
			if q.Qtype == dns.TypeA && a.Is4() {
				reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: a.AsSlice()})
			} else if q.Qtype == dns.TypeAAAA && a.Is6() {
				reply.Answer = append(reply.Answer, &dns.AAAA{Hdr: header, AAAA: a.AsSlice()})
			}
		}
	}
	_ = w.WriteMsg(reply)
}
