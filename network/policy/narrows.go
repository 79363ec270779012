package policy

import (
	"cmp"
	"net/netip"
	"slices"
)

const maxNarrowSteps = 5_000_000

// Narrows reports whether next surely allows nothing more than old: no new name,
// port, request, address, tool call or link, no use of a credential, no ask lifted and
// no inspection or masking lost. It may say false of a policy that is in fact narrower.
//
// Indexes have no say: they allow nothing, and whoever runs a command can set their variables.
func Narrows(old, next *Policy) bool {
	old, next = cmp.Or(old, &Policy{}), cmp.Or(next, &Policy{})
	if old.deniesLink(true) && !next.deniesLink(true) || old.deniesLink(false) && !next.deniesLink(false) {
		return false
	}
	for _, t := range old.tools {
		if !slices.ContainsFunc(next.tools, func(u toolRule) bool {
			return u.verdict <= t.verdict && matchText(u.tool, t.tool) && matchText(u.match, t.match)
		}) {
			return false
		}
	}
	c := comparison{old: old, next: next}
	for _, r := range next.ranges {
		if !c.spend(len(old.ranges)) || !slices.ContainsFunc(old.ranges, func(o netip.Prefix) bool { return coversRange(o, r) }) {
			return false
		}
	}
	// Names that the same rules match get the same answers, so one stands for
	// them all: each rule's own, one below each wildcard, and one that no rule
	// has. No rule can have the label "?".
	for _, p := range []*Policy{old, next} {
		for host := range p.hosts {
			if host[0] == '.' {
				host = "?" + host
			}
			if !c.name(host) {
				return false
			}
		}
	}
	return c.name("?")
}

// coversRange allows for the classes that only a range inside them opens, and
// for a single address, which may be the host's own.
func coversRange(outer, inner netip.Prefix) bool {
	if outer.Bits() > inner.Bits() || !outer.Contains(inner.Addr()) || inner.IsSingleIP() && inner != outer {
		return false
	}
	return !slices.ContainsFunc(classes, func(c class) bool {
		return c.opens == innerRange && c.prefix.Contains(inner.Addr()) && c.openedBy(inner, inner.Addr()) && !c.openedBy(outer, inner.Addr())
	})
}

type comparison struct {
	old, next *Policy
	steps     int
}

func (c *comparison) spend(n int) bool {
	c.steps += n
	return c.steps <= maxNarrowSteps
}

func (c *comparison) name(name string) bool {
	ports := slices.Clone(webPorts)
	for h := range c.next.matching(name) {
		for _, b := range h.ports {
			ports = append(ports, b.port)
		}
	}
	return c.spend(10*len(ports)) && !slices.ContainsFunc(ports, func(port uint16) bool { return !c.port(name, port) })
}

func (c *comparison) port(name string, port uint16) bool {
	before, after := c.old.buckets(nil, name, port), c.next.buckets(nil, name, port)
	now := c.next.decideConnection(after, name, port)
	if now.Verdict == Deny {
		return true
	}
	was := c.old.decideConnection(before, name, port)
	if now.Verdict > was.Verdict || now.Mode > was.Mode {
		return false
	}
	for _, b := range after {
		for _, r := range b.all {
			granted := func(o *rule, in *bucket) bool {
				// A rule of its own gives a name the private ranges, which `public` does not.
				if in == publicBucket && b != publicBucket && len(c.next.ranges) > 0 {
					return false
				}
				return o.verdict != Deny && in.grant != nil && o.credential.covers(r.credential)
			}
			if r.verdict != Deny && b.grant != nil && !c.covered(r, before, granted) {
				return false
			}
		}
	}
	for _, b := range before {
		for _, r := range b.all {
			if r.verdict != Allow && !c.covered(r, after, func(o *rule, _ *bucket) bool { return o.verdict <= r.verdict }) {
				return false
			}
		}
	}
	return true
}

// covered reports whether one eligible rule matches every request that r does.
func (c *comparison) covered(r *rule, buckets []*bucket, eligible func(*rule, *bucket) bool) bool {
	for _, b := range buckets {
		for _, o := range b.all {
			if !c.spend(o.weight() * r.weight()) {
				return false
			}
			if eligible(o, b) && o.covers(r) {
				return true
			}
		}
	}
	return false
}

func (r *rule) covers(inner *rule) bool {
	if r.profile != "" && r.profile != inner.profile {
		return false
	}
	if r.methods != nil && (inner.methods == nil || slices.ContainsFunc(inner.methods, func(m string) bool { return !slices.Contains(r.methods, m) })) {
		return false
	}
	return r.paths == nil || inner.paths != nil && !slices.ContainsFunc(inner.paths, func(p pathPattern) bool {
		return !slices.ContainsFunc(r.paths, func(o pathPattern) bool { return coversPath(o.segments, p.segments) })
	})
}
