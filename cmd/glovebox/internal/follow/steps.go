package follow

import (
	"fmt"
	"io"
	"strings"

	"glovebox/cmd/glovebox/internal/describe"
	"glovebox/internal/termsafe"
	"glovebox/internal/text"
	v1 "glovebox/proto/glovebox/v1"
)

// How much of a step is shown. The journal has all of it.
const (
	stepLines   = 12
	maxStepLine = 400
)

// printStep shows an event of a run. Every line of a model's or a guest's text
// gets a mark, so that none can pass for Glovebox's own.
func printStep(w io.Writer, session string, event *v1.Event) {
	step := event.GetAgent()
	switch turn, result, state := step.GetModelTurn(), step.GetToolResult(), event.GetStateChanged(); {
	case step.GetNotice() != "":
		printMarked(w, "glovebox: ", "glovebox: ", step.GetNotice())
	case turn != nil:
		printMarked(w, "\n~ ", "~ ", turn.Thinking)
		// The text of a turn without calls is the answer, which comes at the end.
		if len(turn.ToolCalls) > 0 {
			printMarked(w, "\n* ", "  ", turn.Text)
		}
	case step.GetToolStarted() != nil:
		printMarked(w, "\n$ ", "> ", describe.Call(step.GetToolStarted()))
		if call := step.GetToolStarted(); call.ExpireTime != nil {
			printMarked(w, "glovebox: ", "  ", fmt.Sprintf("this waits for you: `glovebox session answer %s` shows the call, and with its id and a text answers it", session))
		}
	case result != nil && result.IsError:
		printMarked(w, "  ! ", "  ! ", result.Output)
	case result != nil:
		printMarked(w, "  | ", "  | ", result.Output)
	case state.GetState() == v1.SessionState_SESSION_STATE_STOPPED:
		printMarked(w, "glovebox: the VM stopped: ", "  ", state.Reason)
	case event.GetRewound() != nil:
		printMarked(w, "\nglovebox: ", "  ", termsafe.Line(describe.Event(event)))
	case step.GetProjectText() != "", step.GetMcpTools() != nil, event.GetSnapshotTaken() != nil, event.GetApprovalRequested() != nil, event.GetApprovalAnswered() != nil:
		printMarked(w, "glovebox: ", "  ", termsafe.Line(describe.Event(event)))
	}
}

func printMarked(w io.Writer, first, rest, content string) {
	if strings.TrimSpace(content) == "" {
		return
	}
	lines := strings.Split(strings.TrimRight(strings.ReplaceAll(content, "\r\n", "\n"), "\n"), "\n")
	if skipped := len(lines) - stepLines; skipped > 1 {
		tail := lines[len(lines)-stepLines/2:]
		lines = append(append(lines[:stepLines/2:stepLines/2], fmt.Sprintf("[%d more lines]", skipped)), tail...)
	}
	var b strings.Builder
	for _, line := range lines {
		b.WriteString(first + termsafe.Text(text.Clip(line, maxStepLine)) + "\n")
		first = rest
	}
	_, _ = io.WriteString(w, b.String())
}
