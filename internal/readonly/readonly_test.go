package readonly

import (
	"slices"
	"strings"
	"testing"
)

func TestTail(t *testing.T) {
	const touch = "touch: cannot touch '/usr/a': Read-only file system\n"
	filler := strings.Repeat("x", 2*tailSize)
	for output, want := range map[string]bool{
		touch: true, filler + touch: true, touch + filler: false, "": false, "rm: Permission denied": false,
		"W: Not using locking for read only lock file /var/lib/dpkg/lock-frontend\nE: Unable to locate package jq\n": true,
		"E: Could not open lock file /var/lib/dpkg/lock-frontend - open (13: Permission denied)\n":                   true,
		"npm error EROFS: read-only file system, mkdir '/usr/lib/node_modules'\n":                                    true,
	} {
		for _, size := range []int{7, 3 * tailSize} {
			var tail Tail
			for piece := range slices.Chunk([]byte(output), size) {
				_, _ = tail.Write(piece)
			}
			if tail.Refused() != want {
				t.Errorf("%.80q in pieces of %d: want %v", output, size, want)
			}
		}
	}
}
