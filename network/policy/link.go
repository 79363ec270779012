package policy

import (
	"strings"

	"go.yaml.in/yaml/v3"
)

// deniedLinks is the kinds of link that a policy forbids. A link lets traffic in, and
// only a caller can make one, so it needs no rule that allows it.
type deniedLinks struct{ private, public bool }

func (r *reader) links(section *yaml.Node) {
	for _, n := range list(r.Fields(section, "links", "deny")["deny"]) {
		switch strings.ToLower(r.text(n, "a kind of link")) {
		case "private":
			r.deniedLinks.private = true
		case "public":
			r.deniedLinks.public = true
		default:
			r.Fail(n, "%q is not a kind of link: write public or private", clip(n.Value))
		}
	}
}

func (p *Policy) deniesLink(public bool) bool {
	return p != nil && (public && p.deniedLinks.public || !public && p.deniedLinks.private)
}

// DeniesLink says why a public or a private link is forbidden, or is empty.
func (s Set) DeniesLink(public bool) string {
	kind := "private"
	if public {
		kind = "public"
	}
	switch {
	case s.Ceiling.deniesLink(public):
		return "the tenant's ceiling denies " + kind + " links"
	case s.Session.deniesLink(public):
		return "the session's policy denies " + kind + " links"
	}
	return ""
}
