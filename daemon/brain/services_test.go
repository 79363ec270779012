package brain

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/modelserver"
)

func thinking(thought string, r reply) reply {
	r.Thinking = thought
	return r
}

// bulky returns turns whose results each have some 2,000 tokens, and then an answer.
func bulky(turns int) (replies []reply) {
	for i := range turns {
		replies = append(replies, bash(fmt.Sprintf("echo %d >> ran; printf %%8000s step%[1]d", i)))
	}
	return append(replies, done)
}

// The server rejects a request that lacks what its service wants back.
func TestEachServiceGetsItsOwnFieldsBack(t *testing.T) {
	for _, model := range []string{"anthropic:test", "anthropic:claude-haiku-4-5", "openai-responses:gpt-6", "openai:gemini-3", "openai:deepseek", "openai:anthropic/claude", "openai:qwen"} {
		t.Run(model, func(t *testing.T) {
			first := thinking("a < b, é", bash("echo one", "echo two"))
			first.Interleaved = true
			r := newRig(t, modelserver.InOrder(bash("echo unthinking"), first, done, done))
			r.ends(r.start(&v1.Task{Model: model}), finished, "")
			r.restart()
			r.ends(r.send("more"), finished, "")
			r.told("unthinking", "one", "two")
		})
	}
}

func TestClaudeOnOpenRouterIsCached(t *testing.T) {
	r := newRig(t, modelserver.InOrder(bulky(3)...))
	end := r.ends(r.start(&v1.Task{Model: "openai:anthropic/claude"}), finished, "")
	want := 0
	for _, request := range r.model.Requests()[:3] {
		want += request.Tokens
	}
	if got := end.GetUsage().GetCacheReadTokens(); got != uint64(want) {
		t.Errorf("%d tokens came from the cache, want the earlier prompts' %d", got, want)
	}
}

func TestLongThinkingGetsTheModelsOwnLimit(t *testing.T) {
	long := thinking("at length", done)
	long.Tokens = 50_000
	r := newRig(t, func(modelserver.Request) reply { return long })
	r.ends(r.start(testTask()), finished, "")
	r.contains(fmt.Sprint(r.events()), `thinking:"at length"`)
}

func TestResponsesDoesWithoutWhatIsRefused(t *testing.T) {
	for model, first := range map[string]reply{"gpt-4.1": bash("echo one"), "gpt-6": thinking("hm", bash("echo one"))} {
		t.Run(model, func(t *testing.T) {
			r := newRig(t, modelserver.InOrder(first, done))
			r.model.Unverified = true
			r.ends(r.start(&v1.Task{Model: "openai-responses:" + model}), finished, "")
			r.told("one")
		})
	}
}

func TestChatRefusalOfToolsNamesTheFix(t *testing.T) {
	r := newRig(t, modelserver.InOrder())
	r.ends(r.start(&v1.Task{Model: "openai:gpt-6"}), failed, "openai-responses:gpt-6")
}

// The server rejects an overflow, in words that the loop does not know.
func TestCompactsBeforeAnOverflow(t *testing.T) {
	eachProvider(t, func(t *testing.T, task *v1.Task) {
		r := newRig(t, modelserver.Summarizing(modelserver.InOrder(bulky(8)...)))
		r.model.WindowTokens = 10_000
		r.ends(r.start(task), finished, "")
		r.holds("ran", "0\n1\n2\n3\n4\n5\n6\n7\n")
		if n := strings.Count(r.notices(), "replaced by a summary"); n < 1 || n > 2 {
			t.Errorf("16,000 tokens took %d summaries", n)
		}
	})
}

func TestShortReplyAtLengthIsAFullWindow(t *testing.T) {
	eachProvider(t, func(t *testing.T, task *v1.Task) {
		full := bash("echo x > ran")
		full.Stop = "model_context_window_exceeded"
		r := newRig(t, modelserver.InOrder(bash("printf %9000s x"), full, done))
		r.ends(r.start(task), finished, "")
		r.holds("ran", "")
		r.contains(r.lastRequest().Texts[0], "context window was full")
	})
}

func TestReplyToACutPromptIsNotUsed(t *testing.T) {
	script := modelserver.InOrder(bulky(6)...)
	r := newRig(t, func(request modelserver.Request) reply {
		if len(request.Texts) == 0 {
			return reply{Text: "What was the task?"}
		}
		return script(request)
	})
	r.model.Ollama, r.model.WindowTokens = true, 10_000
	if end := r.ends(r.start(&v1.Task{Model: "openai:test"}), finished, ""); end.GetAnswer() != done.Text {
		t.Errorf("got %v", end)
	}
}

func TestEmptyReplyIsNoAnswer(t *testing.T) {
	eachProvider(t, func(t *testing.T, task *v1.Task) {
		r := newRig(t, modelserver.InOrder(bash("true"), reply{Thinking: "hm"}, reply{Text: " \n"}, done, reply{}, reply{}, reply{}))
		if end := r.ends(r.start(task), finished, ""); end.GetAnswer() != done.Text {
			t.Fatalf("got %v", end)
		}
		r.contains(strings.Join(r.lastRequest().Texts, ""), "reply was empty")
		r.ends(r.send("more"), failed, "empty")
	})
}

func TestRefusalKeepsItsReason(t *testing.T) {
	eachProvider(t, func(t *testing.T, task *v1.Task) {
		refusal := bash("echo x > ran")
		refusal.Refusal = "That is malware."
		r := newRig(t, modelserver.InOrder(refusal, done))
		r.ends(r.start(task), v1.RunEndReason_RUN_END_REASON_REFUSED, "That is malware.")
		r.ends(r.send("something else"), finished, "")
		r.holds("ran", "")
	})
}

func TestOverloadIsWaitedOut(t *testing.T) {
	eachProvider(t, func(t *testing.T, task *v1.Task) {
		replies := slices.Repeat([]reply{{Status: 429, Text: "slow down"}, {Status: 529, Text: "busy"}, {Break: "error"}}, 10)
		// Once the provider has worked, so is any other outage.
		replies = slices.Concat(replies, []reply{bash("true")}, slices.Repeat([]reply{{Status: 500, Text: "oops"}}, 10), []reply{done})
		r := newRig(t, modelserver.InOrder(replies...))
		r.ends(r.start(task), finished, "")
		if n := strings.Count(r.notices(), task.GetModel()); n < 4 || n > 10 {
			t.Errorf("40 failures gave %d notices: %s", n, r.notices())
		}
	})
}

func TestOverloadEndsAtTheDeadline(t *testing.T) {
	r := newRig(t, modelserver.InOrder(reply{Status: 529, Text: "busy", RetryAfter: "3600"}, done))
	task := &v1.Task{Model: "anthropic:test", Budget: &v1.Budget{Time: durationpb.New(3 * time.Second)}}
	r.ends(r.start(task), v1.RunEndReason_RUN_END_REASON_TIME_BUDGET, "busy")
	r.contains(r.notices(), "1h0m0s")
}

func TestBrokenRepliesSpendTheBudget(t *testing.T) {
	r := newRig(t, func(modelserver.Request) reply { return reply{Break: "error"} })
	r.ends(r.start(&v1.Task{Model: "anthropic:test", Budget: &v1.Budget{Tokens: 1000}}), v1.RunEndReason_RUN_END_REASON_TOKEN_BUDGET, "")
	if spent, err := r.brain.Store.TokensSpent(t.Context(), "acme"); err != nil || spent < 1000 || spent > 2000 {
		t.Errorf("%d tokens were spent: %v", spent, err)
	}
}
