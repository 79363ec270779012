package brain

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"glovebox/daemon/brain/provider"
	"glovebox/daemon/brain/tools"
	"glovebox/daemon/brain/usage"
	v1 "glovebox/proto/glovebox/v1"
)

// transcript is what the steps of a conversation add up to. Only apply changes
// it, so a loop that starts from the journal is where the last one stopped.
type transcript struct {
	task *v1.TaskStarted
	held bool
	// messages are what the model has been given, and its replies.
	messages []provider.Message
	// asked are the user's messages. The model has been given the first seen.
	asked            []string
	seen, askedBytes int
	turns            int
	// pending are the calls that lack a result, in order.
	pending []*toolCall
	// history has a short line for each of the latest steps, to summarize from.
	history             []string
	steps, historyBytes int
	// run is nil between runs. leftOff is then the one that a rewind or a fork cut, if there is one.
	run, leftOff *progress
}

type progress struct {
	id string
	// session is where the run was started: in a fork, perhaps the parent.
	session  string
	operator bool
	start    time.Time
	turns    uint32
	usage    *v1.TokenUsage
	// last is the reply that decides what comes next, or nil for another turn.
	last *v1.ModelTurn
	// cutOff counts the replies in a row that could not be used.
	cutOff      int
	setupFailed string
}

type toolCall struct {
	*v1.ToolCall
	// place sets the call apart from the session's others, whatever their ids.
	place           string
	setup, external bool
	checkpoint      *v1.Checkpoint
}

const cutOffNote = "[Your reply was cut off or malformed, and none of its tool calls were run. Go on in smaller steps.]"

// unusable has what the model is told after a reply that cannot be used, by stop reason.
var unusable = map[string]string{
	provider.StopMaxTokens: cutOffNote,
	provider.StopBadSchema: cutOffNote,
	provider.StopEmpty:     "[Your reply was empty. Go on with the task, or say how it ended.]",
}

func (t *transcript) apply(at time.Time, e *v1.AgentEvent) {
	switch step := e.GetStep().(type) {
	case *v1.AgentEvent_TaskStarted:
		*t = transcript{task: step.TaskStarted, held: step.TaskStarted.GetHoldTools()}
		for i, command := range t.task.GetTask().GetSetup() {
			t.expect(e.GetRunId(), setupCall(i, command), true)
		}
	case *v1.AgentEvent_ToolsReleased:
		t.held = false
	case *v1.AgentEvent_UserMessage:
		t.asked = append(t.asked, step.UserMessage.GetText())
		t.askedBytes += len(step.UserMessage.GetText())
		if from := step.UserMessage.GetSessionId(); t.run == nil || t.run.session != from {
			// Whoever held the tools holds only the run that they started.
			t.held = t.held && len(t.asked) == 1
			t.run, t.leftOff = &progress{id: e.GetRunId(), session: from, start: at, usage: &v1.TokenUsage{}}, nil
		}
		t.run.operator = step.UserMessage.GetFromOperator()
	case *v1.AgentEvent_ModelTurn:
		t.applyTurn(step.ModelTurn)
	case *v1.AgentEvent_ToolStarted:
		t.pending[0].checkpoint = e.GetCheckpoint()
	case *v1.AgentEvent_ToolResult:
		t.applyResult(step.ToolResult)
	case *v1.AgentEvent_ContextSummary:
		t.messages, t.run.last = []provider.Message{{Texts: []string{step.ContextSummary}}}, nil
	case *v1.AgentEvent_RunEnded:
		t.run = nil
	case *v1.AgentEvent_Restored:
		t.run, t.leftOff = nil, cmp.Or(t.run, t.leftOff)
		// A call that was running is now in the generation that the rewind began.
		if len(t.pending) > 0 && t.pending[0].checkpoint != nil && e.GetCheckpoint() != nil {
			t.pending[0].checkpoint.Generation = e.GetCheckpoint().GetGeneration()
		}
	case *v1.AgentEvent_RunContinued:
		from, run := step.RunContinued, cmp.Or(t.leftOff, &progress{})
		run.id, run.session, run.operator = e.GetRunId(), from.GetSessionId(), from.GetFromOperator()
		run.start, run.turns, run.usage = from.GetStartTime().AsTime(), from.GetTurns(), &v1.TokenUsage{}
		usage.Add(run.usage, from.GetUsage())
		t.run, t.leftOff, t.held = run, nil, false
	}
}

func setupCall(i int, command string) *v1.ToolCall {
	input, _ := json.Marshal(map[string]string{"command": command}) // strings always encode
	return &v1.ToolCall{Id: fmt.Sprintf("setup-%d", i+1), Tool: tools.Bash, Input: string(input)}
}

func (t *transcript) expect(runID string, call *v1.ToolCall, setup bool) {
	t.pending = append(t.pending, &toolCall{ToolCall: call, place: fmt.Sprintf("%s.%d.%d", runID, t.turns, len(t.pending)), setup: setup})
}

func (t *transcript) applyTurn(turn *v1.ModelTurn) {
	fresh := t.asked[t.seen:turn.GetMessagesSeen()]
	t.messages = append(tell(t.messages, nil, fresh), provider.Message{Turn: turn})
	t.seen += len(fresh)
	t.turns++
	t.run.turns++
	t.run.last = turn
	usage.Add(t.run.usage, turn.GetUsage())
	if turn.GetText() != "" {
		t.record("You said: " + excerpt(turn.GetText(), 2000))
	}
	for _, call := range turn.GetToolCalls() {
		t.expect(t.run.id, call, false)
	}
	if note := unusable[turn.GetStopReason()]; note != "" {
		t.messages = tell(t.messages, nil, []string{note})
		t.run.cutOff++
	} else {
		t.run.cutOff = 0
	}
}

func (t *transcript) applyResult(result *v1.ToolResult) {
	call := t.pending[0]
	t.pending = t.pending[1:]
	if !call.setup {
		t.messages = tell(t.messages, []*v1.ToolResult{result}, nil)
		t.record(fmt.Sprintf("You called %s with %s\nResult: %s", excerpt(call.GetTool(), 100), excerpt(call.GetInput(), 400), excerpt(result.GetOutput(), 600)))
	} else if result.GetIsError() {
		t.run.setupFailed = fmt.Sprintf("the setup command %s failed: %s", call.GetId(), excerpt(result.GetOutput(), 1000))
	}
}

// record counts a step, and keeps no more of the history than a summary can use.
func (t *transcript) record(line string) {
	t.steps++
	t.history, t.historyBytes = append(t.history, line), t.historyBytes+len(line)
	for t.historyBytes > maxHistory {
		t.history, t.historyBytes = t.history[1:], t.historyBytes-len(t.history[0])
	}
}

// tell adds to the message that follows the model's last reply.
func tell(messages []provider.Message, results []*v1.ToolResult, texts []string) []provider.Message {
	if len(results)+len(texts) == 0 {
		return messages
	}
	if len(messages) == 0 || messages[len(messages)-1].Turn != nil {
		messages = append(messages, provider.Message{})
	}
	last := &messages[len(messages)-1]
	last.Results, last.Texts = slices.Concat(last.Results, results), slices.Concat(last.Texts, texts)
	return messages
}

// request gives the model every message so far.
func (t *transcript) request() provider.Request {
	return provider.Request{
		System:    t.task.GetSystemPrompt(),
		Messages:  tell(slices.Clone(t.messages), nil, t.asked[t.seen:]),
		Turn:      t.turns,
		Effort:    t.task.GetTask().GetEffort(),
		MaxOutput: uint64(t.task.GetTask().GetMaxOutputTokens()),
	}
}
