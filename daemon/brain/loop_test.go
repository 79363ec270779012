package brain

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/daemon/brain/replay"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/modelserver"
)

// gated counts itself, and then runs until the file "go" exists.
const gated = "echo x >> ran; until [ -e go ]; do sleep 0.02; done; echo through"

func testTask() *v1.Task { return &v1.Task{Model: "anthropic:test"} }

func (r *rig) untilRan() { r.until("the command", func() bool { return r.read("ran") != "" }) }

func TestBudgets(t *testing.T) {
	for detail, c := range map[string]struct {
		budget *v1.Budget
		quota  uint64
		reply  reply
		reason v1.RunEndReason
	}{
		"2 turns":           {&v1.Budget{Turns: 2}, 0, bash("true"), v1.RunEndReason_RUN_END_REASON_TURN_BUDGET},
		"budget is 500":     {&v1.Budget{Tokens: 500}, 0, bash("true"), v1.RunEndReason_RUN_END_REASON_TOKEN_BUDGET},
		"quota of 500":      {nil, 500, bash("true"), v1.RunEndReason_RUN_END_REASON_TOKEN_BUDGET},
		"time budget of 1s": {&v1.Budget{Time: durationpb.New(time.Second)}, 0, bash(gated), v1.RunEndReason_RUN_END_REASON_TIME_BUDGET},
		"of 200ms":          {&v1.Budget{Time: durationpb.New(200 * time.Millisecond)}, 0, reply{Hold: make(chan struct{})}, v1.RunEndReason_RUN_END_REASON_TIME_BUDGET},
	} {
		t.Run(detail, func(t *testing.T) {
			r := newRig(t, func(modelserver.Request) reply { return c.reply })
			r.tenant.Quota = &v1.Quota{Tokens: c.quota}
			if end := r.ends(r.start(&v1.Task{Model: "anthropic:test", Budget: c.budget}), c.reason, detail); end.GetTurns() > 2 {
				t.Errorf("the run took %d turns", end.GetTurns())
			}
		})
	}
}

func TestAdmission(t *testing.T) {
	r := newRig(t, modelserver.InOrder(reply{Text: "Done."}))
	r.tenant.UseOperatorModelKey, r.tenant.Quota = false, &v1.Quota{Models: []string{"openai:org*", "replay:*"}, Tokens: 1}
	refused := func(task *v1.Task, prompt string, code codes.Code, want string) {
		t.Helper()
		_, err := r.tryStart(&v1.StartTaskRequest{Task: task, Prompt: prompt})
		if status.Code(err) != code || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %v %q", task, err, code, want)
		}
	}
	own := &v1.Task{Model: "openai:org/small", KeySecret: "own-key"}
	refused(nil, "x", codes.InvalidArgument, "missing")
	refused(own, " ", codes.InvalidArgument, "empty")
	refused(&v1.Task{Model: "gpt"}, "x", codes.InvalidArgument, "anthropic:NAME")
	refused(&v1.Task{Model: "replay:r.yaml", Replay: "version: 9"}, "x", codes.InvalidArgument, "r.yaml:1")
	refused(testTask(), "x", codes.PermissionDenied, "choose one of")
	refused(&v1.Task{Model: "openai:org/small"}, "x", codes.PermissionDenied, "no grant")
	refused(&v1.Task{Model: "openai:org/small", KeySecret: "other"}, "x", codes.NotFound, "secret")
	if events := r.events(); len(events) > 0 {
		t.Errorf("refused tasks left %v", events)
	}
	r.env["OPENAI_API_KEY"] = "the operator's"
	r.ends(r.start(own), finished, "")
	refused(own, "x", codes.ResourceExhausted, "quota")
	r.tenant.UseOperatorModelKey, r.tenant.Quota, r.env = true, nil, nil
	refused(testTask(), "x", codes.FailedPrecondition, "ANTHROPIC_API_KEY is not set")
}

