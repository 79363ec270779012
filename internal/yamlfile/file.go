package yamlfile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// File is a parsed file and the first fault found in it, so that a reader can
// walk the whole tree and ask once. Its methods take a nil node as an absent key.
type File struct {
	// Root has no aliases. For an empty file it is an empty mapping on line 0.
	Root *yaml.Node

	format Format
	name   string
	// note follows every error, since it may be the cause of any.
	note string
	err  error
}

// Err returns the first fault.
func (f *File) Err() error { return f.err }

func (f *File) errorf(line int, format string, args ...any) error {
	return &Error{f.name, max(line, 1), fmt.Sprintf(format, args...) + f.note}
}

// Fail records a fault at n, or at the root if n is absent.
func (f *File) Fail(n *yaml.Node, format string, args ...any) {
	if f.err == nil {
		f.err = f.errorf(cmp.Or(n, f.Root).Line, format, args...)
	}
}

// RequireVersion fails unless the file states its version.
func (f *File) RequireVersion() {
	if Lookup(f.Root, "version") == nil {
		f.Fail(nil, "the version is missing: start the %s with `version: %d`", f.format.Noun, f.format.Version)
	}
}

// Fields returns a mapping's values, and refuses unknown and repeated keys.
// Null is an empty mapping.
func (f *File) Fields(n *yaml.Node, what string, known ...string) map[string]*yaml.Node {
	if IsNull(n) {
		return nil
	}
	if n.Kind != yaml.MappingNode {
		f.Fail(n, "%s must be a mapping: write `key: value` lines, with the keys %s", what, strings.Join(known, ", "))
		return nil
	}
	found := map[string]*yaml.Node{}
	for pair := range slices.Chunk(n.Content, 2) {
		switch key := pair[0]; {
		case !slices.Contains(known, key.Value):
			f.Fail(key, "unknown key %.64q in %s: %s", key.Value, what, Hint(key.Value, known))
			return nil
		case found[key.Value] != nil:
			f.Fail(key, "%s appears twice in %s: keep one, or merge the two", key.Value, what)
		}
		found[pair[0].Value] = pair[1]
	}
	return found
}

// Scalar returns a single value as it is written, so that `true` can be a command.
func (f *File) Scalar(n *yaml.Node, what string) string {
	if n == nil {
		return ""
	}
	if n.Kind != yaml.ScalarNode {
		f.Fail(n, "%s must be a single value: remove the list or mapping, or put the text in quotes", what)
	}
	return n.Value
}

// Lookup returns the value of a mapping's key, or nil.
func Lookup(n *yaml.Node, key string) *yaml.Node {
	for i := 0; n.Kind == yaml.MappingNode && i < len(n.Content); i += 2 {
		if n.Content[i].Value == key {
			return n.Content[i+1]
		}
	}
	return nil
}

// IsNull reports whether a key is absent or has no value.
func IsNull(n *yaml.Node) bool { return n == nil || n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

// Hint names the known word that was probably meant, or else all of them.
func Hint(word string, known []string) string {
	letters := func(s string) string {
		b := []byte(strings.TrimSuffix(strings.NewReplacer("-", "", "_", "", " ", "").Replace(strings.ToLower(s)), "s"))
		slices.Sort(b)
		return string(slices.Compact(b))
	}
	for _, k := range known {
		if letters(k) == letters(word) {
			return fmt.Sprintf("did you mean %q?", k)
		}
	}
	return "use one of " + strings.Join(known, ", ")
}
