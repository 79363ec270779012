package ports

import (
	"crypto/x509"
	"net"
	"testing"

	"glovebox/daemon/config"
)

func TestWhereLinksPoint(t *testing.T) {
	for _, c := range []struct {
		domain config.Domain
		port   int
		tls    bool
		want   string
	}{
		{"", 7075, false, "http://1-s.localhost:7075"},
		{"apps.localhost", 80, false, "http://1-s.apps.localhost"},
		{"", 7075, true, "https://1-s.localhost:7075"},
		{"example.com", 443, true, "https://1-s.example.com"},
		{"example.com", 8443, true, "https://1-s.example.com:8443"},
		{"example.com:443", 8443, true, "https://1-s.example.com"},
		{"example.com", 7075, false, "https://1-s.example.com"},
		{"notlocalhost:8443", 7075, false, "https://1-s.notlocalhost:8443"},
	} {
		if got := ingressOf(c.domain, c.port, c.tls).Origin("s", 1); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestWhereTheConsoleIs(t *testing.T) {
	for want, leaf := range map[string]*x509.Certificate{
		"http://[::1]:7074":          nil,
		"https://a.example.com:7074": {DNSNames: []string{"*.example.com", "a.example.com"}},
		"https://192.0.2.1:7074":     {IPAddresses: []net.IP{net.IPv4(192, 0, 2, 1)}},
	} {
		p := &port{name: "http", address: &net.TCPAddr{IP: net.IPv6loopback, Port: 7074}}
		if leaf != nil {
			p.pair = &keyPair{leaf: leaf}
		}
		if got := (&Ports{ports: []*port{p}}).Origin("http"); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
