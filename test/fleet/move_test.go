package fleet_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
	"glovebox/test/modelserver"
)

// counter serves a page, and prints a rising number until it is told to stop. Its one TLS context is made before the move.
const counter = `exec python3 -u -c '
import http.server, os, ssl, threading, time, urllib.request
trust, n = ssl.create_default_context(), 0
class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200); self.end_headers()
        self.wfile.write(urllib.request.urlopen("https://origin.test", context=trust).read())
    def log_message(self, *_): pass
threading.Thread(target=http.server.HTTPServer(("127.0.0.1", 8000), Page).serve_forever, daemon=True).start()
while not os.path.exists("/tmp/stop"):
    print(n); n += 1; time.sleep(0.2)
'`

func TestASessionMovesWithItsProcessAgentClientAndLink(t *testing.T) {
	t.Parallel()
	r := newRig(t, 2, nil)
	r.addHosts("a")
	r.ServeWorld(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		fmt.Fprint(w, netip.MustParseAddrPort(req.RemoteAddr).Addr())
	}), "origin.test")
	first, second, s := r.replicas[0], r.replicas[1], r.create(&v1.SessionSpec{Policy: policy})
	r.addHosts("b")

	// One stream each, which no client opens again.
	attached := must.Get(first.Processes.AttachProcess(t.Context(), &v1.AttachProcessRequest{SessionId: s.ID, Spec: shell(counter)}))(t)
	want(t, "the first message describes the process", must.Get(attached.Recv())(t).GetProcess() != nil, true)
	printed := string(must.Get(attached.Recv())(t).GetOutput().GetData())
	link := must.Get(second.Links.CreateLink(r.Context(), &v1.CreateLinkRequest{SessionId: s.ID, Port: 8000, Public: true}))(t)
	want(t, "who the origin saw", r.visit(first, link), r.hosts["a"].Net.Addr.String())
	journal := r.follow(first, s)
	r.startTask(s, modelserver.Reply{Calls: []modelserver.Call{modelserver.Bash("echo once >>/tmp/ran; until [ -e /tmp/stop ]; do sleep 0.2; done; cat /tmp/ran")}},
		modelserver.Reply{Text: "done"})
	journal.until(func(e *v1.Event) bool { return strings.HasPrefix(e.GetProcessStarted().GetProcessId(), "tool-") })

	want(t, "the drain", second.MustRun("host", "drain", "a"), "sessions moved: 1\n")
	want(t, "who the origin saw", r.visit(second, link), r.hosts["b"].Net.Addr.String())
	r.hosts["a"].AssertClean(r.hosts["a"].Daemon.Process)
	r.sh(s, "touch /tmp/stop")
	journal.untilFinished()
	want(t, "the call's result", fmt.Sprint(journal.results()), "[once]")
	for {
		reply := must.Get(attached.Recv())(t)
		if printed += string(reply.GetOutput().GetData()); reply.GetOutput() == nil {
			want(t, "the end is a clean exit", reply.GetExit() != nil && reply.GetExit().Code == 0, true)
			break
		}
	}
	for i, line := range strings.Fields(printed) {
		want(t, "a line of output", line, fmt.Sprint(i))
	}
	info := r.info(s)
	want(t, "host, generation and VMM", fmt.Sprintln(info.Host, info.Generation, info.Vmm), fmt.Sprintln("b", 1, harness.VMM()))
	if list := first.MustRun("host", "list"); !regexp.MustCompile(`(?m)^a +ready, cordoned by operator +0 .*\nb +ready +1 `).MatchString(list) {
		t.Errorf("the hosts are\n%s", list)
	}
	refused := second.Run("host", "drain", "b")
	want(t, "draining the last host is refused", refused.Code != 0 && strings.Contains(refused.Stderr, "no host is ready"), true)
	want(t, "and its session runs on", r.info(s).State, v1.SessionState_SESSION_STATE_RUNNING)
}
