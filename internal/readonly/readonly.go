// Package readonly recognizes, in the end of a failed command's output, a write
// that a read-only root refused. The guest chooses that output, so the answer is
// good for a hint and nothing else.
package readonly

import "bytes"

// tailSize is how much of the output's end counts.
const tailSize = 4096

// Tail keeps the end of what is written to it.
type Tail struct{ end []byte }

func (t *Tail) Write(p []byte) (int, error) {
	t.end = append(t.end, last(p)...)
	t.end = t.end[:copy(t.end, last(t.end))]
	return len(p), nil
}

// Refused is the function of that name, for all that was written.
func (t *Tail) Refused() bool { return Refused(t.end) }

// Refused reports whether output ends with signs of such a write.
func Refused(output []byte) bool {
	end := bytes.ToLower(last(output))
	// apt only warns of its read-only lock, and then fails for want of package lists. To a
	// user it suggests root, who would fare no better.
	for _, sign := range []string{"read-only file system", "read only lock file", "could not open lock file /var/lib/"} {
		if bytes.Contains(end, []byte(sign)) {
			return true
		}
	}
	return false
}

func last(p []byte) []byte { return p[max(0, len(p)-tailSize):] }
