package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"glovebox/internal/sealed"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
	"glovebox/test/modelserver"
)

// brainHost is a daemon with one session, whose model changes its script with
// each task.
type brainHost struct {
	*harness.Host
	t         *testing.T
	daemon    *harness.Daemon
	model     *modelserver.Server
	script    *atomic.Pointer[modelserver.Script]
	id        string
	agent     v1.AgentServiceClient
	events    v1.EventServiceClient
	approvals v1.ApprovalServiceClient
}

func (b brainHost) run(t *testing.T, name string, test func(*testing.T, brainHost)) {
	t.Run(name, func(t *testing.T) {
		b.t, b.Host = t, b.For(t)
		test(t, b)
	})
}

func (b brainHost) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b brainHost) start(model string, hold bool, replies ...modelserver.Reply) uint64 {
	b.t.Helper()
	b.script.Store(new(modelserver.ByTurn(replies...)))
	started, err := b.agent.StartTask(b.Context(), &v1.StartTaskRequest{SessionId: b.id, Task: &v1.Task{Model: model}, Prompt: "go", HoldTools: hold})
	b.must(err)
	return started.GetOffset()
}

// next returns the first step from offset on that is wanted, or ends the run.
func (b brainHost) next(offset uint64, wanted func(*v1.AgentEvent) bool) *v1.AgentEvent {
	b.t.Helper()
	stream, err := b.events.FollowEvents(b.Context(), &v1.FollowEventsRequest{SessionId: b.id, Offset: offset})
	b.must(err)
	for {
		reply, err := stream.Recv()
		b.must(err)
		if step := reply.GetEvent().GetAgent(); step.GetRunEnded() != nil || wanted(step) {
			return step
		}
	}
}

func (b brainHost) finishes(offset uint64) {
	b.t.Helper()
	if end := b.next(offset, func(*v1.AgentEvent) bool { return false }).GetRunEnded(); end.GetReason() != v1.RunEndReason_RUN_END_REASON_FINISHED {
		b.t.Fatalf("the run ended with %v", end)
	}
}

func (b brainHost) question() string {
	b.t.Helper()
	var waiting []*v1.Approval
	b.Eventually("a question", func() bool {
		list, err := b.approvals.ListApprovals(b.Context(), &v1.ListApprovalsRequest{})
		waiting = list.GetApprovals()
		return err == nil && len(waiting) > 0
	})
	return waiting[0].GetId()
}

func (b brainHost) untilTurn(turn int) {
	b.t.Helper()
	b.Eventually(fmt.Sprint("the request for turn ", turn), func() bool {
		requests := b.model.Requests()
		return len(requests) > 0 && requests[len(requests)-1].Turn == turn
	})
}

func (b brainHost) exec(command string) string {
	b.t.Helper()
	return b.MustRun("session", "exec", b.id, "--", "sh", "-c", command)
}

