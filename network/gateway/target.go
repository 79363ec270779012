package gateway

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"glovebox/network/policy"
)

// methodOverrides are the headers with which servers let a request claim
// another method. A claimed method must be allowed too, on the same terms.
var methodOverrides = []string{"X-Http-Method-Override", "X-Http-Method", "X-Method-Override"}

// target is the part of a request that the policy judges.
type target struct {
	method, path, query   string
	claimed, contentTypes []string
}

func targetOf(r *http.Request) target {
	t := target{method: r.Method, path: r.URL.RawPath, query: r.URL.RawQuery, contentTypes: r.Header["Content-Type"]}
	// A path goes upstream byte for byte, except that net/http can send one
	// that starts with // only in its own encoding.
	if t.path == "" || strings.HasPrefix(t.path, "//") {
		t.path = cmp.Or(r.URL.EscapedPath(), "/")
	}
	for _, name := range methodOverrides {
		t.claimed = append(t.claimed, r.Header[name]...)
	}
	t.claimed = slices.Compact(t.claimed)
	return t
}

func (r Rules) request(host string, port uint16, t target) policy.Decision {
	if len(t.claimed) > 1 {
		return policy.Decision{Code: codeBadRequest, Explanation: "the request's headers claim several methods; send one at most"}
	}
	d := r.Request(host, port, t.method, t.path, t.query)
	if len(t.claimed) == 1 && d.Verdict != policy.Deny {
		other := r.Request(host, port, t.claimed[0], t.path, t.query)
		if other.Verdict != policy.Deny && !other.Equal(d.Terms) {
			return policy.Decision{Code: codeBadRequest, Explanation: "a header claims another method, which another rule decides; send the method itself"}
		}
		if other.Verdict < d.Verdict {
			d = other
		}
	}
	if d.ContentType != "" && !slices.Equal(t.contentTypes, []string{d.ContentType}) {
		return policy.Decision{Rule: d.Rule, Code: codeBadRequest, Explanation: "the rule's profile allows this request with the Content-Type " + d.ContentType + " only"}
	}
	return d
}

// checkRequest refuses a request that names anything but its connection's
// host, or whose target an upstream could read otherwise than the policy does.
func checkRequest(r *http.Request, name string, port uint16) *refusal {
	if r.Method == http.MethodConnect {
		return refuse(codeConnect, "CONNECT is never allowed; the session needs no proxy, so connect to the host itself")
	}
	// r.Host is the absolute target's, the :authority or the Host, in that
	// order. HTTP/2 can carry a Host beside its :authority.
	for _, host := range append([]string{r.Host}, r.Header["Host"]...) {
		if !namesHost(host, name, port) {
			return refuse(codeHostMismatch, "the request is for %q, but came on a connection to %s:%d; connect to the host that it is for", printable(host, maxEventName), name, port)
		}
	}
	// HTTP/2 lets an absolute :path through beside any :authority.
	foreign := r.URL.Host != "" && !namesHost(r.URL.Host, name, port)
	stray := func(c rune) bool { return c <= ' ' || c == 0x7f || c == '#' }
	if foreign || r.URL.Opaque != "" || r.URL.User != nil || !strings.HasPrefix(targetOf(r).path, "/") || strings.ContainsFunc(r.RequestURI, stray) {
		return refuse(codeBadRequest, "the request's target must be a path that starts with /, with no user, fragment, space or control character")
	}
	return nil
}

func namesHost(authority, name string, port uint16) bool {
	host, portText, hasPort := strings.Cut(authority, ":")
	if hasPort && portText != strconv.Itoa(int(port)) {
		return false
	}
	if host == name {
		return true
	}
	canonical, ok := wireName(host)
	return ok && canonical == name
}
