package fleet_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
)

func TestAnMCPClientMayReachAnotherReplicaEachTime(t *testing.T) {
	harness.Long(t, "it starts a fleet of its own")
	r := newRig(t, 2, nil)
	r.addHosts("a", "b")
	key := strings.TrimSpace(r.api().MustRun("key", "create"))
	post := func(via replica, message string) string {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+mcpPort+"/mcp", strings.NewReader(`{"jsonrpc": "2.0", `+message+"}"))
		request.Header = http.Header{
			"Authorization": {"Bearer " + key}, "Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"},
			"Mcp-Protocol-Version": {"2025-06-18"}, "Mcp-Session-Id": {"client"},
		}
		response, err := via.Net.Client().Do(request)
		if err != nil {
			return err.Error()
		}
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		return string(text)
	}
	bash := func(via replica, id int, command string) string {
		return post(via, fmt.Sprintf(`"id": %d, "method": "tools/call", "params": {"name": "bash", "arguments": {"command": %q}}`, id, command))
	}

	var calls sync.WaitGroup
	for i, via := range r.replicas {
		calls.Go(func() {
			result := bash(via, i, "echo $((6 * 7))")
			want(t, "a first call's result in "+result, strings.Contains(result, "42"), true)
		})
	}
	calls.Wait()
	sessions := must.Get(r.api().Sessions.ListSessions(r.Context(), &v1.ListSessionsRequest{}))(t).Sessions
	want(t, "the key's sessions", len(sessions), 1)

	s := r.api().Session(sessions[0].Id)
	go bash(r.replicas[0], 7, "sleep 100000")
	r.sh(s, "until pgrep -xf 'sleep 100000'; do :; done")
	post(r.replicas[1], `"method": "notifications/cancelled", "params": {"requestId": 7}`)
	r.sh(s, "while pgrep -xf 'sleep 100000'; do :; done")

	r.api().MustRun("session", "kill", s.ID)
	want(t, "the key gets another", strings.Contains(bash(r.replicas[1], 8, "true"), "started the new session"), true)
}
