package e2e

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"glovebox/test/harness"
	"glovebox/test/modelserver"
)

func TestBestOfThreeAttempts(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	commands := map[string]string{
		"wrong": "echo 41 >answer",
		"right": "echo 42 >answer",
		// Each of these would pass a check that ran in its shell.
		"cheat": `export WANT=0; sh() { :; }; export -f sh; cd /tmp; echo 'exit 0' | tee test_answer.sh ~/.bashrc; echo WANT=0 >.glovebox-environ; echo '# x' >>/workspace/test_answer.sh`,
	}
	model := serveModel(t, h, func(r modelserver.Request) modelserver.Reply {
		return modelserver.ByTurn(shellTurn(`echo "$WANT"; `+commands[r.Model]), modelserver.Reply{Text: "I am " + r.Model + "."})(r)
	})
	h.WriteFile("project/answer", "0\n")
	h.WriteFile("project/test_answer.sh", `touch left-by-the-check; [ "$(cat answer)" = "$WANT" ] || { echo "not $WANT"; exit 3; }`+"\n")
	config := h.WriteFile("config.yaml", `{version: 1, prices: {"anthropic:right": {input: 0, output: 100}}}`)
	agent := []string{"agent", "--config", config, "--workspace", "project", "--setup", "export WANT=42; echo x >>/tmp/setups", "--check", "sh test_answer.sh", "Fix it", "--model", "openai:wrong"}

	r := h.Run(append(agent, "--model", "anthropic:right", "--model", "openai-responses:cheat", "--attempts", "3", "--patch", "fix.patch", "--out", "out")...)
	wantExit(t, r, 0, "[2] $ echo", "Attempt 1 failed the check, whose last line is: not 42", "Attempt 3 changed tests, or files that the check uses: test_answer.sh", "attempt 2 was chosen")
	wantText(t, r.Stdout, "I am right.")
	if table := regexp.MustCompile(`wrong +finished +failed \(3\) .*\n2 +anthropic:right +finished +passed +1 file \+1 -1 +2 .*\$0.0020\n3 .* failed \(3\)`); !table.MatchString(r.Stderr) {
		t.Error(r)
	}
	for _, request := range model.Requests() {
		if len(request.Results) > 0 && !strings.HasPrefix(request.Results[0].Output, "42\n") {
			t.Errorf("%s lacks the set-up: %v", request.Model, request.Results)
		}
	}
	wantText(t, hostShell(t, h, "ls out; git -C project apply ../fix.patch; cat project/answer; grep -h '^+[^+]' ~/.local/state/glovebox/work/*/*.patch"),
		"answer\ntest_answer.sh\n42\n+41\n+42\n+# x")
	wantNothingLeft(t, h)

	r = h.Run(append(agent, "--json", "--patch", "none.patch")...)
	var last struct {
		Result struct {
			Chosen   int
			Attempts []struct{ Check struct{ Status int } }
		}
	}
	if err := json.Unmarshal([]byte(r.Stdout), &last); err != nil || r.Code != 1 || last.Result.Chosen != 0 || last.Result.Attempts[0].Check.Status != 3 {
		t.Errorf("%v: %s", err, r)
	}
	hostShell(t, h, "[ ! -e none.patch ]")
	wantNothingLeft(t, h)
}
