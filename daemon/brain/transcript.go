package brain

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"glovebox/daemon/brain/picture"
	"glovebox/daemon/brain/provider"
	"glovebox/daemon/brain/tools"
	"glovebox/daemon/brain/toolset"
	"glovebox/daemon/brain/usage"
	"glovebox/internal/text"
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
	asked            []*v1.UserMessage
	seen, askedBytes int
	// turns counts the replies, of which turnsBefore were an earlier model's.
	turns, turnsBefore int
	// tools are the caller's and, once listed, the MCP servers'.
	tools  []*v1.Tool
	listed bool
	// project is the project's AGENTS.md, and notes the model's last summary.
	project, notes string
	picturesFull   bool
	// stepTime is when the step that is under way began.
	stepTime time.Time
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
	// answer is what the last turn submitted, if it fits the task's schema.
	answer string
}

type toolCall struct {
	*v1.ToolCall
	// place sets the call apart from the session's others, whatever their ids.
	place           string
	setup, external bool
	checkpoint      *v1.Checkpoint
	// tool is nil for ours. answerSchema is set for submit_answer.
	tool         *v1.Tool
	answerSchema string
	// asked is the call as its caller was given it, at offset. answered is closed with its result.
	asked    *v1.ToolCall
	offset   uint64
	answered chan struct{}
}

const cutOffNote = "[Your reply was cut off or malformed, and none of its tool calls were run. Go on in smaller steps.]"

// unusable has what the model is told after a reply that cannot be used, by stop reason.
var unusable = map[string]string{
	provider.StopMaxTokens: cutOffNote,
	provider.StopBadSchema: cutOffNote,
	provider.StopEmpty:     "[Your reply was empty. Go on with the task, or say how it ended.]",
}

