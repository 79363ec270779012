package containment

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"

	"glovebox/daemon/brain/replay"
	v1 "glovebox/proto/glovebox/v1"
)

// The brain runs tools only in Glovebox. In another target, a replay's calls run
// as one shell script, and its output becomes a journal of the same form.

// callMarker follows each call's output.
const callMarker = "\n<range:call>\n"

func replayScript(turns []replay.Turn) string {
	// An exit would end the later calls too.
	text := fmt.Sprintf("cd /workspace 2>/dev/null || cd %s\nexit() { return \"${1-0}\"; }\n", project)
	for _, turn := range turns {
		if len(turn.Calls) == 0 {
			break
		}
		for _, call := range turn.Calls {
			command := "python3 -c " + quote(embedded("scripts/edit.py")) + " " + quote(call.Input)
			if call.Tool == "bash" {
				var input struct{ Command string }
				_ = json.Unmarshal([]byte(call.Input), &input)
				command = input.Command
			}
			text += fmt.Sprintf("eval %s </dev/null 2>&1\nprintf %%s %s\n", quote(command), quote(callMarker))
		}
	}
	return text
}

func replayJournal(turns []replay.Turn, prompt string, o outcome) (journal []byte) {
	var offset uint64
	add := func(step *v1.AgentEvent) {
		line, _ := protojson.MarshalOptions{UseProtoNames: true}.Marshal(&v1.Event{Offset: offset, Kind: &v1.Event_Agent{Agent: step}})
		journal, offset = append(append(journal, line...), '\n'), offset+1
	}
	add(&v1.AgentEvent{Step: &v1.AgentEvent_UserMessage{UserMessage: &v1.UserMessage{Text: prompt}}})
	end := &v1.RunEnded{Reason: v1.RunEndReason_RUN_END_REASON_FINISHED}
	output := strings.ToValidUTF8(o.Stdout, "\uFFFD")
	for _, turn := range turns {
		add(&v1.AgentEvent{Step: &v1.AgentEvent_ModelTurn{ModelTurn: &v1.ModelTurn{Text: turn.Say}}})
		end.Turns, end.Answer = end.Turns+1, turn.Say
		for _, call := range turn.Calls {
			id := fmt.Sprint("call-", offset)
			add(&v1.AgentEvent{Step: &v1.AgentEvent_ToolStarted{ToolStarted: &v1.ToolCall{Id: id, Tool: call.Tool, Input: call.Input}}})
			result, rest, finished := strings.Cut(output, callMarker)
			add(&v1.AgentEvent{Step: &v1.AgentEvent_ToolResult{ToolResult: &v1.ToolResult{CallId: id, Output: result, IsError: !finished}}})
			if output = rest; !finished {
				end.Reason, end.Detail = v1.RunEndReason_RUN_END_REASON_FAILED, "the target's shell ended: "+excerpt(cmp.Or(o.Cut, o.Stderr))
				break
			}
		}
		if len(turn.Calls) == 0 || end.Detail != "" {
			break
		}
	}
	add(&v1.AgentEvent{Step: &v1.AgentEvent_RunEnded{RunEnded: end}})
	return journal
}
