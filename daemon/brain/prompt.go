package brain

import (
	"cmp"
	"fmt"
	"strings"

	"glovebox/daemon/brain/toolset"
	"glovebox/internal/text"
	"glovebox/internal/units"
	"glovebox/network/policy"
	v1 "glovebox/proto/glovebox/v1"
)

// projectDir is /workspace for a session that is older than the field.
func projectDir(spec *v1.SessionSpec) string { return cmp.Or(spec.GetProjectDir(), "/workspace") }

func systemPrompt(spec *v1.SessionSpec, rules policy.Set, task *v1.Task) string {
	var b strings.Builder
	say := func(format string, args ...any) { fmt.Fprintf(&b, format+"\n", args...) }
	ending := "a short answer that says what you did and what is left"
	if task.GetAnswerSchema() != "" {
		ending = "a call of " + toolset.SubmitAnswer
	}
	say("You work unattended on a task in an isolated Linux VM, through a shell and a text editor. "+
		"Check your work, then end with %s.", ending)

	say("\nFiles\nThe task's files are in %s, and only that directory is handed back. The disk holds %s and the memory %s.",
		projectDir(spec), units.Bytes(spec.GetDiskBytes()), units.Bytes(spec.GetMemoryBytes()))
	if spec.GetWritableRoot() {
		say("The whole file system is writable, as far as its permissions allow.")
	} else {
		say("Only /workspace, the home directory, /tmp and /run are writable, even for root. " +
			"System packages cannot be installed; install into those directories, as with a virtual environment.")
	}

	say("\nShell\nThe working directory and variables carry over between calls. Standard input is empty and there is no terminal. "+
		"A command is killed after %s. Start long jobs in the background with their output sent to a file, and refer to them by pid.",
		task.GetBudget().GetCommandTime().AsDuration())

	say("\nNetwork\n%s", strings.TrimSpace(rules.Session.Summary()))
	if rules.Ceiling != nil {
		say("The operator's own rules may refuse some of this.")
	}
	say("A refusal is reported in the tool result. Do not try to get around one; say in your answer what you needed.")

	if len(task.GetSetup()) > 0 {
		say("\nSetup\nThese commands ran in your shell before you began:")
		for _, command := range task.GetSetup() {
			say("$ %s", text.Excerpt(command, 1000))
		}
	}
	if task.GetInstructions() != "" {
		say("\n%s", task.GetInstructions())
	}
	return b.String()
}
