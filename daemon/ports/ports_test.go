package ports

import (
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
