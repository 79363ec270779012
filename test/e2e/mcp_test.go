package e2e

import (
	_ "embed"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
	"glovebox/test/modelserver"
)

//go:embed mcp_client.py
var mcpClientScript string

const mcpPolicy = `{version: 1, tools: {deny: [{tool: bash, match: "git push*"}]}}`

type mcpResult struct {
	Text   string
	Failed bool
}

// mcpPython runs the official Python client, and returns the calls' results.
func mcpPython(t *testing.T, h *harness.Host, job map[string]any, calls ...modelserver.Call) []mcpResult {
	t.Helper()
	python, _ := filepath.Abs("../../.cache/mcp-client/bin/python")
	if _, err := os.Stat(python); err != nil {
		t.Fatalf("%v: run `make mcp-client`", err)
	}
	job["calls"] = calls
	argument, _ := json.Marshal(job)
	out := h.StartCmd(h.Program(python, "-c", mcpClientScript, string(argument))).Wait()
	var seen struct {
		Tools   []string
		Results []mcpResult
	}
	if err := json.Unmarshal([]byte(out.Stdout), &seen); err != nil || len(seen.Results) != len(calls) {
		t.Fatalf("%v: %v", err, out)
	}
	if !slices.Equal(seen.Tools, []string{"bash", "str_replace_based_edit_tool"}) {
		t.Errorf("the tools are %q", seen.Tools)
	}
	return seen.Results
}

func TestMCPPythonClient(t *testing.T) {
	t.Parallel()
	if harness.Lab() {
		t.Skip("the client runs on the host's Python, and the protocol does not depend on the VMM")
	}
	h := harness.New(t)
	h.WriteFile("policy.yaml", mcpPolicy)
	exercise := func(t *testing.T, job map[string]any) {
		results := mcpPython(t, h.For(t), job,
			modelserver.Edit(map[string]any{"command": "create", "path": "/workspace/d/note", "file_text": "héllo\n"}),
			modelserver.Bash("cd d; word=$(cat note)"), modelserver.Bash("echo $word from $PWD"),
			modelserver.Bash("git push"), modelserver.Bash("getent hosts forbidden.example.com"))
		for i, want := range []mcpResult{
			{"Wrote", false}, {"No output", false}, {"héllo from /workspace/d", false},
			{"policy denies", true}, {"refused forbidden.example.com", true},
		} {
			if got := results[i]; !strings.Contains(got.Text, want.Text) || got.Failed != want.Failed {
				t.Errorf("call %d gave %v, want %v", i+1, got, want)
			}
		}
	}
	t.Run("stdio", func(t *testing.T) {
		exercise(t, map[string]any{"command": []string{h.Binary, "mcp", "--policy", "policy.yaml"}, "mode": "auto"})
	})

	const url = "http://127.0.0.1:7071/mcp"
	daemon := h.Serve("--mcp-listen", "127.0.0.1:7071")
	key := strings.TrimSpace(h.MustRun("key", "create"))
	id := strings.TrimSpace(h.MustRun("session", "create", "--policy", "policy.yaml"))
	t.Run("HTTP", func(t *testing.T) {
		exercise(t, map[string]any{"url": url + "/" + id, "key": key, "mode": "auto"})
	})
	t.Run("stdio to a daemon's session, with the older handshake", func(t *testing.T) {
		got := mcpPython(t, h.For(t), map[string]any{"command": []string{h.Binary, "mcp", "--session", id}, "mode": "legacy"}, modelserver.Bash("echo $word"))
		if got[0].Text != "héllo\n" {
			t.Errorf("got %v", got)
		}
	})
	t.Run("HTTP keeps a session for the key, with the older handshake", func(t *testing.T) {
		got := mcpPython(t, h.For(t), map[string]any{"url": url, "key": key, "mode": "legacy"}, modelserver.Bash("n=7"), modelserver.Bash("echo $n$word"))
		if !strings.Contains(got[0].Text, "new session") || got[1].Text != "7\n" {
			t.Errorf("got %v", got)
		}
		list, err := v1.NewSessionServiceClient(daemon.Dial()).ListSessions(h.Context(), &v1.ListSessionsRequest{})
		if err != nil || len(list.GetSessions()) != 2 {
			t.Fatal(list, err)
		}
		own, firstResult := list.GetSessions()[1], time.Time{}
		events, err := v1.NewEventServiceClient(daemon.Dial()).ListEvents(h.Context(), &v1.ListEventsRequest{SessionId: own.GetId()})
		for _, e := range events.GetEvents() {
			if e.GetAgent().GetToolResult() != nil && firstResult.IsZero() {
				firstResult = e.GetTime().AsTime()
			}
		}
		if err != nil || firstResult.IsZero() || own.GetExpireTime().AsTime().Sub(firstResult) < own.GetSpec().GetLifetime().AsDuration() {
			t.Errorf("the call after %v did not renew %v (%v)", firstResult, own, err)
		}
	})
	t.Run("HTTP needs the session's tenant's key", func(t *testing.T) {
		h := h.For(t)
		h.MustRun("tenant", "create", "other")
		other := strings.TrimSpace(h.MustRun("key", "create", "--tenant", "other"))
		for key, want := range map[string]int{"": http.StatusUnauthorized, key + "x": http.StatusUnauthorized, other: http.StatusNotFound, key: http.StatusOK} {
			if got, err := mcpPost(h, url+"/"+id, key, `"id":1,"method":"tools/list"`); got != want {
				t.Errorf("got %d, %v, want %d", got, err, want)
			}
		}
	})
	t.Run("HTTP kills a call that is cancelled while its POST stays open", func(t *testing.T) {
		h := h.For(t)
		shell := func(command string) string { return h.MustRun("session", "exec", id, "--", "sh", "-c", command) }
		shell("mkfifo /tmp/began")
		ended := make(chan error, 1)
		go func() {
			_, err := mcpPost(h, url+"/"+id, key, `"id":7,"method":"tools/call","params":{"name":"bash","arguments":{"command":"sleep 3000 & echo $! > /tmp/began; wait"}}`)
			ended <- err
		}()
		pid := strings.TrimSpace(shell("cat /tmp/began"))
		if got, err := mcpPost(h, url+"/"+id, key, `"method":"notifications/cancelled","params":{"requestId":7}`); got != http.StatusAccepted {
			t.Fatal(got, err)
		}
		h.Eventually("the end of the command", func() bool { return shell("test -e /proc/"+pid+" || echo gone") != "" })
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})
}

