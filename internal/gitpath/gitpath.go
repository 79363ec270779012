// Package gitpath knows the paths through which git would run or obey what a
// guest wrote. Whatever comes out of a guest is judged by it.
package gitpath

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// ReasonObeyed is why a file that Repositories.Obeys is left out.
const ReasonObeyed = "git would run or follow it"

var ref = regexp.MustCompile(`^(HEAD|packed-refs|refs/.+|reftable/.+)$`)

// MeansDotGit reports whether some file system takes a name for ".git".
func MeansDotGit(name string) bool {
	name = strings.Map(func(r rune) rune {
		if unicode.Is(unicode.Cf, r) {
			return -1
		}
		return r
	}, name)
	for part := range strings.SplitSeq(name, `\`) {
		part, _, _ = strings.Cut(part, ":")
		if FoldsTo(part, ".git") || FoldsTo(part, "git~1") {
			return true
		}
	}
	return false
}

// FoldsTo reports whether some file system takes name for want.
func FoldsTo(name, want string) bool {
	return strings.EqualFold(strings.TrimRight(name, ". "), want)
}

// InGit returns the part of a path below its first ".git".
func InGit(name string) (rest string, ok bool) {
	_, rest, ok = strings.Cut("/"+name+"/", "/.git/")
	return strings.TrimSuffix(rest, "/"), ok
}

// IsRef reports whether a path holds a branch, a tag or HEAD.
func IsRef(name string) bool {
	rest, _ := InGit(name)
	return ref.MatchString(rest)
}

// InWorkTree reports whether a path is inside a working tree and outside its .git.
func InWorkTree(name string) bool {
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part == "." || part == ".." || MeansDotGit(part) {
			return false
		}
	}
	return true
}

// Quote quotes a path that needs it, as git does.
func Quote(name string) string {
	if quoted := ForceQuote(name); len(quoted) > len(name)+2 {
		return quoted
	}
	return name
}

// ForceQuote quotes any path as C does, which git reads wherever it takes one as text.
func ForceQuote(name string) string {
	var b strings.Builder
	for _, c := range []byte(name) {
		if i := strings.IndexByte("\a\b\t\n\v\f\r\"\\", c); i >= 0 {
			b.WriteString(`\` + `abtnvfr"\`[i:i+1])
		} else if c < ' ' || c > '~' {
			fmt.Fprintf(&b, `\%03o`, c)
		} else {
			b.WriteByte(c)
		}
	}
	return `"` + b.String() + `"`
}

// Repositories finds the directories that git takes for a repository whatever
// their name: those with HEAD, and with objects and refs or a commondir.
type Repositories map[string]int

const head, objects, refs, commondir = 1, 2, 4, 8

// Add notes that a file or a directory exists.
func (r Repositories) Add(name string) {
	for i, marker := range []string{"HEAD", "objects", "refs", "commondir"} {
		if FoldsTo(path.Base(name), marker) {
			r[path.Dir(name)] |= 1 << i
		}
	}
}

// Has reports whether dir is a repository.
func (r Repositories) Has(dir string) bool {
	m := r[dir]
	return m&head != 0 && (m&commondir != 0 || m&objects != 0 && m&refs != 0)
}

// Obeys reports whether a file is a repository's setting or hook.
func (r Repositories) Obeys(name string) bool {
	dir := path.Dir(name)
	return isSetting(name) && r.Has(dir) || isHook(name) && r.Has(path.Dir(dir))
}

// MayBeObeyed reports whether Obeys could be true of a file, whatever is around it.
func MayBeObeyed(name string) bool { return isSetting(name) || isHook(name) }

func isSetting(name string) bool {
	return slices.ContainsFunc([]string{"config", "config.worktree", "commondir", "hooks"}, func(want string) bool { return FoldsTo(path.Base(name), want) })
}

func isHook(name string) bool { return FoldsTo(path.Base(path.Dir(name)), "hooks") }