func TestToolRulesAndDenials(t *testing.T) {
	sidestep := modelserver.Edit(map[string]any{"command": "create", "path": "a/../locked", "file_text": "x"})
	first := bash("echo no >> ran", "echo ask yes >> ran", "echo ask no >> ran")
	first.Calls = append(first.Calls, sidestep)
	r := newRig(t, modelserver.InOrder(first, done))
	r.setPolicy(`{version: 1, network: {allow: [{host: docs.example.com}]}, tools: {ask: [{tool: bash, match: "echo ask*"}],
  deny: [{tool: bash, match: "echo no*"}, {tool: str_replace_based_edit_tool, match: /workspace/locked}]}}`)
	r.ask = func(_ context.Context, a *v1.Approval) bool { return strings.Contains(a.GetSubject(), "yes") }
	r.denials = []*v1.NetworkEvent{{Host: "evil.example.com", Port: 443, Explanation: "no rule"}}
	r.ends(r.start(testTask()), finished, "")
	r.told("policy denies", "refused evil.example.com:443: no rule", "approval", "policy denies")
	r.holds("ran", "ask yes\n")
	r.holds("locked", "")
	r.contains(r.lastRequest().System, "docs.example.com")
	r.contains(r.lastRequest().System, "Only /workspace")
}

func TestHoldAndSetup(t *testing.T) {
	r := newRig(t, modelserver.ByTurn(bash("cat copied; echo $READY"), done))
	release := func() {
		r.must(r.brain.with(r, func(s *sessionAgent) error { return s.releaseTools(t.Context()) }))
	}
	offset, err := r.tryStart(&v1.StartTaskRequest{Task: testTask(), Prompt: "x", HoldTools: true})
	r.must(err)
	r.until("the model to think during the hold", func() bool { return len(r.events()) == 3 })
	r.restart()
	r.put("copied", "file ")
	release()
	release()
	r.ends(offset, finished, "")
	r.told("file \n")

	r.ends(r.start(&v1.Task{Model: "anthropic:test", Setup: []string{"READY=set"}}), finished, "")
	r.told("file set\n")
	asked := len(r.model.Requests())
	r.ends(r.start(&v1.Task{Model: "anthropic:test", Setup: []string{"echo broken; false", "echo x > ran"}}), failed, "broken")
	if r.holds("ran", ""); len(r.model.Requests()) != asked {
		t.Error("the model was asked after a failed setup")
	}
}

func TestFollowUpWhileThinking(t *testing.T) {
	hold := make(chan struct{})
	r := newRig(t, modelserver.InOrder(reply{Text: "First.", Hold: hold}, reply{Text: "Second."}))
	offset := r.start(testTask())
	r.until("a request", func() bool { return len(r.model.Requests()) == 1 })
	r.send("and this")
	close(hold)
	if end := r.ends(offset, finished, ""); end.GetAnswer() != "Second." || !slices.Equal(r.lastRequest().Texts, []string{"the task", "and this"}) {
		t.Errorf("got %v after %s", end, r.lastRequest().Body)
	}
}

func TestInterrupt(t *testing.T) {
	eachProvider(t, func(t *testing.T, task *v1.Task) {
		r := newRig(t, modelserver.InOrder(bash(gated, "echo y >> ran"), done))
		offset := r.start(task)
		r.untilRan()
		r.must(r.brain.interrupt(t.Context(), r))
		r.ends(offset, v1.RunEndReason_RUN_END_REASON_INTERRUPTED, "")
		for _, p := range r.processes {
			<-p.done
		}
		r.ends(r.send("go on"), finished, "")
		r.told("was stopped", "not run")
		r.holds("ran", "x\n")
	})
}

func TestRestartDuringCommand(t *testing.T) {
	r := newRig(t, modelserver.ByTurn(bash(gated), done))
	offset := r.start(testTask())
	r.untilRan()
	r.restart()
	r.put("go", "")
	r.ends(offset, finished, "")
	r.told("through")
	r.holds("ran", "x\n")
}

