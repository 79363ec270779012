package brain

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/daemon/fault"
	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/modelserver"
)

func call(tool, input string) reply { return reply{Calls: calls{{Tool: tool, Input: input}}} }

func withTicket(task *v1.Task) *v1.Task {
	task.Tools = []*v1.Tool{{Name: "Ticket", Description: "Finds a ticket.", InputSchema: `{"type": "object", "required": ["id"]}`}, {Name: "bare"}}
	return task
}

func (r *rig) asked() (waiting *v1.GetWaitingCallResponse) {
	r.t.Helper()
	r.until("a call for its caller", func() bool {
		waiting = must.Get(r.brain.waitingCall(r))(r.t)
		return waiting.Call != nil
	})
	return waiting
}

func TestCallersToolWaitsThroughARestart(t *testing.T) {
	eachProvider(t, func(t *testing.T, task *v1.Task) {
		r := newRig(t, modelserver.ByTurn(call("Ticket", `{ "id": 12345678901234567890, "a": "\u003c" }`), done))
		r.spec = &v1.SessionSpec{PauseWhenIdle: true}
		offset := r.start(withTicket(task))
		waiting := r.asked()
		if waiting.Call.Input != `{"a":"<","id":12345678901234567890}` {
			t.Errorf("the caller got %v", waiting)
		}
		r.until("the session to be free to pause", func() bool { return r.busy.Load() == 0 })
		// Its caller may need the shell for the answer.
		must.Get(r.brain.callTool(t.Context(), r, &v1.CallToolRequest{Call: &v1.ToolCall{Tool: "bash", Input: `{"command": "true"}`}}, ""))(t)
		r.restart()
		answer := &v1.AnswerCallRequest{CallId: waiting.Call.Id, Output: "It is open.", Offset: waiting.Offset + 1}
		if err := r.brain.answerCall(t.Context(), r, answer); !errors.Is(err, fault.WrongState) {
			t.Errorf("an answer to another call of that id: %v", err)
		}
		answer.Offset = waiting.Offset
		r.must(r.brain.answerCall(t.Context(), r, answer))
		if err := r.brain.answerCall(t.Context(), r, answer); !errors.Is(err, fault.WrongState) {
			t.Errorf("a second answer: %v", err)
		}
		r.ends(offset, finished, "")
		r.told("It is open.")
		if !slices.ContainsFunc(r.lastRequest().Tools, func(tool modelserver.Tool) bool {
			return tool.Description == "Finds a ticket." && tool.Schema["required"] != nil
		}) {
			t.Errorf("the model has the tools %v", r.lastRequest().Tools)
		}
	})
}

func TestCallersToolEndsWithoutAnAnswer(t *testing.T) {
	r := newRig(t, modelserver.InOrder(call("bare", "{}"), call("Ticket", "{}"), done))
	task := withTicket(&v1.Task{Model: "anthropic:test"})
	task.Tools[1].Timeout = durationpb.New(time.Millisecond)
	offset := r.start(task)
	r.until("the second call", func() bool { return r.asked().Call.Tool == "Ticket" })
	if r.busy.Load() == 0 {
		t.Error("a session that ends when idle is left idle")
	}
	r.must(r.brain.interrupt(t.Context(), r))
	r.ends(offset, v1.RunEndReason_RUN_END_REASON_INTERRUPTED, "")
	r.ends(r.send("Go on."), finished, "")
	r.told("no answer came in time", "outcome is unknown")
}

func TestRulesHoldForAnyTool(t *testing.T) {
	r := newRig(t, modelserver.InOrder(call("Ticket", `{"do": "\u0063lose"}`), call("bare", "{}"), call("bare", "[]"), done))
	r.setPolicy(`tools: {deny: [{tool: ticket, match: '*"close"*'}, shell], ask: [bare]}`)
	var question *v1.Approval
	r.ask = func(_ context.Context, a *v1.Approval) bool { question = a; return false }
	r.ends(r.start(withTicket(&v1.Task{Model: "openai:test"})), finished, "")
	r.told("the policy denies it", "was not given", "must be one JSON object")
	r.contains(question.GetTool()+question.GetSubject(), "bare{}")
	r.contains(r.notices(), "hold nothing back: shell.")
}

func TestAnswerInASchema(t *testing.T) {
	eachProvider(t, func(t *testing.T, task *v1.Task) {
		r := newRig(t, modelserver.InOrder(done, call("submit_answer", `{"count": "3"}`), call("submit_answer", `{"count": 3}`), done, done, done))
		task.AnswerSchema = `{"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}`
		r.setPolicy(`tools: {deny: ["*"]}`)
		if end := r.ends(r.start(task), finished, ""); end.Answer != `{"count":3}` || end.Turns != 3 {
			t.Errorf("the run ended with %v", end)
		}
		r.told("does not fit its schema")
		r.contains(r.lastRequest().Texts[1], "only with a call of submit_answer")
		if end := r.ends(r.send("Again."), failed, "without an answer"); end.Answer != "" {
			t.Errorf("a run that failed has the answer %q", end.Answer)
		}
	})
}
