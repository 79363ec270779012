package policy

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func seeded() *rand.Rand { return rand.New(rand.NewPCG(1, 2)) }

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func joined(r *rand.Rand, most int, separator string, from ...string) string {
	parts := make([]string, 1+r.IntN(most))
	for i := range parts {
		parts[i] = pick(r, from...)
	}
	return strings.Join(parts, separator)
}

func TestCanonicalName(t *testing.T) {
	for in, want := range map[string]string{"A.Example.COM.": "a.example.com", "BÜCHER.test": "xn--bcher-kva.test", "ａ。test": "a.test", "_srv.r3---x.test": "_srv.r3---x.test", "1.test": "1.test"} {
		if got, err := CanonicalName(in); got != want {
			t.Errorf("%q: got %q, %v", in, got, err)
		}
	}
	for _, in := range []string{"", ".", "a..test", "a.test..", ".a.test", "a.test\x00.b.test", "[a.test]", "a.test:443", "a b.test", "a@b.test", "a%2etest", "*.a.test",
		"a\xff.test", "a／b.test", "127.0.0.1", "127.1", "0x7f000001", "2130706433", "１２７.０.０.１", "::1", strings.Repeat("a", 64) + ".test", strings.Repeat("a.", 127) + "b"} {
		if got, err := CanonicalName(in); err == nil {
			t.Errorf("%q: got %q", in, got)
		}
	}
}

func TestNamesMatchByWholeLabels(t *testing.T) {
	r := seeded()
	name := func() string { return joined(r, 3, ".", "a", "b", "ab", "a-b") + ".test" }
	for range 1000 {
		base, wild := name(), r.IntN(2) == 0
		s := Set{Session: network(t, fmt.Sprintf("allow: %q", map[bool]string{true: "*."}[wild]+base))}
		for range 20 {
			host := name()
			labels, want := strings.Split(host, "."), strings.Split(base, ".")
			extra := len(labels) - len(want)
			matches := (wild && extra > 0 || !wild && extra == 0) && slices.Equal(labels[extra:], want)
			spelled := pick(r, host, strings.ToUpper(host), host+".")
			if got := s.Connection(spelled, 443).Verdict == Allow; got != matches || got != (s.Name(spelled).Verdict == Allow) {
				t.Fatalf("%s against %s (wildcard %v): %v", spelled, base, wild, got)
			}
		}
	}
}

func TestPathsMatchAsARegularExpressionWould(t *testing.T) {
	r := seeded()
	pattern := func() string { return "/" + joined(r, 3, "/", "a", "b", "ab", "*", "a*", "*b", "**") }
	for range 1000 {
		x, y := pattern(), pattern()
		re := regexp.MustCompile("^" + strings.NewReplacer("/**", "(/[^/]*)*", "*", "[^/]*").Replace(x) + "$")
		s := Set{Session: network(t, fmt.Sprintf("allow: {host: a.test, paths: %q}", x))}
		for range 30 {
			p := "/" + joined(r, 4, "/", "a", "b", "ab", "ba")
			inX, inY := s.Request("a.test", 443, "GET", p, "").Verdict == Allow, matchPath(split(y), split(p))
			switch {
			case inX != re.MatchString(p):
				t.Fatalf("%s against %s: %v", p, x, inX)
			case inX && inY && !pathsOverlap(split(x), split(y)):
				t.Fatalf("%s matches %s and %s, which are said not to overlap", p, x, y)
			case inY && !inX && coversPath(split(x), split(y)):
				t.Fatalf("%s is said to cover %s, but not %s", x, y, p)
			}
		}
	}
}

