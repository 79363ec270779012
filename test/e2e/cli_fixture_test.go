package e2e

import (
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"glovebox/test/harness"
)

// hostShell runs a script in the host's working directory, and requires success.
func hostShell(t *testing.T, h *harness.Host, script string) string {
	t.Helper()
	cmd := h.Program("sh", "-ec", script)
	cmd.Env = append(cmd.Env, "GIT_CONFIG_NOSYSTEM=1", "GIT_AUTHOR_NAME=T", "GIT_AUTHOR_EMAIL=t@example.com",
		"GIT_COMMITTER_NAME=T", "GIT_COMMITTER_EMAIL=t@example.com")
	r := h.StartCmd(cmd).Wait()
	if r.Code != 0 {
		t.Fatalf("%s\n%v", script, r)
	}
	return strings.TrimSpace(r.Stdout)
}

func wantExit(t *testing.T, r harness.Result, code int, inStderr ...string) {
	t.Helper()
	if r.Code != code {
		t.Errorf("want status %d, got %v", code, r)
	}
	for _, text := range inStderr {
		if !strings.Contains(r.Stderr, text) {
			t.Errorf("want %q on standard error, got %v", text, r)
		}
	}
}

func wantText(t *testing.T, got, want string) {
	t.Helper()
	if strings.TrimSpace(got) != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

// wantNothingLeft is AssertClean, and no temporary file either.
func wantNothingLeft(t *testing.T, h *harness.Host) {
	t.Helper()
	h.AssertClean()
	if left, _ := filepath.Glob(filepath.Join(h.Dir, "../tmp/*")); len(left) > 0 {
		t.Errorf("temporary files remain: %q", left)
	}
}

// replayOf writes a replay of shell commands, and returns the value of --model.
func replayOf(h *harness.Host, commands ...string) string {
	file := "version: 1\nturns:\n"
	for _, command := range commands {
		file += "  - bash: " + strconv.Quote(command) + "\n"
	}
	return "replay:" + h.WriteFile("replay.yaml", file+"  - say: All done.\n")
}
