package policy

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"testing"
)

const example = `version: 1
network:
  allow:
    - host: packages.example.com
      profile: pypi
    - host: api.example.com
      methods: [GET, POST]
      paths: ["/v1/**"]
      credential: {secret: example-token, header: Authorization, prefix: "Bearer "}
    - host: pinned.example.com
      tls: passthrough
    - host: db.example.com
      ports: [5432]
      protocol: tcp
    - host: bücher.example.com
    - "*.cdn.example.com"
  ask: ["*.example.org"]
  deny: [upload.example.org]
  public: false
  private_ranges: [10.20.0.0/16]
tools:
  ask: [{tool: bash, match: "git push*"}]
`

func parse(t testing.TB, doc string) *Policy {
	t.Helper()
	p, err := Parse("p.yaml", []byte(doc))
	if err != nil {
		t.Fatalf("%v\n%s", err, doc)
	}
	return p
}

func network(t testing.TB, body string) *Policy {
	t.Helper()
	return parse(t, "network: {"+body+"}")
}

// answer asks "host", "host:port" or "METHOD host[:port]/path?query", and
// returns the verdict with any mode and secret, or the denial's code.
func answer(s Set, question string) string {
	var d Decision
	method, target, isRequest := strings.Cut(question, " ")
	if !isRequest {
		target = question
	}
	authority, path, _ := strings.Cut(target, "/")
	host, portText, hasPort := strings.Cut(authority, ":")
	port := 443
	if hasPort {
		port, _ = strconv.Atoi(portText)
	}
	switch {
	case isRequest:
		path, query, _ := strings.Cut(path, "?")
		d = s.Request(host, uint16(port), method, "/"+path, query)
	case hasPort:
		d = s.Connection(host, uint16(port))
	default:
		d = s.Name(host)
	}
	if d.Verdict == Deny {
		return d.Code
	}
	out := d.Verdict.String()
	if d.Mode != Inspect {
		out += " " + d.Mode.String()
	}
	if d.Credential != nil {
		out += " " + d.Credential.Secret
	}
	return out
}

func expect(t *testing.T, s Set, want map[string]string) {
	t.Helper()
	for question, w := range want {
		if got := answer(s, question); got != w {
			t.Errorf("%q: got %s, want %s", question, got, w)
		}
	}
}

var exampleAnswers = map[string]string{
	"api.example.com":                        "allow",
	"API.Example.COM.":                       "allow",
	"example.com":                            CodeNoRule,
	"x.api.example.com":                      CodeNoRule,
	"xn--bcher-kva.example.com:443":          "allow",
	"a.b.cdn.example.com:80":                 "allow",
	"cdn.example.com":                        CodeNoRule,
	"evilcdn.example.com":                    CodeNoRule,
	"a.cdn.example.com.evil.test":            CodeNoRule,
	"a.cdn.example.com:22":                   CodePort,
	"www.example.org":                        "ask",
	"www.example.org:443":                    "ask",
	"www.example.org:22":                     CodePort,
	"PUT www.example.org/x":                  "ask",
	"example.org":                            CodeNoRule,
	"upload.example.org":                     CodeDenied,
	"upload.example.org:443":                 CodeDenied,
	"pinned.example.com:443":                 "allow passthrough",
	"db.example.com:5432":                    "allow tcp",
	"db.example.com:443":                     CodePort,
	"GET api.example.com/v1/a/b?x=1":         "allow example-token",
	"GET api.example.com/v1":                 "allow example-token",
	"GET api.example.com/v10":                CodeRequest,
	"GET api.example.com/V1/a":               CodeRequest,
	"DELETE api.example.com/v1/a":            CodeRequest,
	"get api.example.com/v1/a":               CodeRequest,
	"CONNECT a.cdn.example.com/":             CodeBadRequest,
	"GET packages.example.com/simple/flask/": "allow",
	"POST packages.example.com/legacy/":      CodeRequest,
	"10.20.0.1:443":                          CodeBadName,
}

func TestExample(t *testing.T) { expect(t, Set{Session: parse(t, example)}, exampleAnswers) }