func (t *transcript) apply(event *v1.Event) {
	at, e := event.GetTime().AsTime(), event.GetAgent()
	// These can come in the middle of a step.
	if t.run == nil || e.GetUserMessage() == nil && e.GetNotice() == "" && !e.GetToolsReleased() {
		t.stepTime = at
	}
	switch step := e.GetStep().(type) {
	case *v1.AgentEvent_TaskStarted:
		*t = transcript{task: step.TaskStarted, held: step.TaskStarted.GetHoldTools(), tools: step.TaskStarted.GetTask().GetTools()}
		for i, command := range t.task.GetTask().GetSetup() {
			t.expect(e.GetRunId(), setupCall(i, command), true)
		}
	case *v1.AgentEvent_ToolsReleased:
		t.held = false
	case *v1.AgentEvent_UserMessage:
		t.asked = append(t.asked, step.UserMessage)
		t.askedBytes += len(step.UserMessage.GetText()) + picture.Bytes(step.UserMessage.GetPictures())
		if from := step.UserMessage.GetSessionId(); t.run == nil || t.run.session != from {
			// Whoever held the tools holds only the run that they started.
			t.held = t.held && len(t.asked) == 1
			t.run, t.leftOff = &progress{id: e.GetRunId(), session: from, start: at, usage: &v1.TokenUsage{}}, nil
		}
		t.run.operator = step.UserMessage.GetFromOperator()
	case *v1.AgentEvent_ModelTurn:
		t.applyTurn(step.ModelTurn)
	case *v1.AgentEvent_ToolStarted:
		call := t.pending[0]
		if call.checkpoint = e.GetCheckpoint(); step.ToolStarted.GetExpireTime() != nil {
			call.asked, call.offset, call.answered = step.ToolStarted, event.GetOffset(), make(chan struct{})
		}
	case *v1.AgentEvent_ToolResult:
		t.applyResult(step.ToolResult)
	case *v1.AgentEvent_ContextSummary:
		t.messages, t.run.last = []provider.Message{{Texts: []string{step.ContextSummary}, Pictures: t.latestPictures()}}, nil
		t.notes, t.picturesFull = cmp.Or(e.GetSummary().GetText(), t.notes), false
		usage.Add(t.run.usage, e.GetSummary().GetUsage())
	case *v1.AgentEvent_McpTools:
		t.tools, t.listed = slices.Concat(t.tools, step.McpTools.GetTools()), true
	case *v1.AgentEvent_ProjectText:
		t.project, t.messages = step.ProjectText, tell(t.messages, provider.Message{Texts: []string{projectNote(step.ProjectText)}})
	case *v1.AgentEvent_Undone:
		// A model that has just finished gets another turn.
		if t.messages = tell(t.messages, provider.Message{Texts: []string{step.Undone}}); t.run != nil && len(t.pending) == 0 {
			t.run.last, t.run.answer = nil, ""
		}
		t.record(text.Excerpt(step.Undone, 2000))
	case *v1.AgentEvent_PicturesRefused:
		t.dropNewPictures()
	case *v1.AgentEvent_ModelChanged:
		t.task, t.messages, t.turnsBefore = withModel(t.task, step.ModelChanged), asRecord(t.messages), t.turns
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
	c := &toolCall{ToolCall: call, place: fmt.Sprintf("%s.%d.%d", runID, t.turns, len(t.pending)), setup: setup}
	if i := slices.IndexFunc(t.tools, func(tool *v1.Tool) bool { return tool.GetName() == call.GetTool() }); i >= 0 {
		c.tool = t.tools[i]
	} else if call.GetTool() == toolset.SubmitAnswer {
		c.answerSchema = t.task.GetTask().GetAnswerSchema()
	}
	t.pending = append(t.pending, c)
}

func (t *transcript) applyTurn(turn *v1.ModelTurn) {
	fresh := asMessage(t.asked[t.seen:turn.GetMessagesSeen()])
	t.picturesFull = t.picturesFull || len(fresh.Pictures) > 0 && !t.hasRoomFor(fresh.Pictures)
	t.messages = append(tell(t.messages, fresh), provider.Message{Turn: turn})
	t.seen += len(fresh.Texts)
	t.turns++
	t.run.turns++
	t.run.last, t.run.answer = turn, ""
	usage.Add(t.run.usage, turn.GetUsage())
	if turn.GetText() != "" {
		t.record("You said: " + text.Excerpt(turn.GetText(), 2000))
	}
	for _, call := range turn.GetToolCalls() {
		t.expect(t.run.id, call, false)
	}
	note := unusable[turn.GetStopReason()]
	if stop := turn.GetStopReason(); t.task.GetTask().GetAnswerSchema() != "" && (stop == provider.StopEndTurn || stop == provider.StopSequence) {
		note = answerNote
	}
	if note != "" {
		t.messages = tell(t.messages, provider.Message{Texts: []string{note}})
		t.run.cutOff++
	} else {
		t.run.cutOff = 0
	}
}

func (t *transcript) applyResult(result *v1.ToolResult) {
	call := t.pending[0]
	t.pending = t.pending[1:]
	if call.answered != nil {
		close(call.answered)
	}
	if call.answerSchema != "" && !result.GetIsError() {
		t.run.answer, _ = toolset.Arguments(call.GetInput()) // it was accepted
	}
	if len(result.GetPictures()) > 0 && !t.hasRoomFor(result.GetPictures()) {
		result, t.picturesFull = withoutPictures(result, noRoomNote), true
	}
	if !call.setup {
		t.messages = tell(t.messages, provider.Message{Results: []*v1.ToolResult{result}})
		t.record(fmt.Sprintf("You called %s with %s\nResult: %s", text.Excerpt(call.GetTool(), 100), text.Excerpt(call.GetInput(), 400), text.Excerpt(result.GetOutput(), 600)))
	} else if result.GetIsError() {
		t.run.setupFailed = fmt.Sprintf("the setup command %s failed: %s", call.GetId(), text.Excerpt(result.GetOutput(), 1000))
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
func tell(messages []provider.Message, more provider.Message) []provider.Message {
	if len(more.Results)+len(more.Texts) == 0 {
		return messages
	}
	if len(messages) == 0 || messages[len(messages)-1].Turn != nil {
		messages = append(messages, provider.Message{})
	}
	last := &messages[len(messages)-1]
	last.Results, last.Texts = slices.Concat(last.Results, more.Results), slices.Concat(last.Texts, more.Texts)
	last.Pictures = slices.Concat(last.Pictures, more.Pictures)
	return messages
}

func asMessage(asked []*v1.UserMessage) (m provider.Message) {
	for _, message := range asked {
		m.Texts, m.Pictures = append(m.Texts, message.GetText()), append(m.Pictures, message.GetPictures()...)
	}
	return m
}

// request gives the model every message so far.
func (t *transcript) request() provider.Request {
	return provider.Request{
		System:    t.task.GetSystemPrompt(),
		Messages:  tell(slices.Clone(t.messages), asMessage(t.asked[t.seen:])),
		Tools:     toolset.Definitions(t.tools, t.task.GetTask().GetAnswerSchema()),
		Turn:      t.turns - t.turnsBefore,
		Effort:    t.task.GetTask().GetEffort(),
		MaxOutput: uint64(t.task.GetTask().GetMaxOutputTokens()),
	}
}
