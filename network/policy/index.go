package policy

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"
)

// hostRules is the rules of one name or wildcard. A decision looks up the name's
// suffixes, the port and the path's leading segments, so rules for other hosts,
// ports and paths cost it nothing but cache misses, which is why the index has
// few pointers to follow.
type hostRules struct {
	// ports is sorted.
	ports []portBucket
	// everyPort has the deny and ask rules that name no port.
	everyPort *bucket
	// grant is an allow rule, or failing that an ask rule.
	grant *rule
}

type portBucket struct {
	port uint16
	*bucket
}

func (h *hostRules) find(port uint16) (int, bool) {
	return slices.BinarySearchFunc(h.ports, port, func(b portBucket, port uint16) int { return int(b.port) - int(port) })
}

// bucket is the rules of one host and port.
type bucket struct {
	all []*rule
	// whole and partial have, for each verdict, the first rule that applies to
	// every request and the first that applies to some.
	whole, partial [3]*rule
	// grant is the first allow or ask rule. All of those have the same mode.
	grant *rule
	// readsPath is set if any rule depends on the path, and guardsPath if such a
	// rule restricts or sends a credential.
	readsPath, guardsPath bool
	// paths is set once there are more than fewRules.
	paths *pathNode
}

// fewRules are quicker to try in turn than to look up.
const fewRules = 2

// pathNode holds rules by the literal segments that their paths start with.
type pathNode struct {
	rules    []*rule
	children map[string]*pathNode
}

func (p *Policy) add(r *rule) error {
	p.rules = append(p.rules, r)
	h := p.hosts[r.host]
	if h == nil {
		h = &hostRules{}
		p.hosts[r.host] = h
	}
	if r.verdict != Deny && (h.grant == nil || r.verdict > h.grant.verdict) {
		h.grant = r
	}
	if r.ports == nil && r.verdict != Allow {
		if h.everyPort == nil {
			h.everyPort = &bucket{}
		}
		h.everyPort.add(r)
		if r.verdict == Deny {
			return nil
		}
	}
	for _, port := range r.grantedPorts() {
		i, found := h.find(port)
		if !found {
			h.ports = slices.Insert(h.ports, i, portBucket{port, &bucket{}})
		}
		b := h.ports[i].bucket
		b.add(r)
		if r.verdict == Deny {
			continue
		}
		// A plain ask rule only gates, so it leaves the mode to the others.
		switch {
		case b.grant == nil || b.grant.gatesOnly():
			b.grant = r
		case b.grant.mode != r.mode && !r.gatesOnly():
			return fmt.Errorf("%s port %d is %s here and %s at line %d: keep one, or give them different ports",
				displayHost(r.host), port, r.mode, b.grant.mode, b.grant.line)
		}
	}
	return nil
}

func (r *rule) gatesOnly() bool {
	return r.verdict == Ask && r.mode == Inspect && r.credential == nil
}

func (b *bucket) add(r *rule) {
	b.all = append(b.all, r)
	first := &b.partial[r.verdict]
	if r.whole() {
		first = &b.whole[r.verdict]
	}
	if *first == nil {
		*first = r
	}
	if r.readsPath() {
		b.readsPath = true
		b.guardsPath = b.guardsPath || r.verdict != Allow || r.credential != nil
	}
	if len(b.all) <= fewRules {
		return
	}
	unindexed := b.all[len(b.all)-1:]
	if b.paths == nil {
		b.paths, unindexed = &pathNode{}, b.all
	}
	for _, r := range unindexed {
		if r.paths == nil {
			b.paths.add(nil, r)
		}
		for _, p := range r.paths {
			b.paths.add(p.literalPrefix(), r)
		}
	}
}

func (n *pathNode) add(prefix []string, r *rule) {
	for _, segment := range prefix {
		if n.children == nil {
			n.children = map[string]*pathNode{}
		}
		if n.children[segment] == nil {
			n.children[segment] = &pathNode{}
		}
		n = n.children[segment]
	}
	if len(n.rules) == 0 || n.rules[len(n.rules)-1] != r {
		n.rules = append(n.rules, r)
	}
}

// along yields the rules that could match a path.
func (b *bucket) along(folded []string) iter.Seq[*rule] {
	return func(yield func(*rule) bool) {
		for i, at := 0, cmp.Or(b.paths, &pathNode{rules: b.all}); at != nil; i++ {
			for _, r := range at.rules {
				if !yield(r) {
					return
				}
			}
			if i == len(folded) {
				return
			}
			at = at.children[folded[i]]
		}
	}
}

// matching yields the rules for a name or a wildcard, the most specific first.
func (p *Policy) matching(name string) iter.Seq[*hostRules] {
	return func(yield func(*hostRules) bool) {
		if p == nil {
			return
		}
		for key := name; ; {
			if h := p.hosts[key]; h != nil && !yield(h) {
				return
			}
			i := strings.IndexByte(key[1:], '.')
			if i < 0 {
				return
			}
			key = key[i+1:]
		}
	}
}

// publicBucket stands for `public: true` on a web port.
var publicBucket = func() *bucket {
	b := &bucket{grant: publicRule}
	b.add(publicRule)
	return b
}()

// buckets appends the rules for a name and port, the most specific first.
func (p *Policy) buckets(to []*bucket, name string, port uint16) []*bucket {
	for h := range p.matching(name) {
		if i, found := h.find(port); found {
			to = append(to, h.ports[i].bucket)
		}
		if h.everyPort != nil {
			to = append(to, h.everyPort)
		}
	}
	if p != nil && p.public && slices.Contains(webPorts, port) {
		to = append(to, publicBucket)
	}
	return to
}