func TestAbsentMeansDenied(t *testing.T) {
	for _, p := range []*Policy{nil, parse(t, ""), parse(t, "# nothing\n"), parse(t, "version: 1\nnetwork:\n  allow:\n")} {
		for _, ceiling := range []*Policy{nil, network(t, "public: true")} {
			expect(t, Set{p, ceiling}, map[string]string{"a.example.com": CodeNoRule, "a.example.com:443": CodeNoRule, "GET a.example.com/": CodeNoRule})
		}
		if !strings.HasPrefix(p.Summary(), "No network") {
			t.Errorf("summary: %s", p.Summary())
		}
	}
}

func TestPrecedence(t *testing.T) {
	expect(t, Set{Session: network(t, `public: true,
		allow: [{host: db.example.org, ports: 5432, protocol: tcp}, {host: "*.example.com", tls: passthrough},
			{host: api.example.com, paths: /v1/**, credential: {secret: s}}, {host: b.example.com, ports: 8080, methods: GET}],
		ask: ["*.example.org", {host: b.example.com, methods: DELETE}],
		deny: [x.example.org, "a.example.com:80", {host: c.example.com, paths: [/admin/**, /key]}]`)}, map[string]string{
		"other.test:443":               "allow",
		"other.test:22":                CodePort,
		"db.example.org:5432":          "ask tcp",
		"x.example.org":                CodeDenied,
		"a.example.com":                "allow",
		"a.example.com:80":             CodeDenied,
		"a.example.com:443":            "allow passthrough",
		"api.example.com:443":          "allow",
		"GET api.example.com/v1/x":     "allow s",
		"TRACE api.example.com/v1/x":   CodeBadRequest,
		"GET api.example.com/v2":       "allow",
		"GET api.example.com/v1%2fx":   CodeAmbiguousPath,
		"b.example.com:443":            "allow",
		"DELETE b.example.com/":        "ask",
		"delete b.example.com/":        "ask",
		"DELETE b.example.com:8080/":   CodeRequest,
		"c.example.com:443":            "allow",
		"GET c.example.com/ok":         "allow",
		"GET c.example.com/ADMIN/x":    CodeDenied,
		"GET c.example.com/%61dmin":    CodeDenied,
		"GET c.example.com/key/":       CodeDenied,
		"GET c.example.com//admin":     CodeAmbiguousPath,
		"GET c.example.com/./admin":    CodeAmbiguousPath,
		"GET c.example.com/admin;x/y":  CodeAmbiguousPath,
		"GET c.example.com/key%3f":     CodeAmbiguousPath,
		"GET c.example.com/%2561dmin":  CodeAmbiguousPath,
		"GET c.example.com/admin%5cx":  CodeAmbiguousPath,
		"GET other.test/a/../b%00//%2": "allow",
	})
}

func TestPathDecoding(t *testing.T) {
	s := Set{Session: network(t, `allow: [{host: a.test, paths: [/v1/**, "/my file/*.txt", /@scope%2Fname]}]`)}
	want := map[string]string{}
	for _, path := range []string{"/v1/a%2fb", "/v1//a", "/v1/./a", "/%761/a", "/v1/a;b", "/v1/100%", "/v1/a..b", "/my%20file/a.txt", "/@scope%2fname", "/%40scope%2Fname"} {
		want["GET a.test"+path] = "allow"
	}
	for _, path := range []string{"/v1/../admin", "/v1/%2e%2e/admin", "/v1/..%2fadmin", "/v1/%252e%252e/admin", `/v1/..\admin`, "/v1/..;/admin",
		"/admin/../v1/a", "/v1/../admin/%2e%2e/v1/a", "//v1/a", "/v1%2fa", "/v1/a%00", "/my%20file/a%2fb.txt", "/my%20file/a.sh%23.txt", "/my%20file/a.sh;.txt"} {
		want["GET a.test"+path] = CodeAmbiguousPath
	}
	expect(t, s, want)
}

