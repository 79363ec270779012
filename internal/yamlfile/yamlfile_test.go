package yamlfile

import (
	"encoding/binary"
	"errors"
	"strings"
	"testing"
	"unicode/utf16"
	"unicode/utf8"
)

var note = Format{Noun: "note", Version: 1, MaxBytes: 4 << 10}

// read returns the text of a note.
func read(format Format, doc string) (string, error) {
	f, err := format.Parse("n.yaml", []byte(doc))
	if err != nil {
		return "", err
	}
	value := f.Scalar(f.Fields(f.Root, "the note", "version", "text", "copy")["text"], "text")
	f.RequireVersion()
	return value, f.Err()
}

func TestSavedFormsReadTheSame(t *testing.T) {
	const clean, want = "version: 1\ntext: |\n  é/a\u00a0b\n", "é/a\u00a0b\n"
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(clean)) {
		wide = binary.LittleEndian.AppendUint16(wide, unit)
	}
	for _, doc := range []string{
		clean, "\uFEFF" + clean, string(wide), strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r"),
		"---\n" + clean + "---\n", "version: 1.0\ncopy: &a \"é/a\u00a0b\\n\"\ntext: *a",
		"\uFEFF\t{\n\t\"version\":\t1,\n\t\"text\": \"é\\/a\u00a0b\\n\"}",
	} {
		if got, err := read(note, doc); got != want || err != nil {
			t.Errorf("%q: got %q, %v", doc, got, err)
		}
	}
}

func TestErrorsGiveTheLineAndTheFix(t *testing.T) {
	const head = "version: 1\n"
	for doc, want := range map[string]string{
		"":                           "n.yaml:1: the version is missing",
		"new: 1\nversion: 2":         `n.yaml:2: version "2"`,
		"- a":                        "n.yaml:1: the note must be a mapping",
		head + "txet: a":             `n.yaml:2: unknown key "txet" in the note: did you mean "text"?`,
		head + "text: a\ntext: b":    "n.yaml:3: text appears twice",
		head + "text: [a]":           "n.yaml:2: text must be a single value",
		head + "---\n" + head:        "n.yaml:2: a second document",
		head + "# caf\xe9\n":         "n.yaml:2: this line is not valid UTF-8",
		"v\x00:\x00 \x001\x00":       "n.yaml:1: this line has a control character",
		head + "text:\n\ta":          "n.yaml:3: this line is indented with a tab",
		head + "text: *.a":           `n.yaml:2: YAML reads a leading "*" as an alias: put it in quotes, as "*.a"`,
		head + "text:\u00a0a":        "; line 2 has a no-break space",
		head + "text: a: b":          "n.yaml:2: not valid YAML or JSON",
		head + "text: &a [*a]":       "n.yaml:2: the note nests deeper than 16 levels",
		strings.Repeat("#", 4<<10+1): "n.yaml: the note is larger than 4 KiB",
		"- &a " + strings.Repeat("x", 3<<10) + "\n- *a\n- *a": "n.yaml:1: the note nests deeper than 16 levels, or its aliases expand past 8 KiB",
	} {
		if _, err := read(note, doc); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %s", doc, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"version: 1\ntext: a", "a: &a [*a]", `{"version": 1}`, "\xff\xfea\x00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, doc string) {
		if _, err := read(note, doc); err != nil && (!errors.As(err, new(*Error)) || !utf8.ValidString(err.Error())) {
			t.Errorf("%T: %[1]q", err)
		}
	})
}
