package policy

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"glovebox/internal/yamlfile"
)

const (
	maxRulePorts = 1024
	// maxIndexed bounds the index, which grows with ports times path segments.
	maxIndexed = 500_000
)

func (r *reader) rule(n *yaml.Node, v Verdict, index int) {
	if r.Err() != nil {
		return
	}
	u := &rule{verdict: v, line: n.Line}
	f := map[string]*yaml.Node{"host": n}
	if n.Kind != yaml.ScalarNode {
		keys := []string{"host", "ports", "methods", "paths"}
		if v != Deny {
			keys = append(keys, "profile", "credential", "tls", "protocol")
		}
		f = r.Fields(n, "a rule of network."+v.String(), keys...)
	}
	if f["host"] == nil {
		r.Fail(n, "this rule has no host: add `host: api.example.com`")
		return
	}
	if err := u.setHost(r.text(f["host"], "host"), v != Deny); err != nil {
		r.Fail(f["host"], "%v", err)
		return
	}
	u.label = fmt.Sprintf("%s[%d]: %s", v, index, displayHost(u.host))
	r.ports(u, f["ports"])
	r.requests(u, f)
	if r.choice(f["tls"], "tls", "inspect", "passthrough") == "passthrough" {
		u.mode = Passthrough
	}
	if r.choice(f["protocol"], "protocol", "http", "https", "tcp") == "tcp" {
		u.mode = TCP
		if f["tls"] != nil {
			r.Fail(f["tls"], "a tcp rule does not look at TLS: remove tls, or remove protocol")
		}
		if u.ports == nil {
			r.Fail(f["protocol"], "a tcp rule must name its ports: add `ports: [5432]`, for example")
		}
	}
	for _, key := range []string{"methods", "paths", "profile", "credential"} {
		if u.mode != Inspect && f[key] != nil {
			r.Fail(f[key], "%s cannot apply to a %s rule, whose requests the gateway does not see: remove one or the other", key, u.mode)
		}
	}
	u.credential = r.credential(f["credential"])

	size := 1
	for _, p := range u.paths {
		size += len(p.segments)
	}
	if r.indexed += size * len(u.grantedPorts()); r.indexed > maxIndexed {
		r.Fail(n, "the rules have more than %d combinations of port and path segment: list fewer ports or paths", maxIndexed)
	}
	if r.Err() == nil {
		if err := r.add(u); err != nil {
			r.Fail(n, "%v", err)
		}
	}
}

// setHost reads HOST or HOST:PORT.
func (u *rule) setHost(s string, grants bool) (err error) {
	if host, port, ok := strings.Cut(s, ":"); ok && !strings.ContainsAny(port, ":/") {
		n, err := parsePort(port)
		if err != nil {
			return err
		}
		s, u.ports = host, []uint16{n}
	}
	u.host, err = hostPattern(s, grants)
	return err
}

func parsePort(s string) (uint16, error) {
	n, err := strconv.ParseUint(strings.TrimSuffix(s, ".0"), 10, 16)
	if err != nil || n == 0 {
		return 0, fmt.Errorf("%q is not a port: write a number from 1 to 65535", clip(s))
	}
	return uint16(n), nil
}

// filled is list for a key whose absence means "any", so that an empty list is
// never taken for that.
func (r *reader) filled(n *yaml.Node, key string) []*yaml.Node {
	items := list(n)
	if n != nil && len(items) == 0 {
		r.Fail(n, "%s is empty: list at least one, or remove the key", key)
	}
	return items
}

func (r *reader) ports(u *rule, n *yaml.Node) {
	if n != nil && u.ports != nil {
		r.Fail(n, "this rule has a port in its host and a list of ports: keep the list only")
	}
	for _, item := range r.filled(n, "ports") {
		port, err := parsePort(r.text(item, "a port"))
		if err != nil {
			r.Fail(item, "%v", err)
		}
		u.ports = append(u.ports, port)
	}
	slices.Sort(u.ports)
	if u.ports = slices.Compact(u.ports); len(u.ports) > maxRulePorts {
		r.Fail(n, "this rule has more than %d ports: list fewer", maxRulePorts)
	}
}

func (r *reader) requests(u *rule, f map[string]*yaml.Node) {
	for _, item := range r.filled(f["methods"], "methods") {
		method := strings.ToUpper(r.text(item, "a method"))
		if !validMethod(method) {
			r.Fail(item, "%q is not a method that a rule can name: write a list such as [GET, POST]", clip(method))
		}
		u.methods = append(u.methods, method)
	}
	slices.Sort(u.methods)
	u.methods = slices.Compact(u.methods)
	for _, item := range r.filled(f["paths"], "paths") {
		patterns, err := parsePath(r.text(item, "a path"))
		if err != nil {
			r.Fail(item, "%v", err)
		}
		if u.paths = append(u.paths, patterns...); len(u.paths) > maxIndexed {
			return
		}
	}
	key := slices.Clone(u.methods)
	for _, p := range u.paths {
		key = append(key, p.text)
	}
	if first := r.limits[strings.Join(key, "\n")]; first != nil {
		u.methods, u.paths = first.methods, first.paths
	} else {
		r.limits[strings.Join(key, "\n")] = u
	}
	if f["profile"] != nil {
		u.profile = r.choice(f["profile"], "profile", slices.Sorted(maps.Keys(profiles))...)
	}
}

func (r *reader) choice(n *yaml.Node, key string, known ...string) string {
	s := strings.ToLower(r.text(n, key))
	if n != nil && !slices.Contains(known, s) {
		r.Fail(n, "%s %q is not known: %s", key, clip(s), yamlfile.Hint(s, known))
	}
	return s
}