func TestProfiles(t *testing.T) {
	for name, c := range map[string]struct{ allowed, refused []string }{
		"pypi":  {[]string{"GET /simple/a/", "HEAD /packages/ab/a-1-py3-none-any.whl"}, []string{"POST /legacy/", "POST /", "PUT /a.whl"}},
		"npm":   {[]string{"GET /@scope%2fname", "GET /a/-/a-1.0.0.tgz", "POST /-/npm/v1/security/advisories/bulk"}, []string{"PUT /@scope%2fname", "DELETE /a/-rev/1", "POST /-/v1/login", "PUT /-/user/org.couchdb.user:a"}},
		"apt":   {[]string{"GET /debian/dists/stable/InRelease", "GET /debian/pool/main/g/g%2b%2b_1%3a2_amd64.deb", "GET /./Packages.xz"}, []string{"PUT /incoming/a.deb", "POST /api/files", "GET /admin"}},
		"go":    {[]string{"GET /example.com/!a/@v/list", "GET /example.com/a/@v/v1.0.0.zip", "GET /example.com/a/@latest", "GET /sumdb/sum.example.com/supported", "GET /tile/8/0/000"}, []string{"PUT /example.com/a/@v/v1.0.0.zip", "GET /admin"}},
		"cargo": {[]string{"GET /config.json", "GET /se/rd/serde", "GET /api/v1/crates/serde/1.0.0/download"}, []string{"PUT /api/v1/crates/new", "DELETE /api/v1/crates/a/1.0.0/yank"}},
		"git": {[]string{"GET /o/r.git/info/refs?service=git-upload-pack", "POST /o/r.git/git-upload-pack"},
			[]string{"GET /o/r.git/info/refs?service=git-receive-pack", "GET /o/r.git/info/refs?service=git-upload-pack&service=git-receive-pack", "POST /o/r.git/git-receive-pack",
				"POST /api/files/git-upload-pack?content=x", "POST /o/r.git/git-receive-pack%3f/git-upload-pack", "POST /o/r.git/info/lfs/objects/batch", "PUT /o/r.git/refs/heads/main", "GET /settings"}},
	} {
		s := Set{Session: network(t, "allow: [{host: a.test, profile: "+name+"}]")}
		for want, requests := range map[bool][]string{true: c.allowed, false: c.refused} {
			for _, r := range requests {
				if got := answer(s, strings.Replace(r, " ", " a.test", 1)); (got == "allow") != want {
					t.Errorf("%s: %s: %s", name, r, got)
				}
			}
		}
	}
	expect(t, Set{Session: network(t, "allow: [{host: a.test, profile: git, paths: /me/**}]")}, map[string]string{
		"POST a.test/me/r/git-upload-pack": "allow", "POST a.test/you/r/git-upload-pack": CodeRequest, "POST a.test/me/r/git-receive-pack": CodeRequest})
}

func TestCeiling(t *testing.T) {
	ceiling := network(t, `allow: [a.test, {host: b.test, methods: GET}, {host: t.test, ports: 22, protocol: tcp}, unused.test], ask: [c.test]`)
	session := network(t, `allow: [{host: a.test, ports: 443, protocol: tcp}, {host: b.test, tls: passthrough}, c.test, d.test, {host: t.test, ports: [22, 23], protocol: tcp}]`)
	expect(t, Set{session, ceiling}, map[string]string{
		"a.test:443": "allow", "a.test:80": CodePort, "b.test:443": "allow", "GET b.test/": "allow", "PUT b.test/": CodeCeiling,
		"c.test": "ask", "c.test:443": "ask", "GET c.test/": "ask", "d.test": CodeCeiling, "t.test:22": "allow tcp", "t.test:23": CodeCeiling, "unused.test": CodeNoRule,
	})
	if d := (Set{session, ceiling}).Name("d.test"); strings.Contains(d.Explanation, "--allow") {
		t.Errorf("a ceiling's denial offers a fix that cannot work: %s", d.Explanation)
	}
}

