package ingress

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"glovebox/daemon/front/link"
)

func TestWhichRequestsMayUseTheCookie(t *testing.T) {
	h := &Handler{Site: link.Ingress{Scheme: "https", Domain: "apps.example.com"}}
	const sibling, other = "https://3000-ours.apps.example.com", "https://8000-theirs.apps.example.com"
	for _, c := range []struct {
		method, site, mode, origin, referer string
		want                                bool
	}{
		{"GET", "", "", "", "", true},
		{"GET", "none", "navigate", "", "", true},
		{"GET", "cross-site", "navigate", "", "https://chat.example.org/", true},
		{"POST", "same-origin", "navigate", "null", "", true},
		{"POST", "same-site", "cors", sibling, "", true},
		{"GET", "same-site", "no-cors", "", sibling + "/page", true},
		{"GET", "same-site", "no-cors", "", other + "/page", false},
		{"GET", "same-site", "no-cors", "", "", false},
		{"POST", "same-site", "navigate", other, "", false},
		{"POST", "same-site", "navigate", "null", sibling, false},
		{"GET", "", "", other, "", false},
		{"GET", "", "", "https://8000-ours.apps.example.com.example.org", "", false},
	} {
		r := &http.Request{Method: c.method, Header: http.Header{"Sec-Fetch-Site": {c.site}, "Sec-Fetch-Mode": {c.mode}, "Origin": {c.origin}, "Referer": {c.referer}}}
		if got := h.mayUseCookie(r, "ours"); got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}

func TestAResponseActsOnItsOwnHostAlone(t *testing.T) {
	header := http.Header{
		"Set-Cookie":      {"a=1; Path=/; dOmAiN = example.com; Secure", "domain=kept", "b=2;Domain=example.com", cookieName + "=x", "=" + cookieName + "=x"},
		"Clear-Site-Data": {`"*"`}, "X-Accel-Redirect": {"/internal"}, "Cache-Control": {"public, max-age=600"},
	}
	scrubResponse(header, false)
	if got := header["Set-Cookie"]; !slices.Equal(got, []string{"a=1; Path=/; Secure", "domain=kept", "b=2"}) {
		t.Errorf("the cookies are %q", got)
	}
	if header.Get("Clear-Site-Data")+header.Get("X-Accel-Redirect") != "" || header.Get("Cache-Control") != "private, no-cache" {
		t.Errorf("the headers are %v", header)
	}
}

// Whatever is taken for a token is also removed.
func FuzzNoTokenReachesTheGuest(f *testing.F) {
	f.Add("a=1&glovebox%5Ftoken=x&b", "own=1;"+cookieName+"=x")
	f.Add("glovebox_token", " "+cookieName+` ="x"`)
	f.Fuzz(func(t *testing.T, query, cookies string) {
		r := &http.Request{URL: &url.URL{RawQuery: withoutToken(query)}, Header: http.Header{"Cookie": {cookies, cookies}}}
		scrubRequest(r.Header)
		if token, _ := new(Handler).token(r, "session"); token != "" {
			t.Errorf("%q is left in %q or %q", token, r.URL.RawQuery, r.Header)
		}
		if !strings.Contains(query, "%") && !strings.Contains(query, link.TokenParameter) && r.URL.RawQuery != query {
			t.Errorf("the query %q became %q", query, r.URL.RawQuery)
		}
	})
}
