// Package text turns a file's bytes into text, and cuts text to size.
package text

import (
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns UTF-8 for a file that starts with a byte order mark, and any
// other file's bytes as they are. Call it once, where the file is read.
func Decode(file []byte) []byte {
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), file) // it replaces what it cannot decode
	return decoded
}

const ellipsis = "…"

// Clip returns valid UTF-8 of at most limit bytes, which ends in an ellipsis if
// it was cut. A cut result does not keep s alive.
func Clip(s string, limit int) string {
	valid := strings.ToValidUTF8(s[:min(len(s), limit)], "\uFFFD")
	if len(s) <= limit && len(valid) <= limit {
		return valid
	}
	if limit < len(ellipsis) {
		return ""
	}
	return strings.ToValidUTF8(valid[:min(len(valid), limit-len(ellipsis))], "") + ellipsis
}

// Excerpt keeps the two ends of a text that is over limit bytes.
func Excerpt(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit/2]+" […] "+s[len(s)-limit/2:], "")
}
