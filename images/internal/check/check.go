// Package check has what the tests of images share.
package check

import (
	"errors"
	"os/exec"
	"strings"
	"testing"

	"glovebox/internal/must"
	"glovebox/internal/tool"
)

// WantError fails the test unless err has the text, and the kind if that is not nil.
func WantError(t testing.TB, err, kind error, text string) {
	t.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want %v with %q", err, kind, text)
	}
}

// Command returns the output of a system program.
func Command(t testing.TB, name string, args ...string) string {
	t.Helper()
	path, err := tool.Look(name)
	must.Do(t, err)
	out, err := exec.Command(path, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", name, args, err, out)
	}
	return string(out)
}

// Listing is a root as unsquashfs sees it: "mode uid/gid path[ -> target]".
func Listing(t testing.TB, root string) (lines []string) {
	t.Helper()
	for line := range strings.Lines(Command(t, "unsquashfs", "-lln", "-d", "", root)) {
		if f := strings.Fields(line); len(f) > 5 {
			lines = append(lines, strings.Join(append(f[:2], f[5:]...), " "))
		}
	}
	return lines
}
