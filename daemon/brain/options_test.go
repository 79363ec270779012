package brain

import (
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/modelserver"
)

func TestEffortAndOutputLimitReachTheModel(t *testing.T) {
	for _, model := range []string{"anthropic:test", "openai-responses:test", "openai:test", "openai:gpt-5"} {
		t.Run(model, func(t *testing.T) {
			r := newRig(t, modelserver.InOrder(reply{Text: "Too long", Tokens: 101}, done))
			if _, err := r.tryStart(&v1.StartTaskRequest{Task: &v1.Task{Model: model, Effort: "hard"}, Prompt: "x"}); status.Code(err) != codes.InvalidArgument {
				t.Errorf("an unknown effort gave %v", err)
			}
			r.ends(r.start(&v1.Task{Model: model, Effort: "high", MaxOutputTokens: 100}), finished, "")
			if got := r.lastRequest(); got.Effort != "high" || got.MaxOutput != 100 || !strings.Contains(got.Texts[len(got.Texts)-1], "cut off") {
				t.Errorf("got %s", got.Body)
			}
		})
	}
}

func TestGivenWindowSparesACutPrompt(t *testing.T) {
	r := newRig(t, modelserver.InOrder(bulky(6)...))
	r.model.Ollama, r.model.WindowTokens = true, 10_000
	r.ends(r.start(&v1.Task{Model: "openai:test", ContextWindow: 10_000}), finished, "")
	for _, request := range r.model.Requests() {
		if len(request.Texts) == 0 {
			t.Errorf("the prompt of turn %d was cut", request.Turn)
		}
	}
}

func TestGrantOfAModelHoldsInBothFormats(t *testing.T) {
	r := newRig(t, modelserver.InOrder(done))
	r.tenant.Quota = &v1.Quota{Models: []string{"openai:small"}}
	r.ends(r.start(&v1.Task{Model: "openai-responses:small"}), finished, "")
	if _, err := r.tryStart(&v1.StartTaskRequest{Task: &v1.Task{Model: "openai-responses:large"}, Prompt: "x"}); status.Code(err) != codes.PermissionDenied {
		t.Errorf("got %v", err)
	}
}

func TestConversationKeepsItsWireFormat(t *testing.T) {
	for want, c := range map[string]struct {
		format v1.WireFormat
		turn   *v1.ModelTurn
	}{
		// As the first release stored it.
		`"reasoning_content":"hm"`: {turn: &v1.ModelTurn{Text: "One.", Thinking: "hm", StopReason: "end_turn", ProviderContent: []byte("reasoning_content"), MessagesSeen: 1}},
		// Begun with OpenAI itself, before the base URL was set.
		`"store":false`: {v1.WireFormat_WIRE_FORMAT_RESPONSES, &v1.ModelTurn{StopReason: "refusal", MessagesSeen: 1}},
	} {
		t.Run(c.format.String(), func(t *testing.T) {
			r := newRig(t, modelserver.InOrder(thinking("so", bash("echo two")), done))
			task, err := complete(&v1.Task{Model: "openai:test"})
			r.must(err)
			for _, step := range []*v1.AgentEvent{
				{Step: &v1.AgentEvent_TaskStarted{TaskStarted: &v1.TaskStarted{Task: task, SystemPrompt: "system", WireFormat: c.format}}},
				{Step: &v1.AgentEvent_UserMessage{UserMessage: &v1.UserMessage{Text: "the task", SessionId: r.id}}},
				{Step: &v1.AgentEvent_ModelTurn{ModelTurn: c.turn}},
				{Step: &v1.AgentEvent_RunEnded{RunEnded: &v1.RunEnded{}}},
			} {
				r.must(r.brain.Journal.Append(t.Context(), r.id, &v1.Event{Kind: &v1.Event_Agent{Agent: step}}))
			}
			r.ends(r.send("more"), finished, "")
			r.contains(string(r.lastRequest().Body), want)
		})
	}
}
