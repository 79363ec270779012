package e2e

import (
	"bytes"
	"crypto/rand"
	_ "embed"
	"fmt"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"glovebox/internal/sealed"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
	"glovebox/test/modelserver"
)

var (
	//go:embed mcp_server.py
	mcpServerScript string
	//go:embed mcp_stdio.py
	mcpStdioScript string
)

func toolTurn(tool, input string) modelserver.Reply {
	return modelserver.Reply{Calls: []modelserver.Call{{Tool: tool, Input: input}}}
}

func peerPython(t *testing.T) string { return e2bPath(t, ".cache/mcp-client/bin/python") }

// awaitRun returns the end of a session's latest run.
func (s *served) awaitRun(id string) (end *v1.RunEnded) {
	s.t.Helper()
	s.h.Eventually("the run's end", func() bool {
		s.must(s.api.Retry(s.h.Context(), func() error {
			return s.api.Session(id).History(s.h.Context(), 0, func(e *v1.Event) error { end = e.GetAgent().GetRunEnded(); return nil }, "agent")
		}))
		return end != nil
	})
	return end
}

func (s *served) wantFinished(id string) {
	s.t.Helper()
	if end := s.awaitRun(id); end.Reason != v1.RunEndReason_RUN_END_REASON_FINISHED {
		s.t.Fatalf("the run ended with %v", end)
	}
}

