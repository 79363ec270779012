package policy

import (
	"strings"

	"glovebox/internal/text"
)

// Upgrade returns a stored policy as text that Parse reads with the same
// meaning. Call it where a record is loaded, and on nothing that a caller sends.
//
// The first release stored any valid UTF-8 that it could read. That includes
// UTF-16 without a byte order mark, repeated marks, and a closing Ctrl-Z.
func Upgrade(stored string) string {
	doc := stored
	if len(doc) >= 2 && len(doc)%2 == 0 && (doc[0] == 0) != (doc[1] == 0) {
		mark := "\xff\xfe"
		if doc[0] == 0 {
			mark = "\xfe\xff"
		}
		doc = string(text.Decode([]byte(mark + doc)))
	}
	doc = strings.TrimRight(strings.TrimLeft(doc, "\uFEFF"), "\x1a")
	if doc == "" && stored != "" {
		// An empty policy allows nothing, but an empty field means that there is none.
		return "version: 1\n"
	}
	return doc
}