// checkNoEscape reads an allowed path as common servers do, with the standard
// library.
func checkNoEscape(t *testing.T, s Set, raw string) bool {
	if s.Request("a.test", 443, "GET", raw, "").Verdict != Allow {
		return false
	}
	for p, depth := raw, 0; depth < 3; depth++ {
		for _, read := range []string{p, strings.ReplaceAll(p, `\`, "/"), regexp.MustCompile(`;[^/]*`).ReplaceAllString(p, "")} {
			clean := path.Clean(read) + "/"
			if depth > 0 && !strings.HasPrefix(clean, "/v1/") || strings.HasPrefix(strings.ToLower(clean), "/v1/admin/") {
				t.Fatalf("%q is allowed, and a server may read it as %q", raw, clean)
			}
		}
		var err error
		if p, err = url.PathUnescape(p); err != nil {
			break
		}
	}
	return true
}

const guarded = "allow: {host: a.test, paths: /v1/**}, deny: {host: a.test, paths: /v1/admin/**}"

func TestNoSpellingEscapesAPathRule(t *testing.T) {
	r, s, allowed := seeded(), Set{Session: network(t, guarded)}, 0
	for range 10_000 {
		if checkNoEscape(t, s, "/v1"+joined(r, 6, "", "/", "/", "/", ".", "..", "%2e", "%2F", "%252f", "%5c", `\`, ";", "admin", "%41dmin", "v1", "x")) {
			allowed++
		}
	}
	if allowed < 1000 {
		t.Errorf("only %d paths were allowed", allowed)
	}
}

func randomRules(r *rand.Rand) []string {
	var entries []string
	for range r.IntN(5) {
		list := pick(r, "allow", "allow", "allow", "ask", "deny")
		rule := pick(r, "", "", ", methods: GET", ", paths: /a/**", ", paths: /a/b", ", paths: /*/b, methods: [GET, PUT]", ", ports: 22")
		if list != "deny" && r.IntN(3) == 0 {
			rule = pick(r, ", tls: passthrough", ", ports: [22, 443], protocol: tcp", ", profile: pypi", ", credential: {secret: s}", ", credential: {secret: s, mask: false}", ", paths: /a/**, credential: {secret: t}")
		}
		entries = append(entries, fmt.Sprintf("%s {host: %q%s}", list, pick(r, "a.x.test", "b.a.x.test", "*.x.test", "*.a.x.test"), rule))
	}
	return append(entries, pick(r, "", "", "", "public"), pick(r, "", "", "private_ranges 10.0.0.0/8", "private_ranges 10.1.0.0/16"))
}

// assemble returns nil if the rules conflict.
func assemble(entries []string) *Policy {
	doc := fmt.Sprintf("network:\n  public: %v\n", slices.Contains(entries, "public"))
	for _, list := range []string{"allow", "ask", "deny", "private_ranges"} {
		doc += "  " + list + ":\n"
		for _, e := range entries {
			if rule, ok := strings.CutPrefix(e, list+" "); ok {
				doc += "  - " + rule + "\n"
			}
		}
	}
	p, _ := Parse("p", []byte(doc))
	return p
}

// isMasked reports whether c is the masked form of other.
func isMasked(c, other *Credential) bool {
	unmasked := *c
	unmasked.Unmasked = true
	return sameCredential(&unmasked, other)
}

// exceeds returns something that inner allows beyond outer.
func exceeds(inner, outer Set, credentials bool) string {
	for _, host := range []string{"x.test", "a.x.test", "b.x.test", "b.a.x.test", "c.a.x.test", "other.test"} {
		for _, port := range []uint16{22, 80, 443} {
			in, out := inner.Connection(host, port), outer.Connection(host, port)
			if in.Verdict == Deny {
				continue
			}
			private := func(s Set, d Decision) Verdict {
				return s.Upstream(host, port, d.PublicOnly, netip.AddrFrom4([4]byte{10, 2, 0, 1}), nil).Verdict
			}
			if in.Verdict > out.Verdict || in.Mode > out.Mode || inner.Name(host).Verdict == Deny ||
				credentials && private(inner, in) > private(outer, out) {
				return fmt.Sprint(host, port, in, out)
			}
			for _, method := range []string{"GET", "PUT", "POST"} {
				for _, p := range []string{"/", "/a/b", "/a/c", "/c/b", "/A/b/"} {
					in, out := inner.Request(host, port, method, p, ""), outer.Request(host, port, method, p, "")
					if credentials && in.Verdict != Deny && private(inner, in) > private(outer, out) {
						return fmt.Sprint("a private address for ", host, port, method, p)
					}
					if in.Verdict > out.Verdict || credentials && in.Credential != nil && !sameCredential(in.Credential, out.Credential) && !isMasked(in.Credential, out.Credential) {
						return fmt.Sprint(host, port, method, p, in, out)
					}
				}
			}
		}
	}
	return ""
}

func TestCeilingAndNarrowsNeverWiden(t *testing.T) {
	r, narrower := seeded(), 0
	for range 1500 {
		before := randomRules(r)
		after := slices.DeleteFunc(slices.Clone(before), func(string) bool { return r.IntN(4) == 0 })
		after = append(after, slices.DeleteFunc(randomRules(r), func(string) bool { return r.IntN(3) > 0 })...)
		old, next := assemble(before), assemble(after)
		if old == nil || next == nil {
			continue
		}
		for _, limit := range []*Policy{old, next} {
			if more := exceeds(Set{next, old}, Set{Session: limit}, false); more != "" {
				t.Fatalf("%q under the ceiling %q allows %s", after, before, more)
			}
		}
		if !Narrows(old, old) || !Narrows(old, nil) {
			t.Fatalf("%q is not narrowed by itself, or by nothing", before)
		}
		if Narrows(old, next) {
			narrower++
			if more := exceeds(Set{Session: next}, Set{Session: old}, true); more != "" {
				t.Fatalf("%q is said to narrow %q, but allows %s", after, before, more)
			}
		}
	}
	if narrower < 300 {
		t.Errorf("only %d pairs narrowed", narrower)
	}
}

func TestNarrows(t *testing.T) {
	for _, c := range [][2]string{
		{`network: {allow: "*.a.test"}`, `network: {allow: {host: b.a.test, methods: GET}}`},
		{`network: {public: true}`, `network: {allow: a.test}`},
		{`network: {allow: a.test}`, `network: {ask: a.test}`},
		{`network: {allow: a.test}`, `network: {allow: a.test, deny: {host: a.test, paths: /x}}`},
		{`network: {allow: {host: a.test, paths: /a/**}}`, `network: {allow: {host: a.test, paths: /a/*/b}}`},
		{`network: {allow: {host: a.test, tls: passthrough}}`, `network: {allow: a.test}`},
		{`network: {allow: {host: a.test, credential: {secret: s}}}`, `network: {allow: a.test}`},
		{`network: {allow: {host: a.test, credential: {secret: s, mask: false}}}`, `network: {allow: {host: a.test, credential: {secret: s}}}`},
		{`network: {private_ranges: 10.0.0.0/8}`, `network: {private_ranges: 10.1.0.0/16}`},
		{`network: {public: true, allow: a.test, private_ranges: 10.0.0.0/8}`, `network: {public: true, allow: {host: a.test, methods: GET}, private_ranges: 10.0.0.0/8}`},
		{`tools: {ask: {tool: bash, match: "git push*"}}`, `tools: {deny: {tool: bash, match: "git *"}}`},
	} {
		if wide, narrow := parse(t, c[0]), parse(t, c[1]); !Narrows(wide, narrow) || Narrows(narrow, wide) {
			t.Errorf("want %s strictly narrower than %s", c[1], c[0])
		}
	}
	if Narrows(network(t, "private_ranges: 0.0.0.0/0"), network(t, "private_ranges: 127.0.0.1")) {
		t.Error("a smaller range that opens loopback is said to narrow")
	}
	if Narrows(network(t, "private_ranges: 10.0.0.0/8"), network(t, "private_ranges: 10.0.0.1")) {
		t.Error("a single address, which may be the host's own, is said to narrow")
	}
}

func FuzzCanonicalName(f *testing.F) {
	for _, seed := range []string{"A.test.", "bücher.test", "[::1]", "0x1", "a\x00b", "ａ。ｂ"} {
		f.Add(seed)
	}
	plain := regexp.MustCompile(`^[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*$`)
	f.Fuzz(func(t *testing.T, in string) {
		name, err := CanonicalName(in)
		if err != nil {
			return
		}
		_, notAddress := netip.ParseAddr(name)
		if again, _ := CanonicalName(name); again != name || !plain.MatchString(name) || notAddress == nil {
			t.Fatalf("%q became %q, then %q", in, name, again)
		}
	})
}

func FuzzRequest(f *testing.F) {
	for _, seed := range []string{"/v1/a", "/v1/%2e%2e/x", "/v1//admin", "/v1/a;b%3f", "*", "/x/\"}", "/a;a%3 ", "/\xff\u00a0"} {
		f.Add("a.test", "GET", seed)
	}
	s := Set{Session: network(f, guarded)}
	f.Fuzz(func(t *testing.T, host, method, raw string) {
		checkNoEscape(t, s, raw)
		if d := s.Request(host, 443, method, raw, ""); strings.ContainsAny(d.Explanation, "\n\r\x1b") {
			t.Fatalf("the explanation has a control character: %q", d.Explanation)
		}
		if entry := Suggest(host, 443, method, raw); entry != "" {
			p := parse(t, "network:\n  allow:\n  - "+entry)
			if d := (Set{Session: p}).Request(host, 443, method, raw, ""); d.Verdict != Allow || len(p.rules) != 1 {
				t.Fatalf("%s does not allow its request: %s", entry, d.Explanation)
			}
		}
	})
}