func TestAgentWithMoreTools(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	var script atomic.Pointer[modelserver.Script]
	model := serveModel(t, h, func(r modelserver.Request) modelserver.Reply { return (*script.Load())(r) })
	play := func(replies ...modelserver.Reply) {
		script.Store(new(modelserver.ByTurn(append(replies, modelserver.Reply{Text: "Done."})...)))
	}
	remote := h.StartCmd(h.Program(peerPython(t), "-c", mcpServerScript, "7090"))
	var redirecting atomic.Bool
	proxy := &httputil.ReverseProxy{Transport: h.Net.Client().Transport, Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme, r.Out.URL.Host, r.Out.Host = "http", "127.0.0.1:7090", ""
	}}
	h.ServeWorld(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if redirecting.Load() {
			http.Redirect(w, r, "https://private.example.com/mcp", http.StatusTemporaryRedirect)
		} else {
			proxy.ServeHTTP(w, r)
		}
	}), "mcp.example.com")
	private := h.ServeWorld(harness.Text("private"), "private.example.com")
	s := serveOn(t, h)
	h.MustRun("tenant", "update", "default", "--ceiling", h.WriteFile("ceiling.yaml", `{version: 1, network: {allow: [mcp.example.com], private_ranges: [`+sealed.Range+`]}}`))
	secret, planted := "mcp-"+rand.Text(), "mcp-"+rand.Text()
	_, err := s.api.Secrets.SetSecret(h.Context(), &v1.SetSecretRequest{Name: "mcp-key", Value: secret})
	s.must(err)
	h.WriteFile("project/stdio.py", mcpStdioScript)
	h.WriteFile("project/chart.png", string(modelserver.Picture(2)))
	h.WriteFile("project/AGENTS.md", "Be brief.\n")
	h.WriteFile("photo.png", string(modelserver.Picture(1)))
	tools := func(name, more string) string {
		return h.WriteFile(name, `{"version": 1, "tools": [{"name": "ticket", "description": "Finds one.", "input_schema": {"type": "object"}}],
			"mcp_servers": [{"name": "web", "url": "https://mcp.example.com/mcp", "secret": "mcp-key"`+more+`]}`)
	}
	id := s.id("session", "create", "--workspace", "project", "--timeout", "2h", "--idle-timeout", "3s", "--pause-when-idle")
	remote.WaitFor("running on")
	run := func(name string, test func(t *testing.T, s *served)) {
		t.Run(name, func(t *testing.T) { test(t, &served{s.Daemon, h.For(t), t, s.api}) })
	}

	run("a caller's tool, two MCP servers and pictures", func(t *testing.T, s *served) {
		play(toolTurn("web__echo", "{}"), toolTurn("local__where", "{}"), toolTurn("ticket", `{"id": 7}`), toolTurn("local__where", "{}"),
			modelserver.Reply{Calls: []modelserver.Call{modelserver.Edit(map[string]any{"command": "view", "path": "chart.png"})}},
			shellTurn("echo "+planted+" >planted; grep -la 'stdio[.]py' /proc/[0-9]*/cmdline | wc -l"), toolTurn("local__crash", "{}"), toolTurn("local__flood", "{}"))
		h.MustRun("session", "task", "-d", id, "--model", "anthropic:test", "--picture", "photo.png", "go", "--tools",
			tools("all.json", `}, {"name": "local", "command": ["python3", "stdio.py"], "env": {"GIVEN": "given"}}`))
		h.Eventually("the session to pause while the call waits", func() bool {
			return strings.Contains(h.MustRun("session", "answer", id), `{"id":7}`) && strings.Contains(h.MustRun("session", "show", "--json", id), "SESSION_STATE_PAUSED")
		})
		s.Restart()
		call := strings.Fields(strings.Split(h.MustRun("session", "answer", id), "\n")[1])[0]
		h.MustRun("session", "answer", id, call, "It is open.")
		wantExit(t, h.Run("session", "answer", id, call, "Again."), 125, "it has its result")
		s.wantFinished(id)
		// The one copy of the server is that of the second daemon.
		modelWasTold(t, model, "Bearer "+strings.Repeat("*", len(secret)), "/workspace given", "It is open.", "/workspace given", "is a picture", "1\n",
			"unknown: it exited with status 1, and it printed: crashed on purpose", "unknown: it sent over 6 MiB")
		last := model.Requests()[len(model.Requests())-1]
		if !slices.EqualFunc(last.Pictures, [][]byte{modelserver.Picture(1), modelserver.Picture(2)}, bytes.Equal) || !strings.Contains(last.Texts[0], "> Be brief.") {
			t.Errorf("the model got %d pictures, and %q", len(last.Pictures), last.Texts)
		}
		// The planted value shows that each search can succeed. A paused guest's memory is in the state directory.
		h.MustRun("session", "pause", id)
		found := inState(t, h.StateDir, secret, planted)
		if found[0] || !found[1] || bytes.Contains(last.Body, []byte(secret)) || !bytes.Contains(last.Body, []byte(planted)) || strings.Contains(s.Stderr(), secret) {
			t.Errorf("the secret is somewhere, or the planted value is not: %v", found)
		}
	})

	run("SIGKILL during an MCP call, and then a server that floods and redirects", func(t *testing.T, s *served) {
		byTurn := modelserver.ByTurn(toolTurn("web__hang", "{}"), toolTurn("web__flood", "{}"), toolTurn("web__where", "{}"), toolTurn("web__echo", "{}"), modelserver.Reply{Text: "Done."})
		script.Store(new(modelserver.Script(func(r modelserver.Request) modelserver.Reply {
			redirecting.Store(r.Turn == 3)
			return byTurn(r)
		})))
		h.MustRun("session", "task", "-d", id, "--model", "openai-responses:test", "--tools", tools("web.json", "}"), "go")
		remote.WaitFor("hanging")
		s.Restart()
		s.wantFinished(id)
		modelWasTold(t, model, "outcome is unknown. It was not made again", "unknown: it sent over 6 MiB", h.Dir, "a redirect (307)")
		if hung := strings.Count(remote.Stderr(), "hanging"); hung != 1 || private.Connections() != 0 {
			t.Errorf("the call was made %d times, and the private server had %d connections", hung, private.Connections())
		}
	})

	run("a server that hangs", func(t *testing.T, s *served) {
		if harness.Lab() {
			t.Skip("the lab's server needs longer than this to answer at all")
		}
		play(toolTurn("web__hang", "{}"))
		h.MustRun("session", "task", id, "--model", "openai:test", "--tools", tools("short.json", `, "timeout": "5s"}`), "go")
		modelWasTold(t, model, "unknown: it did not answer within 5s")
	})

	run("a session's key cannot send a secret anywhere", func(_ *testing.T, s *served) {
		r := h.StartCmd(h.Program("env", "GLOVEBOX_API_KEY="+s.key("--session", id), h.Binary, "session", "task", id, "--model", "anthropic:test", "--tools", "web.json", "go")).Wait()
		wantExit(t, r, 125, "cannot name a remote MCP server")
	})

	run("SIGKILL during a summary", func(t *testing.T, s *served) {
		var summaries atomic.Int32
		script.Store(new(modelserver.Script(func(r modelserver.Request) modelserver.Reply {
			switch {
			case r.WantsSummary() && summaries.Add(1) == 1:
				return modelserver.Reply{Text: "Lost.", Hold: make(chan struct{})}
			case r.WantsSummary():
				return modelserver.Reply{Text: "I counted."}
			case summaries.Load() > 0:
				return modelserver.Reply{Text: "Done."}
			}
			return shellTurn(fmt.Sprintf("echo %d >>count; seq 1500", r.Turn))
		})))
		h.MustRun("session", "task", "-d", id, "--model", "openai:test", "--context-window", "6000", "count")
		h.Eventually("the summary", func() bool { return summaries.Load() == 1 })
		s.Restart()
		s.wantFinished(id)
		if told := model.Requests()[len(model.Requests())-1].Texts[0]; !strings.Contains(told, "I counted.") || strings.Contains(told, "Lost.") {
			t.Errorf("after its summary the model was told %q", told)
		}
		wantText(t, h.MustRun("session", "exec", id, "--", "cat", "count"), "0\n1\n2")
	})

	run("a server from the official SDK in the guest", func(t *testing.T, s *served) {
		h.MustRun("session", "cp", harness.LongFile(t, "peers/guest-mcp"), id+":/tmp/")
		h.MustRun("session", "cp", h.WriteFile("official.py", mcpServerScript), id+":/tmp/")
		play(toolTurn("official__where", "{}"))
		h.MustRun("session", "task", id, "--model", "anthropic:test", "go", "--tools", h.WriteFile("official.yaml",
			"version: 1\nmcp_servers: [{name: official, command: [python3, /tmp/official.py], timeout: 20m, env: {GIVEN: given, PYTHONPATH: /tmp/guest-mcp}}]"))
		modelWasTold(t, model, "/workspace given")
	})
	h.MustRun("session", "kill", id)
	h.AssertClean(s.Process, remote)
}
