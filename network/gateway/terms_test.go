package gateway

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"glovebox/network/policy"
)

func TestGuestCannotLogInAsSomeoneElse(t *testing.T) {
	r := newRig(t, `allow:
  - {host: api.example.com, methods: [POST], credential: {secret: token, header: X-Token}}
  - {host: api.example.com, methods: [GET]}`)
	f := r.origin("api.example.com", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Set-Cookie", "login=1") })
	c := r.client(1)
	theirs := []string{"X-Token", "theirs", "X_Token", "theirs", "Authorization", "theirs", "x_api_key", "theirs", "Cookie", "theirs"}
	for scheme, want := range map[string]string{"https": testSecret, "http": ""} {
		reply, _ := do(t, c, request(t, "POST", scheme+"://api.example.com/", nil, theirs...))
		equal(t, scheme+": the credential", f.last().Header.Get("X-Token"), want)
		equal(t, scheme+": the guest's own arrived", strings.Contains(fmt.Sprint(f.last().Header), "theirs"), false)
		equal(t, scheme+": a cookie came back", reply.Header.Get("Set-Cookie") != "", want == "")
	}

	// A server that ignores the claim would take this for a POST with the guest's login.
	reply, _ := do(t, c, request(t, "POST", "https://api.example.com/", nil, append(theirs, "X-HTTP-Method-Override", "GET")...))
	equal(t, "a claim of the method that has no credential", reply.StatusCode, 400)
	get(t, c, "https://api.example.com/", 400, "X-HTTP-Method", "GET", "X-Method-Override", "HEAD")
	equal(t, "requests that arrived", len(f.log()), 2)

	get(t, c, "https://api.example.com/", 200, theirs...)
	equal(t, "under a rule with no credential", f.last().Header.Get("Cookie"), "theirs")
}

func TestGitProfileDoesNotOpenAForgesAPI(t *testing.T) {
	const gits = "application/x-git-upload-pack-request"
	r := newRig(t, "allow: [{host: git.example.com, profile: git}]")
	f := r.origin("git.example.com", hello)
	conn := r.dialTLS("git.example.com")
	post := func(query, headers string) int {
		status, _ := raw(t, conn, "POST /api/files/git-upload-pack"+query+" HTTP/1.1\nHost: git.example.com"+headers)
		return status
	}
	equal(t, "JSON", post("", "\nContent-Type: application/json"), 400)
	equal(t, "no type", post("", ""), 400)
	equal(t, "two types", post("", "\nContent-Type: "+gits+"\nContent-Type: application/json"), 400)
	equal(t, "a query", post("?content=x", "\nContent-Type: "+gits), 403)
	f.wantUntouched()
	equal(t, "git's own", post("", "\nContent-Type: "+gits+"\nContent_Type: application/json\nConnection: Content-Type"), 200)
	equal(t, "the headers that arrived", fmt.Sprint(f.last().Header), "map[Content-Length:[0] Content-Type:["+gits+"]]")
}

func TestPublicDoesNotWidenAPrivateHostsRule(t *testing.T) {
	eachVersion(t, func(t *testing.T, major int) {
		r := newRig(t, "public: true\nallow: [{host: mirror.example.com, profile: pypi}]")
		mirror, unnamed := r.origin("mirror.example.com", hello), r.origin("unnamed.example.com", hello)
		c := r.client(major)
		// This leaves a connection to the private address in a pool.
		get(t, c, "https://mirror.example.com/simple/", 200)
		reply, body := do(t, c, request(t, "POST", "https://mirror.example.com/upload", nil))
		equal(t, "status", reply.StatusCode, 403)
		contains(t, body, "`public: true` does not reach")
		mirror.wantLog("mirror.example.com/simple/")
		get(t, c, "https://unnamed.example.com/", 403)
		unnamed.wantUntouched()
	})
}

func TestRangeOfTheHostsNetworkLeavesTheHostOut(t *testing.T) {
	r := newRig(t, "allow: [own.example.com]")
	own := newFixture(t, netip.MustParseAddr("10.0.0.1"), hello)
	r.point("own.example.com", own.addr)
	contains(t, get(t, r.client(1), "https://own.example.com/", 403), "--allow-private 10.0.0.1/32")
	r.wantCode(policy.CodeAddress)
	own.wantUntouched()
	r.setPolicy(network(t, "allow: [own.example.com]\nprivate_ranges: [10.0.0.1/32]"))
	get(t, r.client(1), "https://own.example.com/", 200)
}

// Python's clients, twine among them, read nothing until they have sent all.
func TestRefusedUploadStillGetsItsExplanation(t *testing.T) {
	const size = 32 << 20
	r := newRig(t, "allow: [{host: index.example.com, profile: pypi}]")
	conn := r.dialTLS("index.example.com")
	_, err := fmt.Fprintf(conn, "POST /upload HTTP/1.1\r\nHost: index.example.com\r\nContent-Length: %d\r\n\r\n", size)
	must(t, err)
	_, err = conn.Write(make([]byte, size))
	must(t, err)
	expect(t, conn, "HTTP/1.1 403")
}