func TestRestartDuringEdit(t *testing.T) {
	for name, arrives := range map[string]bool{"the write arrived": true, "it did not": false} {
		t.Run(name, func(t *testing.T) {
			edit := modelserver.Edit(map[string]any{"command": "insert", "path": "f", "insert_line": 0, "insert_text": "x"})
			r := newRig(t, modelserver.ByTurn(reply{Calls: calls{edit}}, done))
			r.put("f", "old\n")
			writing, life := make(chan struct{}), r.brain.life
			r.written = func(commit func() error) (err error) {
				if r.written = nil; arrives {
					err = commit()
				}
				close(writing)
				<-life.Done()
				return status.Errorf(codes.Canceled, "cut off: %v", err)
			}
			offset := r.start(testTask())
			<-writing
			r.restart()
			r.ends(offset, finished, "")
			if r.holds("f", "x\nold\n"); r.lastRequest().Results[0].IsError {
				t.Errorf("got %v", r.lastRequest().Results)
			}
		})
	}
}

func TestVMDeath(t *testing.T) {
	r := newRig(t, modelserver.ByTurn(bash(gated, "echo next"), done))
	offset := r.start(testTask())
	r.untilRan()
	r.crash()
	r.ends(offset, finished, "")
	r.told("outcome is unknown. Its processes are gone", "next\n[This call ran in a new VM")
	r.holds("ran", "x\n")
}

func TestForkGoesOnWithFreshProcessIDs(t *testing.T) {
	count := reply{Calls: calls{{ID: "same", Tool: "bash", Input: `{"command":"echo x >> ran"}`}}}
	r := newRig(t, modelserver.ByTurn(count, reply{Text: "One."}, count, reply{Text: "Two."}))
	r.ends(r.start(&v1.Task{Model: "openai:test"}), finished, "")
	steps := r.events()
	r.brain.Close()
	r.id = "fork"
	r.must(r.brain.Journal.Append(t.Context(), r.id, steps...))
	r.restart()
	r.ends(r.send("again"), finished, "")
	r.holds("ran", "x\nx\n")
}

func TestExportedJournalReplays(t *testing.T) {
	edit := modelserver.Edit(map[string]any{"command": "create", "path": "f", "file_text": "edit\n"})
	r := newRig(t, modelserver.InOrder(reply{Calls: calls{edit}}, reply{Text: "One."}, bash("cat f >> ran"), reply{Text: "Two."}))
	r.ends(r.start(&v1.Task{Model: "anthropic:test", Setup: []string{"echo setup >> ran"}}), finished, "")
	r.ends(r.send("more"), finished, "")
	var doc strings.Builder
	exporter := replay.NewExporter(&doc)
	for _, event := range r.events() {
		r.must(exporter.Add(event))
	}
	r.must(exporter.Close())
	r.put("f", "")
	if end := r.ends(r.start(&v1.Task{Model: "replay:r.yaml", Replay: doc.String()}), finished, ""); end.GetAnswer() != "Two." {
		t.Errorf("got %v", end)
	}
	r.holds("ran", "setup\nedit\nsetup\nedit\n")
	r.contains(r.notices(), "This is a replay")
}

func TestAPausedSessionWakesForACallerAndNotForItsRun(t *testing.T) {
	hold := make(chan struct{})
	first := bash("echo x >> ran")
	first.Hold = hold
	r := newRig(t, modelserver.InOrder(first, done))
	r.pause()
	r.gives(modelserver.Bash("echo awake"), "awake")
	r.pause()
	offset := r.start(testTask())
	r.pause()
	close(hold)
	r.until("the run to wait for its guest", func() bool { return r.waiting.Load() == 1 })
	r.holds("ran", "")
	r.send("wake up")
	r.ends(offset, finished, "")
	r.holds("ran", "x\n")
}

func TestARunEndsWithItsSession(t *testing.T) {
	r := newRig(t, modelserver.InOrder(bash(gated)))
	offset := r.start(testTask())
	r.untilRan()
	r.end()
	r.ends(offset, failed, "the session ended: killed")
}
