package policy

import (
	"cmp"
	"net/textproto"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/net/http/httpguts"

	"glovebox/internal/yamlfile"
)

// maxCredentialSteps bounds the search for two credentials on one request.
const maxCredentialSteps = 20_000_000

// These frame or route a request, so a value in one would change where it goes.
var structuralHeaders = []string{"Host", "Content-Length", "Transfer-Encoding", "Connection", "Upgrade", "Te", "Trailer", "Keep-Alive", "Accept-Encoding", "Range"}

func (r *reader) credential(n *yaml.Node) *Credential {
	if n == nil {
		return nil
	}
	f := r.Fields(n, "a credential", "secret", "env", "file", "header", "prefix", "basic_user", "mask")
	c := &Credential{
		Secret:    r.text(f["secret"], "secret"),
		Env:       r.text(f["env"], "env"),
		File:      r.text(f["file"], "file"),
		Header:    textproto.CanonicalMIMEHeaderKey(cmp.Or(r.text(f["header"], "header"), "Authorization")),
		BasicUser: r.text(f["basic_user"], "basic_user"),
		Unmasked:  f["mask"] != nil && !r.boolean(f["mask"], "mask"),
	}
	if p := f["prefix"]; !yamlfile.IsNull(p) {
		// Its trailing space matters.
		if c.Prefix = p.Value; p.Kind != yaml.ScalarNode || !httpguts.ValidHeaderFieldValue(p.Value) {
			r.Fail(p, `prefix cannot go in a header: write one line of text, such as "Bearer "`)
		}
		// Without quotes, YAML drops the space that a scheme needs.
		if slices.Contains([]string{"bearer", "basic", "token"}, strings.ToLower(c.Prefix)) {
			c.Prefix += " "
		}
	}
	sources := slices.DeleteFunc([]string{c.Secret, c.Env, c.File}, func(s string) bool { return s == "" })
	switch {
	case len(sources) != 1:
		r.Fail(n, "a credential needs exactly one source: write `secret: NAME`, `env: VARIABLE` or `file: /PATH`")
	case strings.ContainsAny(c.Env, "=$ "):
		r.Fail(f["env"], "env takes a variable's name alone: write it as API_TOKEN, without $")
	case c.File != "" && !path.IsAbs(c.File):
		r.Fail(f["file"], "file %q is relative: write the absolute path", clip(c.File))
	case !httpguts.ValidHeaderFieldName(c.Header) || slices.Contains(structuralHeaders, c.Header):
		r.Fail(f["header"], "a credential cannot go in the header %q: name one such as Authorization", clip(c.Header))
	case c.BasicUser != "" && c.Prefix != "":
		r.Fail(f["prefix"], "basic_user sets the prefix itself: remove prefix")
	case strings.Contains(c.BasicUser, ":"):
		r.Fail(f["basic_user"], "basic_user cannot hold a colon: write the user's name alone, since the secret is the password")
	}
	return c
}

// checkCredentials refuses two different credentials that one request could
// match.
func (p *Policy) checkCredentials() error {
	byHost := map[*hostRules][]*rule{}
	for _, r := range p.rules {
		if r.credential != nil {
			byHost[p.hosts[r.host]] = append(byHost[p.hosts[r.host]], r)
		}
	}
	steps := 0
	for _, a := range p.rules {
		if a.credential == nil {
			continue
		}
		for h := range p.matching(a.host) {
			for _, b := range byHost[h] {
				if steps += len(a.ports) + len(b.ports) + a.weight()*b.weight(); steps > maxCredentialSteps {
					return p.errorf(a.line, "%s has too many rules and paths with credentials to check for overlap: join some with wildcards", displayHost(a.host))
				}
				if a == b {
					break
				}
				if !sameCredential(a.credential, b.credential) && overlap(a, b) {
					what := "two credentials"
					if sameButMask(a.credential, b.credential) {
						what = "a credential both with and without masking"
					}
					return p.errorf(max(a.line, b.line), "this rule and the one at line %d give one request %s: keep one, or give them different hosts, ports, methods or paths", min(a.line, b.line), what)
				}
			}
		}
	}
	return nil
}

// weight is the cost of comparing the rule's requests with another's.
func (r *rule) weight() int {
	n := 1 + len(r.methods)
	for _, p := range r.paths {
		n += len(p.segments)
	}
	return n
}

// overlap reports whether two rules of one host could match the same request.
// It takes a profile to match anything.
func overlap(a, b *rule) bool {
	if !intersects(a.grantedPorts(), b.grantedPorts()) || a.methods != nil && b.methods != nil && !intersects(a.methods, b.methods) {
		return false
	}
	return a.paths == nil || b.paths == nil || slices.ContainsFunc(a.paths, func(x pathPattern) bool {
		return slices.ContainsFunc(b.paths, func(y pathPattern) bool { return pathsOverlap(x.segments, y.segments) })
	})
}

// intersects takes sorted lists.
func intersects[T cmp.Ordered](a, b []T) bool {
	return slices.ContainsFunc(a, func(x T) bool { _, ok := slices.BinarySearch(b, x); return ok })
}

// SendsCredential reports whether some request to host and port could be sent with c.
// Masking has no say in that.
func (s Set) SendsCredential(host string, port uint16, c Credential) bool {
	name, err := CanonicalName(host)
	if err != nil || s.Connection(host, port).Verdict == Deny {
		return false
	}
	return slices.ContainsFunc(s.Session.buckets(nil, name, port), func(b *bucket) bool {
		return slices.ContainsFunc(b.all, func(r *rule) bool {
			return sameButMask(r.credential, &c) && slices.Contains(r.grantedPorts(), port)
		})
	})
}

func sameButMask(a, b *Credential) bool {
	if a == nil || b == nil {
		return a == b
	}
	c := *a
	c.Unmasked = b.Unmasked
	return c == *b
}

// covers reports whether inner gives the guest nothing that c does not.
func (c *Credential) covers(inner *Credential) bool {
	return inner == nil || sameButMask(c, inner) && (c.Unmasked || !inner.Unmasked)
}
