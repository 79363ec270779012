package brain

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"glovebox/daemon/brain/usage"
	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/modelserver"
)

func TestSeveralCallsThinkingAndCaching(t *testing.T) {
	eachProvider(t, func(t *testing.T, task *v1.Task) {
		first := bash("echo one", "echo two; exit 3")
		first.Thinking, first.Text = "a < b && \"é\"\n", "Looking."
		// More blocks than the cache looks back over.
		wide := reply{Calls: slices.Repeat(calls{{Tool: "none", Input: "{}"}}, 12)}
		r := newRig(t, modelserver.InOrder(first, wide, reply{Text: "Done."}))
		end := r.ends(r.start(task), finished, "")
		r.told(append([]string{"one\n", "two\n[Exit status 3.]"}, slices.Repeat([]string{"no tool"}, 12)...)...)
		if end.GetAnswer() != "Done." || end.GetTurns() != 3 || end.GetUsage().GetOutputTokens() != 30 {
			t.Errorf("got %v", end)
		}
		var turns []*v1.ModelTurn
		for _, e := range r.events() {
			if turn := e.GetAgent().GetModelTurn(); turn != nil {
				turns = append(turns, turn)
			}
		}
		r.contains(turns[0].GetThinking(), first.Thinking)
		for i, turn := range turns[1:] {
			before := turns[i].GetUsage()
			if got, want := turn.GetUsage().GetCacheReadTokens(), usage.Total(before)-before.GetOutputTokens(); got+2 < want {
				t.Errorf("turn %d read %d tokens from the cache, want the last prompt's %d", i+2, got, want)
			}
		}
		rows, err := r.brain.Store.TokenUsage(t.Context(), store.TokenQuery{Tenant: "acme", Limit: 10})
		if err != nil || len(rows) != 1 || rows[0].Model != task.GetModel() || usage.Total(rows[0].Tokens) != usage.Total(end.GetUsage()) {
			t.Errorf("stored usage is %v, %v; want %v", rows, err, end.GetUsage())
		}
	})
}

func TestStopReasons(t *testing.T) {
	for stop, want := range map[string]v1.RunEndReason{
		"max_tokens": finished, "refusal": v1.RunEndReason_RUN_END_REASON_REFUSED, "a_new_reason": failed,
	} {
		t.Run(stop, func(t *testing.T) {
			eachProvider(t, func(t *testing.T, task *v1.Task) {
				cut := reply{Thinking: "hm", Stop: stop, Calls: calls{modelserver.Bash("echo x > ran"), {Tool: "bash", Input: `{"command": "ec`}}}
				r := newRig(t, modelserver.InOrder(cut, reply{Text: "Done."}, reply{Text: "Done."}))
				r.ends(r.start(task), want, "")
				if want == finished {
					r.contains(strings.Join(r.lastRequest().Texts, ""), "none of its tool calls were run")
				}
				r.ends(r.send("go on"), finished, "")
				r.holds("ran", "")
			})
		})
	}
	t.Run("always cut off", func(t *testing.T) {
		r := newRig(t, func(modelserver.Request) reply { return reply{Text: "a", Stop: "max_tokens"} })
		r.ends(r.start(&v1.Task{Model: "openai:test"}), failed, "3 times")
	})
	t.Run("Anthropic's own", func(t *testing.T) {
		invalid := bash("echo x > ran")
		invalid.Stop = "schema_enforcement_failed"
		r := newRig(t, modelserver.InOrder(reply{Text: "Wait.", Stop: "pause_turn"}, invalid, reply{}, done, reply{Text: "Done.", Stop: "stop_sequence"}))
		r.ends(r.start(&v1.Task{Model: "anthropic:test"}), finished, "")
		if resumed := r.model.Requests()[1]; resumed.Turn != 1 || len(resumed.Texts) != 1 {
			t.Errorf("a paused turn must go back as it was: %s", resumed.Body)
		}
		r.ends(r.send("more"), finished, "")
		r.holds("ran", "")
	})
}

