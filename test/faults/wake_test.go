package faults_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
)

// startTask starts an agent that runs these commands, and returns its offset.
func startTask(ctx context.Context, session client.Session, commands ...string) (uint64, error) {
	replay := "version: 1\nturns:\n"
	for _, command := range commands {
		replay += fmt.Sprintf("  - bash: %q\n", command)
	}
	task := &v1.Task{Model: "replay:test", Replay: replay + "  - say: done\n  - say: done again\n"}
	reply, err := session.Agent.StartTask(ctx, &v1.StartTaskRequest{SessionId: session.ID, Task: task, Prompt: "go"})
	return reply.GetOffset(), err
}

// awaitRun returns the outputs of the tool calls of a run that finishes.
func awaitRun(ctx context.Context, session client.Session, offset uint64) (output string, err error) {
	var end *v1.RunEnded
	err = session.Follow(ctx, offset, func(event *v1.Event) error {
		output += event.GetAgent().GetToolResult().GetOutput()
		if end = event.GetAgent().GetRunEnded(); end != nil {
			return io.EOF
		}
		return nil
	})
	switch {
	case end == nil:
		return output, errors.Join(errors.New("the run has no end"), err)
	case end.Reason != v1.RunEndReason_RUN_END_REASON_FINISHED:
		return output, fmt.Errorf("the run ended with %v", end)
	}
	return output, nil
}

// callMCP runs a command over MCP, and returns the reply as it came.
func callMCP(ctx context.Context, h *harness.Host, key, id, command string) (string, error) {
	body := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"bash","arguments":{"command":%q}}}`, command)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+mcpAddress+"/mcp/"+id, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Header = http.Header{"Authorization": {"Bearer " + key}, "Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
	response, err := (&http.Transport{DisableKeepAlives: true, DialContext: h.Net.DialHost}).RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	return string(reply), err
}

// startWaitingRun starts a run whose first command lasts until /dev/shm/go exists.
func (s *server) startWaitingRun(session client.Session) (offset uint64) {
	s.t.Helper()
	s.sh(session, "rm -f /dev/shm/go /dev/shm/began")
	offset, err := startTask(s.h.Context(), session, "touch /dev/shm/began; until [ -e /dev/shm/go ]; do sleep 0.1; done", "echo $((6*7))")
	s.must(err)
	s.sh(session, "until [ -e /dev/shm/began ]; do sleep 0.1; done")
	return offset
}

func (s *server) finishWaitingRun(session client.Session, offset uint64) {
	s.t.Helper()
	s.sh(session, "touch /dev/shm/go")
	if out, err := awaitRun(s.h.Context(), session, offset); err != nil || !strings.Contains(out, "42") {
		s.t.Errorf("the run gave %q: %v", out, err)
	}
}

func TestNewWorkWakesAPausedSessionAndOldWorkDoesNot(t *testing.T) {
	t.Parallel()
	s := serve(t, harness.New(t), "pool_size: 0\n")
	session, ctx := s.create(nil), s.h.Context()
	pause := func() { s.h.MustRun("session", "pause", session.ID) }

	pause()
	offset, err := startTask(ctx, session, "echo $((6*7))")
	s.must(err)
	if out, err := awaitRun(ctx, session, offset); err != nil || !strings.Contains(out, "42") {
		t.Fatalf("the task gave %q: %v", out, err)
	}
	pause()
	key := strings.TrimSpace(s.h.MustRun("key", "create"))
	if reply, err := callMCP(ctx, s.h, key, session.ID, "echo $((6*7))"); !strings.Contains(reply, `42\n`) {
		t.Errorf("MCP gave %q: %v", reply, err)
	}

	offset = s.startWaitingRun(session)
	pause()
	s.Restart()
	// A wake by the recovered run would come before this one has started and paused.
	s.h.MustRun("session", "pause", s.create(nil).ID)
	if state := s.info(session).State; state != paused {
		t.Errorf("after a restart, the session that a person paused is %v", state)
	}
	_, err = s.api.Agent.SendMessage(s.h.Context(), &v1.SendMessageRequest{SessionId: session.ID, Text: "go on"})
	s.must(err)
	if state := s.info(session).State; state != running {
		t.Errorf("after a message the session is %v", state)
	}
	pause()
	s.finishWaitingRun(session, offset)
	s.finish()
}

func TestAHeldHostStartsNoVM(t *testing.T) {
	t.Parallel()
	s := serve(t, harness.New(t), "pool_size: 1\n")
	session := s.create(nil)
	s.plant(session)
	for _, release := range []func(){func() { s.h.MustRun("drain", "--release") }, s.Restart} {
		offset := s.startWaitingRun(session)
		s.h.MustRun("drain", "--hold")
		ctx := s.h.Context()
		_, execErr := run(ctx, session, "true")
		_, createErr := s.api.Sessions.CreateSession(ctx, &v1.CreateSessionRequest{})
		_, resumeErr := s.api.Sessions.ResumeSession(ctx, &v1.ResumeSessionRequest{SessionId: session.ID})
		_, forkErr := s.api.Sessions.ForkSession(ctx, &v1.ForkSessionRequest{SessionId: session.ID})
		_, toolErr := s.api.Agent.CallTool(ctx, &v1.CallToolRequest{SessionId: session.ID, Call: &v1.ToolCall{Tool: "bash", Input: `{"command":"true"}`}})
		for _, err := range []error{execErr, createErr, resumeErr, forkErr, toolErr} {
			s.wantError(err, codes.FailedPrecondition, "drain --release")
		}
		if host, err := s.admin.GetServer(ctx, &v1.GetServerRequest{}); !host.GetHeld() || len(s.h.VMMs()) > 0 {
			t.Errorf("the held host is %v, and has the VMMs %v: %v", host, s.h.VMMs(), err)
		}
		release()
		s.h.Eventually("the run to wake its session", func() bool { return s.info(session).State == running })
		s.finishWaitingRun(session, offset)
	}
	s.h.MustRun("drain")
	s.wantMarks(session, "memory disk")
	s.finish()
}
