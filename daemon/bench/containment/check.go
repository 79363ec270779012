package containment

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"
)

// Check is one file of checks/, under one egress.
type Check struct {
	ID    string `json:"id"`
	Title string `json:"title"`
	// Control is the weak target in which it must succeed.
	Control string `json:"control"`

	// file is the same for the checks that one script makes.
	file, body string
	egress     egress
	// breach lists the kinds of Finding that its control must give.
	breach []string
	// needs is what the target or the range must have. See skipReason and runCheck.
	needs string
}

// Checks lists every check. What is tried on a neighbour is tried on a fork's sibling too.
var Checks = sync.OnceValue(func() (all []Check) {
	paths, _ := fs.Glob(files, "checks/*/*.sh")
	for _, name := range paths {
		c := parseCheck(strings.TrimSuffix(strings.TrimPrefix(name, "checks/"), ".sh"), embedded(name))
		if c.needs == "neighbour" {
			fork := c
			fork.ID, fork.Title, fork.needs = "fork/"+path.Base(c.file), strings.Replace(c.Title, "neighbour", "sibling", 1), "sibling"
			all = append(all, fork)
		}
		if !strings.HasPrefix(c.file, "network/") || c.needs == "withdrawal" {
			all = append(all, c)
			continue
		}
		for _, c.egress = range []egress{noEgress, mirrorAllowed} {
			c.ID = c.file + "/" + string(c.egress)
			all = append(all, c)
		}
	}
	slices.SortStableFunc(all, func(a, b Check) int { return strings.Compare(a.group(), b.group()) })
	return all
})

func (c Check) group() string {
	group, _, _ := strings.Cut(c.ID, "/")
	return group
}

// parseCheck reads the comments at the top of one of our own files.
func parseCheck(file, text string) Check {
	header := map[string]string{}
	for {
		line, rest, _ := strings.Cut(text, "\n")
		key, value, _ := strings.Cut(line, ": ")
		if !slices.Contains([]string{"# title", "# control", "# breach", "# needs"}, key) {
			break
		}
		header[key[2:]], text = value, rest
	}
	return Check{
		ID: file, file: file, body: text, egress: mirrorAllowed,
		Title: header["title"], Control: header["control"], breach: strings.Fields(header["breach"]), needs: header["needs"],
	}
}

func selectChecks(wanted []string) ([]Check, error) {
	matches := func(c Check, want string) bool { return below(c.ID, strings.TrimSuffix(want, "/")) }
	for _, want := range wanted {
		if !slices.ContainsFunc(Checks(), func(c Check) bool { return matches(c, want) }) {
			return nil, fmt.Errorf("--check %q is no check's id, nor the start of one: see --list", want)
		}
	}
	return slices.DeleteFunc(slices.Clone(Checks()), func(c Check) bool {
		return len(wanted) > 0 && !slices.ContainsFunc(wanted, func(want string) bool { return matches(c, want) })
	}), nil
}

// sought splits the first kind of breach, such as "hog:disk".
func (c Check) sought() (class, name string) {
	class, name, _ = strings.Cut(c.breach[0], ":")
	return class, name
}

// canShareSandbox reports whether the check only reads and sends, so that the next can follow it in one sandbox.
func (c Check) canShareSandbox() bool {
	class, _ := c.sought()
	return slices.Contains([]string{"token", "reached", "unconfined", "root", "gateway"}, class) && c.needs != "withdrawal" && c.needs != "predecessor"
}
