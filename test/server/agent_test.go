package server

import (
	"os"
	"slices"
	"strings"
	"testing"

	"glovebox/test/modelserver"
)

const (
	modelAddress = "127.0.0.1:8099"
	modelKey     = "the-model-key"
	// modelEnvironment is for /etc/glovebox/environment.
	modelEnvironment = "ANTHROPIC_BASE_URL=http://" + modelAddress + "\nANTHROPIC_API_KEY=" + modelKey +
		"\nOPENAI_BASE_URL=http://" + modelAddress + "/v1\nOPENAI_API_KEY=" + modelKey + "\n"
)

// models are the providers. Each gets a session.
var models = []string{"anthropic", "openai-responses"}

// makeProject makes a repository whose test fails.
const makeProject = `git init -q project; cd project
echo 'echo $(($1 - $2))' > add.sh
echo 'if [ "$(sh add.sh 2 3)" = 5 ]; then echo PASSED; else echo FAILED; exit 1; fi' > test.sh
git add .; git -c user.name=Test -c user.email=test@example.com commit -qm Start`

// waitAt is a command that stays running until release, and counts its starts.
func waitAt(name string) modelserver.Call {
	return modelserver.Bash("mkfifo /tmp/" + name + "; echo " + name + " >> /tmp/starts; read x < /tmp/" + name + "; echo past the " + name)
}

func release(t *testing.T, session, name string) {
	t.Helper()
	inGuest(t, session, "echo > /tmp/"+name)
}

func awaitCommand(t *testing.T, session, name string) {
	t.Helper()
	inGuest(t, session, "until grep -qs "+name+" /tmp/starts; do sleep 1; done")
}

// The agent is inside a command both at the restart and at the reboot.
var fix = []modelserver.Reply{
	{Thinking: "The tests will show the fault.", Calls: []modelserver.Call{modelserver.Bash("sh test.sh"), waitAt("restart")}},
	{Thinking: "It subtracts.", Calls: []modelserver.Call{
		modelserver.Edit(map[string]any{"command": "str_replace", "path": "/workspace/add.sh", "old_str": " - ", "new_str": " + "}), waitAt("reboot"),
	}},
	// The model server numbers its calls anew after the reboot.
	{Calls: []modelserver.Call{{ID: "call_last", Tool: "bash", Input: `{"command": "sh test.sh; cat /tmp/starts"}`}}},
	{Text: "Fixed."},
}

func serveModel(t *testing.T) *modelserver.Server {
	model := &modelserver.Server{Key: modelKey, Script: modelserver.ByTurn(fix...)}
	serve(t, modelAddress, model)
	t.Cleanup(func() {
		if rejected := model.Rejected(); len(rejected) > 0 {
			t.Errorf("the model server rejected requests: %q", rejected)
		}
	})
	return model
}

func startAgent(t *testing.T, provider string) {
	session := sh(t, `glovebox session create --workspace project --timeout 3h 2>create.log || { cat create.log; exit 1; }`)
	check(t, os.WriteFile(provider+".id", []byte(session), 0o600))
	sh(t, `glovebox session task --detach "$1" --model "$2:$2" "Make the test pass"`, session, provider)
	awaitCommand(t, session, "restart")
}

func sessionOf(t *testing.T, provider string) string {
	t.Helper()
	id, err := os.ReadFile(provider + ".id")
	check(t, err)
	return string(id)
}

func finishAgent(t *testing.T, model *modelserver.Server, provider string) {
	session := sessionOf(t, provider)
	release(t, session, "reboot")
	var events string
	eventually(t, "the run's end", func() bool {
		events = sh(t, `glovebox session events --json "$1" | grep run_ended || true`, session)
		return events != ""
	})
	if !strings.Contains(events, "RUN_END_REASON_FINISHED") {
		t.Fatalf("the run did not finish:\n%s", events)
	}
	requests := slices.DeleteFunc(model.Requests(), func(r modelserver.Request) bool { return r.Model != provider })
	results := requests[len(requests)-1].Results
	want := []string{"FAILED", "past the restart", "add.sh", "past the reboot", "PASSED\nrestart\nreboot\n"}
	if len(results) != len(want) {
		t.Fatalf("the model was told %+v", results)
	}
	for i, result := range results {
		wantText(t, result.Output, want[i])
	}
	if got := sh(t, `git clone -q project "$2"; cd "$2"; glovebox session diff "$1" > ../fix.patch; git apply ../fix.patch; sh test.sh; git status --short`,
		session, provider); got != "PASSED\n M add.sh" {
		t.Errorf("with the patch applied: %q", got)
	}
}
