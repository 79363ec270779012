// Package yamlfile reads the YAML and JSON files that people write. It bounds
// their size and nesting, refuses unknown keys, and gives each error a line and a fix.
package yamlfile

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"glovebox/internal/text"
	"glovebox/internal/units"
)

const defaultDepth = 16

// jsonEscapes are those that the YAML reader lacks, and the one that can hide them.
var jsonEscapes = regexp.MustCompile(`\\[\\/]|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w`)

// Format is one kind of file.
type Format struct {
	// Noun is what errors call the file, such as "policy".
	Noun string
	// Version is the one value that the key "version" may have. With zero that key means nothing.
	Version int
	// MaxBytes bounds the file. Its aliases may expand it to twice that.
	MaxBytes int
	// MaxDepth bounds its nesting. Zero is 16.
	MaxDepth  int
	NoAliases bool
	// Forgiving reads a no-break space as a space, and a byte that is not UTF-8 as
	// U+FFFD, which is harmless in a comment. The caller refuses it in a value.
	Forgiving bool
}

// Error is a fault in a file. Message ends with the fix.
type Error struct {
	File    string
	Line    int
	Message string
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.File + ": " + e.Message
	}
	return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Message)
}

// Parse reads a file's bytes. name is what errors point to.
func (f Format) Parse(name string, data []byte) (*File, error) {
	if len(data) > f.MaxBytes {
		return nil, &Error{name, 0, fmt.Sprintf("the %s is larger than %s: shorten it", f.Noun, units.Size(f.MaxBytes).Exact())}
	}
	doc := f.normalize(data)
	file := &File{format: f, name: name, note: noteNoBreakSpace(doc)}
	if file.Root = file.document(doc); file.err != nil {
		return nil, file.err
	}
	budget := 2 * f.MaxBytes
	if file.Root = file.expand(file.Root, 0, &budget); file.err != nil {
		return nil, file.err
	}
	// A later version may have other keys, so the version is judged first.
	if v := Lookup(file.Root, "version"); v != nil && f.Version != 0 {
		if n, _ := strconv.ParseFloat(strings.TrimSpace(v.Value), 64); n != float64(f.Version) {
			return nil, file.errorf(v.Line, "version %.64q is not known to this Glovebox: write `version: %d`, or upgrade", v.Value, f.Version)
		}
	}
	return file, nil
}

// normalize returns UTF-8 with one kind of line end.
func (f Format) normalize(data []byte) string {
	doc := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text.Decode(data)))
	if f.Forgiving {
		doc = strings.ReplaceAll(strings.ToValidUTF8(doc, "\uFFFD"), "\u00a0", " ")
	}
	if json.Valid([]byte(doc)) {
		// JSON has tabs only between tokens, where YAML does not always take them.
		doc = jsonEscapes.ReplaceAllStringFunc(strings.ReplaceAll(doc, "\t", " "), func(escape string) (meant string) {
			if escape == `\\` || json.Unmarshal([]byte(`"`+escape+`"`), &meant) != nil {
				return escape
			}
			return meant
		})
	}
	return doc
}

// document returns the one document that is not empty, or else an empty mapping.
func (f *File) document(doc string) *yaml.Node {
	root := &yaml.Node{Kind: yaml.MappingNode}
	for stream := yaml.NewDecoder(strings.NewReader(doc)); f.err == nil; {
		var next yaml.Node
		switch err := stream.Decode(&next); {
		case errors.Is(err, io.EOF):
			return root
		case err != nil:
			line, message := explainSyntax(doc, err)
			f.err = f.errorf(line, "%s", message)
		case len(next.Content) == 0 || IsNull(next.Content[0]):
		case root.Line != 0:
			f.Fail(&next, `a second document starts here, and a %s has one: remove the "---"`, f.format.Noun)
		default:
			root = next.Content[0]
		}
	}
	return nil
}

// expand copies a tree without its aliases. A node takes its text and one byte
// more from the budget.
func (f *File) expand(n *yaml.Node, depth int, budget *int) *yaml.Node {
	maxDepth := cmp.Or(f.format.MaxDepth, defaultDepth)
	if *budget -= 1 + len(n.Value); *budget < 0 || depth > maxDepth {
		f.Fail(n, "the %s nests deeper than %d levels, or its aliases expand past %s: write it out",
			f.format.Noun, maxDepth, units.Size(2*f.format.MaxBytes).Exact())
	}
	if n.Kind == yaml.AliasNode && f.format.NoAliases {
		f.Fail(n, "YAML aliases are not supported in a %s: write the value out", f.format.Noun)
	}
	switch {
	case f.err != nil:
		return nil
	case n.Kind == yaml.AliasNode:
		return f.expand(n.Alias, depth+1, budget)
	}
	c := *n
	c.Anchor, c.Content = "", make([]*yaml.Node, len(n.Content))
	for i := 0; i < len(n.Content) && f.err == nil; i++ {
		c.Content[i] = f.expand(n.Content[i], depth+1, budget)
	}
	return &c
}
