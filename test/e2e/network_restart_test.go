package e2e

import (
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"glovebox/internal/must"
	"glovebox/internal/sealed"
	"glovebox/test/harness"
)

const restartPolicy = `version: 1
network:
  allow: [download.example.com, ws.example.com, {host: db.example.com, ports: [7], protocol: tcp}]
  private_ranges: [` + sealed.Range + `]
`

// restartClient answers each line of the download with one on each of the two
// other streams, so a line at both of their servers shows that all three work.
const restartClient = `
import socket, urllib.request
tcp = socket.create_connection(("db.example.com", 7))
ws = socket.create_connection(("ws.example.com", 80))
ws.sendall(b"GET / HTTP/1.1\r\nHost: ws.example.com\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
           b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n")
ws.recv(4096)
for line in urllib.request.urlopen("https://download.example.com"):
    tcp.sendall(line)
    ws.sendall(bytes([0x81, 0x80 | len(line), 0, 0, 0, 0]) + line)
`

func TestNetworkStreamsOutliveTheDaemon(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	installed := filepath.Dir(h.Binary)
	h.Binary = filepath.Join(h.Dir, "glovebox")
	install := func() {
		for _, name := range []string{"glovebox", "glovebox-agent", "glovebox-gateway"} {
			buildTool(t, h.Dir, "install", filepath.Join(installed, name), name)
		}
	}
	install()
	lines, echoed := make(chan string, 1), make(chan string, 2)
	h.ServeWorld(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for line := range lines {
			fmt.Fprintln(w, line)
			w.(http.Flusher).Flush()
		}
	}), "download.example.com")
	collect := func(conn net.Conn) {
		for line := ""; ; echoed <- line {
			if _, err := fmt.Fscanln(conn, &line); err != nil {
				return
			}
		}
	}
	h.ServeWorld(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if conn, err := websocket.Accept(w, r, nil); err == nil {
			defer conn.CloseNow() //nolint:errcheck // the guest has left
			collect(websocket.NetConn(r.Context(), conn, websocket.MessageText))
		}
	}), "ws.example.com")
	must.Get(h.Net.ServeTCP(7, collect, "db.example.com"))(t)

	d := h.Serve("--config", h.WriteFile("config.yaml", "version: 1\npool_size: 0\n"))
	id := strings.TrimSpace(h.MustRun("session", "create", "--policy", h.WriteFile("policy.yaml", restartPolicy)))
	if h.MustRun("session", "exec", id, "--", "true"); len(h.Gateways()) != 0 {
		t.Errorf("a quiet session has the gateways %v", h.Gateways())
	}
	h.MustRun("session", "exec", id, "--", "sh", "-c", `python3 -c "$0" >/tmp/log 2>&1 &`, restartClient)
	flows := func(line string) {
		t.Helper()
		lines <- line
		for range 2 {
			select {
			case got := <-echoed:
				if got != line {
					t.Fatalf("a server got %q, want %q", got, line)
				}
			case <-h.Context().Done():
				t.Fatalf("the streams do not flow %s: %s\n%s", line, h.Run("session", "exec", id, "--", "cat", "/tmp/log"), h.Run("session", "events", id))
			}
		}
	}
	flows("at-first")
	// An end names its opening only if that was committed first, and the steps below can outrun a commit.
	h.Eventually("the three openings in the journal", func() bool {
		return strings.Count(h.MustRun("session", "events", "--json", id), `"network_opened"`) >= 3
	})
	gateways := h.Gateways()
	d.Kill()
	flows("with-the-daemon-killed")
	d.Restart()
	flows("after-its-restart")
	d.Stop()
	install()
	flows("with-the-binaries-replaced")
	d.Restart()
	flows("after-the-upgrade")
	if now := h.Gateways(); len(now) != 1 || !slices.Equal(now, gateways) {
		t.Errorf("the gateways were %v and are %v", gateways, now)
	}
	close(lines)

	var ends []string
	h.Eventually("the three ends in the journal", func() bool {
		ends = slices.DeleteFunc(strings.Split(h.MustRun("session", "events", "--json", id), "\n"), func(line string) bool {
			return !strings.Contains(line, `"opened_offset"`)
		})
		return len(ends) >= 3
	})
	for _, host := range []string{"download", "ws", "db"} {
		if strings.Count(strings.Join(ends, "\n"), `"`+host+`.example.com"`) != 1 {
			t.Errorf("%s does not end once in %q", host, ends)
		}
	}

	h.KillGateways()
	h.MustRun("session", "exec", id, "--", "curl", "-fsS", "--retry", "3", "--retry-all-errors", "https://download.example.com")
	h.MustRun("session", "kill", id)
	h.AssertClean(d.Process)
}