func TestAgentOnADaemon(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	b := brainHost{Host: h, t: t, script: new(atomic.Pointer[modelserver.Script])}
	b.model = serveModel(t, h, func(r modelserver.Request) modelserver.Reply { return (*b.script.Load())(r) })
	closed := make(chan struct{})
	markClosed := sync.OnceFunc(func() { close(closed) })
	asked := h.ServeWorld(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "open")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
		markClosed()
	}), "ask.example.com")
	h.WriteFile("policy.yaml", `{version: 1, network: {ask: [ask.example.com], private_ranges: [`+sealed.Range+`]},
  tools: {ask: [{tool: bash, match: "echo approved*"}]}}`)
	b.daemon = h.Serve()
	conn := b.daemon.Dial()
	b.agent, b.events, b.approvals = v1.NewAgentServiceClient(conn), v1.NewEventServiceClient(conn), v1.NewApprovalServiceClient(conn)
	b.id = strings.TrimSpace(h.MustRun("session", "create", "--policy", "policy.yaml", "--approval-timeout", "20m", "--timeout", "2h"))
	done := modelserver.Reply{Text: "Done."}

	b.run(t, "SIGKILL at every stage runs each call once", func(t *testing.T, b brainHost) {
		thinking := make(chan struct{})
		third := shellTurn("echo approved >> count")
		third.Hold = thinking
		offset := b.start("anthropic:test", true,
			shellTurn("echo before >> count; mkfifo began go"),
			shellTurn("echo during >> count; echo first half; echo > began; read x < go; echo second half"),
			third, shellTurn("cat count"), done)

		b.next(offset, func(step *v1.AgentEvent) bool { return step.GetModelTurn() != nil })
		b.daemon.Restart() // before: the call is journaled, and has not started
		_, err := b.agent.ReleaseTools(b.Context(), &v1.ReleaseToolsRequest{SessionId: b.id})
		b.must(err)

		b.untilTurn(1)
		b.exec("read x < began")
		b.daemon.Restart() // during
		b.exec("echo > go")

		b.untilTurn(2)
		b.daemon.Restart() // after: the result is journaled, and the model is thinking
		close(thinking)

		b.question()
		b.daemon.Restart() // during the approval
		b.MustRun("approval", "allow", b.question())

		b.finishes(offset)
		results := modelWasTold(t, b.model, "No output", "first half\nsecond half\n", "No output", "")
		if got := results[3].Output; got != "before\nduring\napproved\n" {
			t.Errorf("the guest counted %q", got)
		}
	})

	b.run(t, "a grant ends with its call", func(t *testing.T, b brainHost) {
		next := shellTurn("while kill -0 $pid 2>/dev/null; do sleep 0.2; done; curl -sS http://ask.example.com/second")
		next.Hold = closed // by the server's own account, before the next call
		offset := b.start("openai:test", false,
			shellTurn("mkfifo body; curl -sN http://ask.example.com/first > body & pid=$!; head -n 1 body"), next, done)
		b.MustRun("approval", "allow", b.question())
		b.untilTurn(1)
		b.MustRun("approval", "deny", b.question())
		b.finishes(offset)
		modelWasTold(t, b.model, "open\n", "refused ask.example.com")
		if got := asked.Requests(); len(got) != 1 {
			t.Errorf("the server saw %v", got)
		}
	})

	b.run(t, "SIGKILL while a connection is held", func(t *testing.T, b brainHost) {
		offset := b.start("anthropic:test", false,
			shellTurn("echo x >> held; curl -sS http://ask.example.com/held; echo gave up"), shellTurn("cat held"), done)
		b.question()
		b.daemon.Restart()
		// The gateway holds the connection meanwhile, and asks again.
		b.MustRun("approval", "deny", b.question())
		b.finishes(offset)
		if got := modelWasTold(t, b.model, "gave up", "x")[1].Output; got != "x\n" || len(asked.Requests()) != 1 {
			t.Errorf("the guest counted %q, and the server saw %v", got, asked.Requests())
		}
	})

	b.run(t, "an answer for the session holds for that command alone", func(t *testing.T, b brainHost) {
		offset := b.start("openai:test", false, shellTurn("echo approved twice", "echo approved twice", "echo approved other"), done)
		b.MustRun("approval", "allow", "--session-wide", b.question())
		id := b.question()
		if list := b.MustRun("approval", "list"); !strings.Contains(list, id) || !strings.Contains(list, "echo approved other") {
			t.Errorf("the list is %s", list)
		}
		b.MustRun("approval", "deny", id)
		wantExit(t, b.Run("approval", "allow", id), 125, "answered or timed out")
		b.finishes(offset)
		modelWasTold(t, b.model, "approved twice\n", "approved twice\n", "approval")
	})

	b.run(t, "an interrupted run takes a follow-up", func(t *testing.T, b brainHost) {
		b.exec("mkfifo waits")
		b.start("openai:test", false, shellTurn("cd /workspace; sleep 3000 & echo $! > waits; wait"), done)
		pid := strings.TrimSpace(b.exec("cat waits"))
		b.MustRun("session", "interrupt", b.id)
		b.exec("while kill -0 " + pid + " 2>/dev/null; do sleep 0.1; done")
		wantText(t, b.MustRun("session", "send", b.id, "go on"), "Done.")
		modelWasTold(t, b.model, "the run was interrupted")
	})

	b.run(t, "the shell outlasts its commands", func(t *testing.T, b brainHost) {
		b.finishes(b.start("openai:test", false, shellTurn(
			"kept=1; mkfifo speak spoke; (read x < speak; seq 300000 && echo alive > spoke) & exit 3",
			"read x < /dev/tty", "echo > speak; cat spoke; printf '\\377'; echo $kept"), done))
		modelWasTold(t, b.model, "[Exit status 3.]", "/dev/tty", "alive\n\uFFFD1\n")
	})

	b.run(t, "finished edits survive a kernel panic", func(t *testing.T, b brainHost) {
		edits := shellTurn("echo shell > by-shell")
		edits.Calls = append(edits.Calls, modelserver.Edit(map[string]any{"command": "create", "path": "/workspace/new/by-editor", "file_text": "editor\n"}))
		b.finishes(b.start("anthropic:test", false, edits,
			shellTurn("sudo sh -c 'echo c > /proc/sysrq-trigger'"), shellTurn("cat /workspace/by-shell /workspace/new/by-editor"), done))
		modelWasTold(t, b.model, "No output", "Wrote", "outcome is unknown. Its processes are gone", "shell\neditor\n[This call ran in a new VM")
	})

	b.run(t, "a fork and its parent each go on", func(t *testing.T, b brainHost) {
		b.finishes(b.start("anthropic:test", false, shellTurn("n=1"), done, shellTurn("n=$((n + 1)); echo n=$n"), modelserver.Reply{Text: "Again."}))
		for _, id := range []string{strings.TrimSpace(b.MustRun("session", "fork", b.id)), b.id} {
			if answer := b.MustRun("session", "send", id, "more"); answer != "Again.\n" {
				t.Errorf("got %q", answer)
			}
			modelWasTold(t, b.model, "No output", "n=2")
		}
	})

	b.run(t, "the result", agentResult)
	b.run(t, "a tenant's key and quotas", agentTenant)
}
