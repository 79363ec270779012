package policy

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var toolPattern = regexp.MustCompile(`^[a-z0-9_*-]+$`)

// toolRule is one entry of tools.ask or tools.deny. In both patterns "*" is any
// text.
type toolRule struct {
	verdict     Verdict
	tool, match string
}

func (t toolRule) describe() string { return fmt.Sprintf("%s %q", t.tool, t.match) }

// Tool decides a tool call, whose subject is its command, its file's path or its arguments. It
// is allowed unless a rule matches the subject, or one command of a list or
// pipeline in it. This is a convenience and not a wall: a shell has endless
// other ways to spell a command.
func (s Set) Tool(tool, subject string) Decision {
	tool = strings.ToLower(tool)
	d := s.Session.decideTool(tool, subject)
	return d.under(s.Ceiling.decideTool(tool, subject))
}

func (p *Policy) decideTool(tool, subject string) Decision {
	d := Decision{Verdict: Allow}
	if p == nil || len(p.tools) == 0 {
		return d
	}
	subject = strings.ReplaceAll(subject, "\\\n", "")
	parts := append(strings.FieldsFunc(subject, func(r rune) bool { return strings.ContainsRune(";&|\n(){}`", r) }), subject)
	for i, part := range parts {
		parts[i] = oneSpace(part)
	}
	for _, t := range p.tools {
		if t.verdict < d.Verdict && matchText(t.tool, tool) &&
			slices.ContainsFunc(parts, func(part string) bool { return matchText(t.match, part) }) {
			d = Decision{Verdict: t.verdict, Rule: "tools." + t.verdict.String() + ": " + t.tool + " " + t.match}
		}
	}
	if d.Verdict == Deny {
		d.Code = CodeDenied
		d.Explanation = fmt.Sprintf("this call is refused by the rule %q%sremove that rule", d.Rule, fixIntro)
	}
	return d
}

// UnknownTools returns the names in its tool rules that match none of these, and so hold nothing back.
func (p *Policy) UnknownTools(tools []string) (unknown []string) {
	if p == nil {
		return nil
	}
	for _, t := range p.tools {
		known := slices.ContainsFunc(tools, func(name string) bool { return matchText(t.tool, strings.ToLower(name)) })
		if !known && !slices.Contains(unknown, t.tool) {
			unknown = append(unknown, t.tool)
		}
	}
	return unknown
}

func oneSpace(s string) string { return strings.Join(strings.Fields(s), " ") }
