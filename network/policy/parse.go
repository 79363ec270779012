package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"glovebox/internal/yamlfile"
)

const (
	// MaxBytes is the size of the largest document.
	MaxBytes     = 1 << 20
	maxToolRules = 1000
)

var format = yamlfile.Format{Noun: "policy", Version: 1, MaxBytes: MaxBytes, Forgiving: true}

var networkKeys = []string{"allow", "ask", "deny", "public", "private_ranges"}

// Parse reads a policy in YAML or JSON. An empty document denies everything.
// name is the file that errors point to.
func Parse(name string, doc []byte) (*Policy, error) {
	name = cmp.Or(name, "policy")
	file, err := format.Parse(name, doc)
	if err != nil {
		return nil, err
	}
	r := &reader{File: file, Policy: &Policy{name: name, hosts: map[string]*hostRules{}}, limits: map[string]*rule{}}
	r.document()
	if err := r.Err(); err != nil {
		return nil, err
	}
	if err := r.checkCredentials(); err != nil {
		return nil, err
	}
	return r.Policy, nil
}

func (p *Policy) errorf(line int, format string, args ...any) error {
	return &yamlfile.Error{File: p.name, Line: line, Message: fmt.Sprintf(format, args...)}
}

// reader builds a Policy from a file.
type reader struct {
	*Policy
	*yamlfile.File
	// indexed counts the path segments added to the index.
	indexed int
	// limits has the first rule with each set of methods and paths. Later ones
	// share its slices, which then stay in the cache.
	limits map[string]*rule
}

func (r *reader) document() {
	for i, key := range r.Root.Content {
		if r.Root.Kind == yaml.MappingNode && i%2 == 0 && slices.Contains(networkKeys, key.Value) {
			r.Fail(key, "unknown key %q in the policy: indent it under `network:`", key.Value)
		}
	}
	top := r.Fields(r.Root, "the policy", "version", "network", "tools", "indexes", "links")
	r.links(top["links"])
	r.packageIndexes(top["indexes"])
	network := r.Fields(top["network"], "network", networkKeys...)
	tools := r.Fields(top["tools"], "tools", "ask", "deny")
	for _, v := range []Verdict{Allow, Ask, Deny} {
		for i, n := range list(network[v.String()]) {
			r.rule(n, v, i)
		}
		for _, n := range list(tools[v.String()]) {
			r.tool(n, v)
		}
	}
	if n := network["public"]; !yamlfile.IsNull(n) {
		r.public = r.boolean(n, "public")
	}
	for _, n := range list(network["private_ranges"]) {
		prefix, err := parseRange(r.text(n, "a private range"))
		if err != nil {
			r.Fail(n, "%v", err)
		}
		r.ranges, r.rangesLine = append(r.ranges, prefix), cmp.Or(r.rangesLine, n.Line)
	}
}

func (r *reader) tool(n *yaml.Node, v Verdict) {
	t := toolRule{verdict: v, match: "*"}
	if n.Kind == yaml.ScalarNode {
		t.tool = r.text(n, "a tool")
	} else {
		f := r.Fields(n, "a tool rule", "tool", "match")
		t.tool = r.text(f["tool"], "tool")
		t.match = cmp.Or(oneSpace(r.text(f["match"], "match")), "*")
	}
	if t.tool = strings.ToLower(t.tool); !toolPattern.MatchString(t.tool) {
		r.Fail(n, `a tool rule needs a tool's name, of letters, digits, "_", "-" and "*": write {tool: bash, match: "git push*"}`)
	}
	if r.tools = append(r.tools, t); len(r.tools) > maxToolRules {
		r.Fail(n, "there are more than %d tool rules: join some with wildcards", maxToolRules)
	}
}

func (r *reader) boolean(n *yaml.Node, key string) bool {
	switch strings.ToLower(r.text(n, key)) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
	default:
		r.Fail(n, "%s is %q: write true or false", key, clip(n.Value))
	}
	return false
}

// list returns a sequence's items. A single value is a list of one.
func list(n *yaml.Node) []*yaml.Node {
	switch {
	case yamlfile.IsNull(n):
		return nil
	case n.Kind == yaml.SequenceNode:
		return n.Content
	}
	return []*yaml.Node{n}
}

// text returns a value without the spaces around it. A key that is present must
// have one, since an absent one often means "no limit".
func (r *reader) text(n *yaml.Node, what string) string {
	if n == nil {
		return ""
	}
	s := strings.TrimSpace(r.Scalar(n, what))
	switch {
	case yamlfile.IsNull(n) || s == "":
		r.Fail(n, "%s is empty: give it a value, or remove it", what)
	case strings.ContainsRune(s, '\uFFFD'):
		r.Fail(n, "%s is not valid UTF-8: save the policy as UTF-8", what)
	case strings.ContainsFunc(s, unicode.IsControl):
		r.Fail(n, "%s has a control character or a line break: remove it", what)
	}
	return s
}