// mcpPost sends a JSON-RPC message with these fields, and reads the reply to its end.
func mcpPost(h *harness.Host, url, key, fields string) (status int, _ error) {
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: h.Net.DialHost}}
	request, _ := http.NewRequestWithContext(h.Context(), http.MethodPost, url, strings.NewReader(`{"jsonrpc":"2.0",`+fields+`}`))
	request.Header = http.Header{"Authorization": {"Bearer " + key}, "Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
	response, err := client.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return response.StatusCode, err
}

func TestMCPSavesWorkWhenTheClientLeaves(t *testing.T) {
	t.Parallel()
	t.Run("by closing its end", func(t *testing.T) { mcpSavesWork(t, false) })
	t.Run("by killing the process group", func(t *testing.T) { mcpSavesWork(t, true) })
}

func mcpSavesWork(t *testing.T, kill bool) {
	h := harness.New(t)
	h.WriteFile("project/a", "one\n")
	cmd := h.Command("mcp", "--workspace", "project", "--out", "out")
	requests, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	replies, out, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	cmd.Stdout = out
	server := h.StartCmd(cmd)
	out.Close()
	client, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(h.Context(), &sdk.IOTransport{Reader: replies, Writer: requests}, nil)
	if err != nil {
		t.Fatal(err, server.Stderr())
	}
	defer client.Close()
	if _, err := client.CallTool(h.Context(), &sdk.CallToolParams{Name: "bash", Arguments: map[string]any{"command": "echo two >> a"}}); err != nil {
		t.Fatal(err)
	}
	// The client leaves with a call in flight, which must not hold the exit up.
	if _, err := requests.Write([]byte(`{"jsonrpc":"2.0","id":99,"method":"tools/call","params":{"name":"bash","arguments":{"command":"sleep 3000"}}}` + "\n")); err != nil {
		t.Fatal(err)
	}
	want := 0
	if kill {
		want, err = 128+int(syscall.SIGKILL), syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
	} else {
		err = requests.Close()
	}
	if err != nil {
		t.Fatal(err)
	}
	result := server.Wait()
	if kill {
		h.Eventually("the end of the process that saves", func() bool { return h.Leftovers() == nil })
	}
	if saved, _ := os.ReadFile(filepath.Join(h.Dir, "out", "a")); result.Code != want || string(saved) != "one\ntwo\n" {
		t.Errorf("saved %q after %v", saved, result)
	}
	h.AssertClean()
}
