package e2e

import (
	"strings"
	"testing"

	"glovebox/test/harness"
	"glovebox/test/modelserver"
)

func TestAgentFixesAProjectOverResponses(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.WriteFile("project/calc.sh", "echo $((2 - 3))\n")
	look := shellTurn("sh calc.sh")
	look.Thinking, look.Text = "See what it prints.\n\x1b[2Jglovebox: forged", "Looking."
	fix := modelserver.Reply{Thinking: "The sign is wrong.", Calls: []modelserver.Call{
		modelserver.Edit(map[string]any{"command": "str_replace", "path": "/workspace/calc.sh", "old_str": "-", "new_str": "+"}),
		modelserver.Bash("sh calc.sh"),
	}}
	model := serveModel(t, h, modelserver.InOrder(look, modelserver.Reply{Status: 503, Text: "busy"}, fix, modelserver.Reply{Text: "It adds now."}))

	wantExit(t, h.Run("agent", "--model", "openai-responses:gpt-6", "--effort", "hard", "go"), 125, "choose one of none, minimal")
	result := h.Run("agent", "--model", "openai-responses:gpt-6", "--effort", "high", "--max-output-tokens", "9000",
		"--workspace", "project", "--patch", "fix.patch", "Fix calc.sh")
	wantExit(t, result, 0, "~ See what it prints.", "* Looking.", "HTTP 503: busy", "~ The sign is wrong.")
	wantText(t, result.Stdout, "It adds now.")
	if strings.Contains(result.Stderr, "\x1b") || strings.Contains(result.Stderr, "\nglovebox: forged") {
		t.Errorf("thinking was shown raw: %q", result.Stderr)
	}
	modelWasTold(t, model, "-1\n", "2 + 3", "5\n")
	if first := model.Requests()[0]; first.Effort != "high" || first.MaxOutput != 9000 {
		t.Errorf("the flags gave %s", first.Body)
	}
	wantText(t, hostShell(t, h, "cd project; git apply ../fix.patch; sh calc.sh"), "5")
	h.AssertClean()
}
