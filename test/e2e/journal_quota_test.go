package e2e

import (
	"io"
	"strings"
	"testing"

	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"glovebox/daemon/fault"
	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
)

func TestAFullJournalRefusesEachNewStepAndLetsItsSessionStop(t *testing.T) {
	t.Parallel()
	s := newServed(t)
	ctx, conn := s.h.Context(), s.Dial()
	agent := v1.NewAgentServiceClient(conn)
	session := s.create(&v1.SessionSpec{})
	s.detach(session, "begun", "echo work > /workspace/kept; until [ -e /tmp/never ]; do sleep 1; done")

	task := &v1.StartTaskRequest{SessionId: session.ID, RequestId: "once", Prompt: "go", Task: &v1.Task{Model: "replay:r", Replay: "{version: 1, turns: [{bash: 'until [ -s kept ]; do sleep 0.1; done'}]}"}}
	started := must.Get(agent.StartTask(ctx, task))(t)
	steps := must.Get(s.api.Events.FollowEvents(ctx, &v1.FollowEventsRequest{SessionId: session.ID, Kinds: []string{"agent"}}))(t)
	for ended := false; !ended; {
		step := must.Get(steps.Recv())(t).Event.GetAgent()
		if ended = step.GetRunEnded() != nil; step.GetRunId() != started.RunId || started.RunId == "" {
			t.Fatalf("run %q has the step %v", started.RunId, step)
		}
	}

	used := must.Get(v1.NewServerServiceClient(conn).GetUsage(ctx, &v1.GetUsageRequest{}))(t).Usage.JournalBytes
	must.Get(v1.NewTenantServiceClient(conn).UpdateTenant(ctx, &v1.UpdateTenantRequest{
		Tenant: &v1.Tenant{Name: "default", Quota: &v1.Quota{JournalBytes: used}}, UpdateMask: &fieldmaskpb.FieldMask{Paths: []string{"quota.journal_bytes"}},
	}))(t)
	failure := func(_ any, err error) error { return err }
	_, _, processErr := s.run(session, &v1.ProcessSpec{Argv: []string{"true"}})
	for what, err := range map[string]error{
		"a process":     processErr,
		"a tool call":   failure(agent.CallTool(ctx, &v1.CallToolRequest{SessionId: session.ID, Call: &v1.ToolCall{Tool: "bash", Input: `{"command":"true"}`}})),
		"a message":     failure(agent.SendMessage(ctx, &v1.SendMessageRequest{SessionId: session.ID, Text: "more"})),
		"a file change": failure(s.api.Files.RemoveFile(ctx, &v1.RemoveFileRequest{SessionId: session.ID, Path: "/workspace/kept"})),
		"a policy":      failure(s.api.Sessions.UpdatePolicy(ctx, &v1.UpdatePolicyRequest{SessionId: session.ID, Policy: "version: 1"})),
		"a fork":        failure(s.api.Sessions.ForkSession(ctx, &v1.ForkSessionRequest{SessionId: session.ID})),
		"a session":     failure(s.api.Sessions.CreateSession(ctx, &v1.CreateSessionRequest{})),
	} {
		if fault.Of(err) != fault.JournalFull {
			t.Errorf("%s gave %v", what, err)
		}
	}

	if again := must.Get(agent.StartTask(ctx, task))(t); again.RunId != started.RunId || again.Offset != started.Offset {
		t.Errorf("the task was repeated as %v", again)
	}
	must.Get(s.api.Processes.SignalProcess(ctx, &v1.SignalProcessRequest{SessionId: session.ID, ProcessId: "begun", Signal: 9}))(t)
	must.Get(session.Attach("begun").Run(ctx))(t)
	s.h.MustRun("session", "pause", session.ID)
	kept, _, err := session.ReadFile(ctx, "/workspace/kept", "")
	s.must(err)
	wantText(t, string(must.Get(io.ReadAll(kept))(t)), "work")
	s.must(kept.Close())
	s.kill(session)
	if events := s.h.MustRun("session", "events", "--json", session.ID); strings.Count(events, `"process_exited"`) != 2 {
		t.Errorf("the journal lacks the end of a process:\n%s", events)
	}
	s.h.AssertClean(s.Process)
}
