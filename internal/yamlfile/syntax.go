package yamlfile

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"glovebox/internal/text"
)

var yamlError = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)`)

// mistakes are the usual causes of a syntax error, which the YAML reader
// reports in its own terms, and often on another line.
var mistakes = []struct {
	// cause is a pattern for the reader's error, and text one for the file.
	cause, text string
	// fix may name text's first group as $1.
	fix string
}{
	{`control|UTF-8|Unicode`, `[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]`, "this line has a control character: save the file as UTF-8 text"},
	// A regexp reads each byte that is not UTF-8 as U+FFFD.
	{`control|UTF-8|Unicode`, `\x{FFFD}`, "this line is not valid UTF-8: save the file as UTF-8"},
	{``, "(?m)^ *```", "this line is a Markdown code fence: remove it, and the one that closes it"},
	{``, `(?m)^[ \t]*/[/*]`, `this line is a comment that neither YAML nor JSON has: start it with "#", or remove it`},
	{`alphabetic|anchor`, `(?m)^[^#"'\n]*?(?:^|[ \[,])(\*(?:[\w-]*\.[^\s,\]}]*)?)(?:[\s,\]}]|$)`, `YAML reads a leading "*" as an alias: put it in quotes, as "$1"`},
	{`tab|any token`, `(?m)^ *\t`, "this line is indented with a tab, which YAML forbids: use spaces"},
}

func explainSyntax(doc string, err error) (line int, message string) {
	cause := err.Error()
	if m := yamlError.FindStringSubmatch(cause); m != nil {
		line, _ = strconv.Atoi(m[1])
		cause = m[2]
	}
	for _, m := range mistakes {
		if !regexp.MustCompile(m.cause).MatchString(cause) {
			continue
		}
		pattern := regexp.MustCompile(m.text)
		if at := pattern.FindStringSubmatchIndex(doc); at != nil {
			return lineAt(doc, at[0]), text.Clip(string(pattern.ExpandString(nil, m.fix, doc, at)), 300)
		}
	}
	return line, "not valid YAML or JSON (" + text.Clip(cause, 200) + "): check the indentation, brackets and quotes from here on"
}

var misplacedNoBreakSpace = regexp.MustCompile(`(?m)^[ -]*(?:[\w"]+: *)?\x{A0}`)

// noteNoBreakSpace points to one that stands for YAML's own spaces. It comes with
// text copied from a web page, and looks like a space in any error.
func noteNoBreakSpace(doc string) string {
	if at := misplacedNoBreakSpace.FindStringIndex(doc); at != nil {
		return fmt.Sprintf("; line %d has a no-break space (U+00A0): replace each with a plain space", lineAt(doc, at[0]))
	}
	return ""
}

func lineAt(doc string, offset int) int { return 1 + strings.Count(doc[:offset], "\n") }
