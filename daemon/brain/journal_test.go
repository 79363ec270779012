package brain

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"glovebox/daemon/brain/tools"
	"glovebox/daemon/fault"
	"glovebox/daemon/store/storetest"
	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/modelserver"
)

func TestARequestIDActsOnceAndRunsHaveIDs(t *testing.T) {
	r, ctx := newRig(t, modelserver.ByTurn(bash(gated), done, done)), t.Context()
	task := &v1.StartTaskRequest{Task: testTask(), Prompt: "x", RequestId: "task"}
	join, next := &v1.SendMessageRequest{Text: "and", RequestId: "join"}, &v1.SendMessageRequest{Text: "next", RequestId: "next"}
	started := must.Get(r.brain.startTask(ctx, r, false, task))(t)
	r.untilRan()
	joined := must.Get(r.brain.sendMessage(ctx, r, false, join))(t)
	r.restart()
	if again := must.Get(r.brain.startTask(ctx, r, false, task))(t); again.Offset != started.Offset {
		t.Errorf("during its run, the task was repeated as %v", again)
	}
	r.put("go", "")
	r.ends(started.Offset, finished, "")
	second := must.Get(r.brain.sendMessage(ctx, r, false, next))(t)
	r.ends(second.Offset, finished, "")

	events := r.events()
	for _, e := range events {
		want := started.GetAgent().GetRunId()
		if e.Offset >= second.Offset {
			want = second.GetAgent().GetRunId()
		}
		if got := e.GetAgent().GetRunId(); got == "" || got != want || started.GetAgent().GetRunId() == second.GetAgent().GetRunId() {
			t.Errorf("event %d is of run %q, want %q", e.Offset, got, want)
		}
	}
	r.end()
	if again := must.Get(r.brain.sendMessage(ctx, r, false, join))(t); again.Offset != joined.Offset || len(r.events()) != len(events) {
		t.Errorf("after the session's end, the message was repeated as %v", again)
	}
	for id, want := range map[string]error{"join": fault.RequestReused, "task": fault.RequestReused, "new": fault.SessionEnded, strings.Repeat("x", 129): fault.Invalid} {
		if _, err := r.brain.sendMessage(ctx, r, false, &v1.SendMessageRequest{Text: "other", RequestId: id}); !errors.Is(err, want) {
			t.Errorf("%.10s: got %v, want %v", id, err, want)
		}
	}
}

func TestAFullJournalRecordsWhatHasBegunAndRefusesTheNextStep(t *testing.T) {
	r := newRig(t, modelserver.ByTurn(bash(gated, "echo y >> ran"), done))
	earlier := modelserver.Call{ID: "earlier", Tool: "bash", Input: `{"command":"echo kept"}`}
	r.gives(earlier, "kept")
	offset := r.start(testTask())
	r.untilRan()
	storetest.SetJournalQuota(t, r.brain.Store, "acme", 1)
	r.put("go", "")
	if end := r.ends(offset, failed, "journals are full"); end.ErrorReason != "JOURNAL_FULL" {
		t.Errorf("the run ended with %v", end)
	}
	events := len(r.events())
	_, taskErr := r.tryStart(&v1.StartTaskRequest{Task: testTask(), Prompt: "x"})
	_, callErr := r.tryCall(t.Context(), modelserver.Bash("echo z >> ran"), 0)
	if r.gives(earlier, "kept"); !errors.Is(taskErr, fault.JournalFull) || !errors.Is(callErr, fault.JournalFull) || len(r.events()) != events {
		t.Errorf("got %v and %v", taskErr, callErr)
	}
	storetest.SetJournalQuota(t, r.brain.Store, "acme", 0)
	r.ends(r.send("go on"), finished, "")
	r.told("through", "not run")
	r.holds("ran", "x\n")
}

func TestARefusedCallIsStoredCutAndStillRunsOnce(t *testing.T) {
	r := newRig(t, nil)
	huge := strings.Repeat("x", 1<<20)
	call := modelserver.Call{ID: "mine", Tool: huge, Input: huge}
	r.gives(call, "no tool")
	r.gives(call, "no tool")
	if used, _, err := r.brain.Store.JournalUsage(t.Context(), "acme"); err != nil || used > 3*maxRefusedText || len(r.events()) != 2 {
		t.Errorf("the journal has %d bytes: %v", used, err)
	}
	call.Input += "y"
	if _, err := r.tryCall(t.Context(), call, 0); !errors.Is(err, fault.RequestReused) {
		t.Errorf("another input with the same start gave %v", err)
	}
}

// A step that cannot be applied shows whether a call reads it.
func TestOnlyAFollowUpReadsItsConversation(t *testing.T) {
	r := newRig(t, modelserver.ByTurn(done, done))
	unusable := &v1.Event{Kind: &v1.Event_Agent{Agent: &v1.AgentEvent{Step: &v1.AgentEvent_ToolResult{}}}}
	r.must(r.brain.Journal.Append(t.Context(), r.id, unusable))
	r.crash()
	r.restart()
	r.must(r.brain.interrupt(t.Context(), r))
	r.gives(modelserver.Call{ID: "mine", Tool: "bash", Input: `{"command":"echo fine"}`}, "fine")
	r.ends(r.start(testTask()), finished, "")
	r.ends(r.send("more"), finished, "")
}

func TestASecondTaskSaysThatItStartsAfresh(t *testing.T) {
	r := newRig(t, modelserver.ByTurn(done, done))
	r.ends(r.start(testTask()), finished, "")
	r.ends(r.send("more"), finished, "")
	if said := r.notices(); said != "" {
		t.Errorf("one conversation got the notice %q", said)
	}
	r.ends(r.start(testTask()), finished, "")
	r.contains(r.notices(), "a new conversation")
}

// BenchmarkToolCall reports the cost of a call with an id, in a session that has
// rebooted, on a journal of 10,000 steps over its cost on one of 100. The call
// views an empty file, so that the journal's part is most of it.
func BenchmarkToolCall(b *testing.B) {
	var rigs []*rig
	for _, steps := range []int{100, 10_000} {
		r := openRig(b, nil)
		var events []*v1.Event
		for i := range steps / 2 {
			c := &toolCall{external: true, ToolCall: &v1.ToolCall{Id: fmt.Sprint("old-", i), Tool: "bash", Input: strings.Repeat("x", 200)}}
			for _, step := range c.closing(tools.Result{Output: strings.Repeat("x", 2000)}) {
				events = append(events, &v1.Event{Kind: &v1.Event_Agent{Agent: step}})
			}
		}
		r.must(r.brain.Journal.Append(b.Context(), r.id, events...))
		r.put("empty", "")
		r.crash()
		rigs = append(rigs, r)
	}
	var took [2][]time.Duration
	call := modelserver.Edit(map[string]any{"command": "view", "path": "empty"})
	for b.Loop() {
		call.ID = fmt.Sprint("new-", len(took[0]))
		for i, r := range rigs {
			start := time.Now()
			r.gives(call, "empty")
			took[i] = append(took[i], time.Since(start))
		}
	}
	median := func(all []time.Duration) float64 { slices.Sort(all); return all[len(all)/2].Seconds() }
	b.ReportMetric(median(took[1])/median(took[0]), "10000/100")
}