func TestRetries(t *testing.T) {
	eachProvider(t, func(t *testing.T, task *v1.Task) {
		replies := []reply{{Status: 429, Text: "slow down", RetryAfter: "0.3"}, {Status: 500, Text: "oops"}, {Status: 529, Text: "busy"}}
		for _, how := range []string{"drop", "end", "error"} {
			broken := bash("echo broken >> ran")
			broken.Break = how
			replies = append(replies, broken)
		}
		r := newRig(t, modelserver.InOrder(append(replies, bash("echo whole >> ran"), reply{Text: "Done."})...))
		r.ends(r.start(task), finished, "")
		r.holds("ran", "whole\n")
		r.contains(r.notices(), "slow down")
		r.contains(r.notices(), "Overloaded")
		events := r.events()
		if waited := events[3].GetTime().AsTime().Sub(events[2].GetTime().AsTime()); waited < 300*time.Millisecond {
			t.Errorf("tried again after %s, before Retry-After", waited)
		}
	})
}

func TestLastingErrors(t *testing.T) {
	eachProvider(t, func(t *testing.T, task *v1.Task) {
		down := slices.Repeat([]reply{{Status: 500, Text: "down"}}, maxAttempts)
		r := newRig(t, modelserver.InOrder(append(down, reply{Status: 404, Text: "no such model for " + testKey})...))
		r.ends(r.start(task), failed, "failed 8 times")
		r.ends(r.send("again"), failed, "no such model for [key]")
		r.env["ANTHROPIC_API_KEY"], r.env["OPENAI_API_KEY"] = testKey+"-old", testKey+"-old"
		r.ends(r.send("again"), failed, "did not accept the key")
		if journal := fmt.Sprint(r.events()); strings.Contains(journal, testKey) {
			t.Errorf("the key is in the journal: %s", journal)
		}
	})
}

func TestFullContextWindow(t *testing.T) {
	eachProvider(t, func(t *testing.T, task *v1.Task) {
		var replies []reply
		for i := range 6 {
			replies = append(replies, bash(fmt.Sprintf("echo %d >> ran; printf %%9000s step%[1]d", i)))
			replies[i].Thinking = "hm"
		}
		r := newRig(t, modelserver.InOrder(append(replies, reply{Text: "Done."})...))
		r.model.Window = 32000
		r.ends(r.start(task), finished, "")
		r.holds("ran", "0\n1\n2\n3\n4\n5\n")
		r.contains(r.notices(), "context window is full")
		r.contains(r.lastRequest().Texts[0], "the task")
		r.contains(r.lastRequest().Texts[0], "step3")
		r.ends(r.send(strings.Repeat("long ", 8000)), failed, "does not fit")
	})
}

func TestMalformedCallsBecomeResults(t *testing.T) {
	eachProvider(t, func(t *testing.T, task *v1.Task) {
		r := newRig(t, modelserver.InOrder(reply{Calls: calls{
			{Tool: "bash", Input: `{"command": "ec`}, {Tool: "bash", Input: `{"command": 7}`}, {Tool: "bash", Input: `{}`},
			modelserver.Edit(map[string]any{"command": "undo_edit", "path": "a"}), modelserver.Bash(`printf 'a\377\0b'`),
		}}, reply{Text: "Done."}))
		r.ends(r.start(task), finished, "")
		r.told("one JSON object", `"command" cannot be a JSON number`, `give a "command"`, "is not known", "a\uFFFD\uFFFDb")
	})
}

func TestLooseCompatibleServer(t *testing.T) {
	twins := bash("echo one", "echo two")
	twins.Calls[0].ID, twins.Calls[1].ID, twins.Stop, twins.NoUsage = "same", "same", "end_turn", true
	r := newRig(t, modelserver.InOrder(twins, reply{Text: "Done.", NoUsage: true}))
	r.model.Key, r.env["OPENAI_API_KEY"] = "", ""
	if end := r.ends(r.start(&v1.Task{Model: "openai:test"}), finished, ""); usage.Total(end.GetUsage()) == 0 {
		t.Error("no usage was estimated")
	}
	r.told("one", "two")
}
