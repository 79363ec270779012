// Package gitignore matches paths against lines of .gitignore.
package gitignore

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

type pattern struct {
	text     string
	parts    []string
	anchored bool
	dirOnly  bool
	negated  bool
	used     bool
}

// Patterns are lines in order. Matching is not safe for concurrent use.
type Patterns []*pattern

func parse(text string) (p *pattern, valid bool) {
	body := strings.TrimRight(text, "/")
	p = &pattern{text: text, dirOnly: body != text, anchored: strings.Contains(body, "/")}
	body = strings.ReplaceAll(strings.TrimPrefix(body, "/"), "[!", "[^")
	p.parts = slices.CompactFunc(strings.Split(body, "/"), func(a, b string) bool { return a == "**" && b == "**" })
	return p, !slices.ContainsFunc(p.parts, func(part string) bool {
		_, err := path.Match(part, "")
		return err != nil || part == "" || part == "." || part == ".."
	})
}

// Parse reads patterns that a person gave. They have no comments and no negation.
func Parse(texts ...string) (Patterns, error) {
	var all Patterns
	for _, text := range texts {
		line := text
		if strings.HasPrefix(line, "./") {
			line = line[1:]
		}
		p, valid := parse(line)
		if !valid {
			return nil, fmt.Errorf("%.200q is not a pattern inside the workspace: write it like *.log, build/ or docs/**/*.png", text)
		}
		p.text = text
		all = append(all, p)
	}
	return all, nil
}

// ParseFile reads a .gitignore. As for git, a malformed line matches nothing,
// and the only encoding is UTF-8, with or without its byte order mark.
func ParseFile(text string) (all Patterns) {
	for line := range strings.Lines(strings.TrimPrefix(text, "\uFEFF")) {
		line = strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")
		if trimmed := strings.TrimRight(line, " "); trimmed != line && strings.HasSuffix(trimmed, `\`) {
			line = trimmed + " "
		} else {
			line = trimmed
		}
		body, negated := strings.CutPrefix(line, "!")
		p, valid := parse(body)
		if !valid || line[0] == '#' {
			continue
		}
		// "dir/**" matches what is in dir, and not dir.
		if last := len(p.parts) - 1; p.parts[last] == "**" {
			p.parts = slices.Insert(p.parts, last, "*")
		}
		p.negated = negated
		all = append(all, p)
	}
	return all
}

// Decide reports whether a line matches name itself, and whether the last that does ignores it.
func (ps Patterns) Decide(name string, dir bool) (ignored, matched bool) {
	if len(ps) == 0 {
		return false, false
	}
	whole := strings.Split(name, "/")
	for _, p := range ps {
		parts := whole
		if !p.anchored {
			parts = parts[len(parts)-1:]
		}
		if (dir || !p.dirOnly) && matchParts(p.parts, parts) {
			p.used, ignored, matched = true, !p.negated, true
		}
	}
	return ignored, matched
}

// Match reports whether the lines select name itself.
func (ps Patterns) Match(name string, dir bool) bool {
	selected, _ := ps.Decide(name, dir)
	return selected
}

// MatchWithin reports whether the lines select a file, or a directory above it.
func (ps Patterns) MatchWithin(name string) bool {
	for dir := false; name != "."; name, dir = path.Dir(name), true {
		if ps.Match(name, dir) {
			return true
		}
	}
	return false
}

// ReachInto reports whether a line names something below a directory.
func (ps Patterns) ReachInto(dir string) bool {
	parts := strings.Split(dir, "/")
	for _, p := range ps {
		for n := 1; p.anchored && n <= len(p.parts); n++ {
			if (n < len(p.parts) || p.parts[n-1] == "**") && matchParts(p.parts[:n], parts) {
				return true
			}
		}
	}
	return false
}

// Unused lists the lines that have matched nothing so far.
func (ps Patterns) Unused() (texts []string) {
	for _, p := range ps {
		if !p.used {
			texts = append(texts, p.text)
		}
	}
	return texts
}

// matchParts goes back only to the last "**", so that no pattern takes exponential time.
func matchParts(pattern, parts []string) bool {
	at, star, resume := 0, -1, 0
	for i := 0; i < len(parts); {
		if at < len(pattern) && pattern[at] == "**" {
			at, star, resume = at+1, at, i
		} else if at < len(pattern) && matchPart(pattern[at], parts[i]) {
			at, i = at+1, i+1
		} else if star >= 0 {
			resume++
			at, i = star+1, resume
		} else {
			return false
		}
	}
	return at == len(pattern) || at == len(pattern)-1 && pattern[at] == "**"
}

func matchPart(pattern, part string) bool {
	ok, _ := path.Match(pattern, part)
	return ok
}
