package link

import (
	"strings"
	"testing"
)

func FuzzAHostNamesOnePort(f *testing.F) {
	site := Ingress{Scheme: "https", Domain: "apps.example.com:8443"}
	for host, want := range map[string]bool{
		"80-abc.apps.example.com": true, "65535-ABC.Apps.Example.com:1": true, "65536-abc.apps.example.com": false, "080-abc.apps.example.com": false,
		"x.80-abc.apps.example.com": false, "80-abcapps.example.com": false, "80-.apps.example.com": false, "api.apps.example.com": false,
	} {
		if _, _, ok := site.Split(host); ok != want {
			f.Errorf("%s: got %t", host, ok)
		}
		f.Add(host)
	}
	f.Fuzz(func(t *testing.T, host string) {
		session, port, ok := site.Split(host)
		if name := "https://" + strings.ToLower(withoutPort(host)) + ":8443"; ok && site.Origin(session, port) != name {
			t.Errorf("%q is taken for %s", host, site.Origin(session, port))
		}
	})
}