func TestExplanationNamesARuleThatWorks(t *testing.T) {
	const base = `{host: api.test, methods: GET, paths: /v1/**}`
	for _, raw := range []string{"https://new.test/", "https://api.test/v2/a%2Fb", "https://api.test:8443/", "https://api.test:5432/", "https://api.test/a,%22b%22%7D"} {
		u, _ := url.Parse(raw)
		port, _ := strconv.Atoi(u.Port())
		if port == 0 {
			port = 443
		}
		ask := func(p *Policy) Decision {
			return Set{Session: p}.Request(u.Hostname(), uint16(port), "POST", u.EscapedPath(), "token=hidden")
		}
		d := ask(network(t, "allow: ["+base+"]"))
		if d.Verdict != Deny || strings.Contains(d.Explanation, "hidden") {
			t.Fatalf("%s: %+v", raw, d)
		}
		entry := d.Explanation[strings.Index(d.Explanation, "{") : strings.LastIndex(d.Explanation, "}")+1]
		if d := ask(network(t, "allow: ["+base+", "+entry+"]")); d.Verdict != Allow {
			t.Errorf("%s is still refused with %s: %s", raw, entry, d.Explanation)
		}
	}
}

func TestTools(t *testing.T) {
	s := Set{
		Session: parse(t, `tools: {ask: [{tool: bash, match: "git push*"}, {tool: bash, match: "rm *"}], deny: [{tool: "*", match: "*/.ssh/*"}]}`),
		Ceiling: parse(t, `tools: {deny: [{tool: bash, match: "rm -rf /"}]}`),
	}
	for subject, want := range map[string]Verdict{
		"git status": Allow, "echo git push": Allow, "git push": Ask, "cd x &&  git   push -f": Ask, "make\ngit \\\npush": Ask,
		"rm a": Ask, "rm a; cat ~/.ssh/id": Deny, "rm -rf /": Deny,
	} {
		if got := s.Tool("bash", subject); got.Verdict != want || want != Allow && got.Rule == "" {
			t.Errorf("%q: got %+v, want %s", subject, got, want)
		}
	}
	if s.Tool("editor", "git push").Verdict != Allow || s.Tool("editor", "/a/.ssh/b").Verdict != Deny {
		t.Error("a rule's tool is not respected")
	}
}

func TestSummaryHidesCredentialSources(t *testing.T) {
	got := parse(t, example).Summary()
	for _, want := range []string{"*.example.org", "db.example.com (port 5432; tcp)", "/v1/**", "git push*"} {
		if !strings.Contains(got, want) || strings.Contains(got, "example-token") {
			t.Errorf("want %q, and no secret's name, in:\n%s", want, got)
		}
	}
}

func TestSendsCredential(t *testing.T) {
	session := network(t, `allow: [{host: "*.a.test", paths: /v1/**, credential: {secret: a}}, b.test, "x.a.test:8443"], ask: {host: c.test, credential: {secret: a}}, deny: no.a.test`)
	a := *Set{Session: session}.Request("x.a.test", 443, "GET", "/v1/x", "").Credential
	renamed := a
	renamed.Header = "X-Other"
	for _, c := range []struct {
		host       string
		port       uint16
		credential Credential
		ceiling    *Policy
		want       bool
	}{
		{"X.a.test", 443, a, nil, true},
		{"c.test", 443, a, nil, true},
		{"x.a.test", 443, renamed, nil, false},
		{"x.a.test", 8443, a, nil, false},
		{"b.test", 443, a, nil, false},
		{"no.a.test", 443, a, nil, false},
		{"x.a.test", 443, a, network(t, "allow: b.test"), false},
	} {
		if got := (Set{session, c.ceiling}).SendsCredential(c.host, c.port, c.credential); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestOnlyARuleThatWouldHelpIsSuggested(t *testing.T) {
	s := Set{
		Session: network(t, "allow: [since.example.com], deny: [denied.example.com]"),
		Ceiling: network(t, `allow: ["*.example.com"]`),
	}
	for host, want := range map[string]string{
		"new.example.com": "{host: new.example.com} false", "since.example.com": " true", "denied.example.com": " false", "new.example.org": " false",
	} {
		if entry, lifted := s.Lift(CodeNoRule, host, 443, "", ""); fmt.Sprint(entry, " ", lifted) != want {
			t.Errorf("%s gave %q, %v, want %q", host, entry, lifted, want)
		}
	}
}
