package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"

	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/daemon/store"
	"glovebox/internal/client"
	"glovebox/internal/sealed"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
	"glovebox/test/modelserver"
)

// The tests themselves are Playwright's, in console/test. This gives them a daemon, a model and servers.

func TestConsole(t *testing.T) {
	if harness.Lab() {
		harness.Long(t, "an emulated browser takes half an hour")
	}
	t.Parallel()
	runPlaywright(t, "sign-in", "task")
}

func TestConsoleInFull(t *testing.T) {
	harness.Long(t, "it drives a browser for minutes")
	t.Parallel()
	specs := []string{"session", "rewind"}
	if !harness.Lab() { // the rest would take hours there, and ask nothing more of the VMM
		specs = append(specs, "hostile", "rights", "manage", "build", "recovery", "look")
	}
	for _, spec := range specs {
		t.Run(spec, func(t *testing.T) { runPlaywright(t, spec) })
	}
}

func TestConsoleShowsHosts(t *testing.T) {
	if !harness.InFleet() {
		t.Skip("this needs a fleet: run `make test-fleet`")
	}
	t.Parallel()
	runPlaywright(t, "hosts")
}

func BenchmarkConsoleTimeline(b *testing.B) { runPlaywright(b, "speed") }

const consoleConfig = `version: 1
pool_size: 0
http: {listen: 127.0.0.1:7074}
ingress: {listen: 127.0.0.1:7075}
defaults: {disk: 1GiB, approval_timeout: 1h}
limits: {disk: 64GiB}
prices: {"anthropic:scripted": {input: 300, output: 1500}}
`

func runPlaywright(t testing.TB, specs ...string) {
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		t.Skip("this test needs Debian's chromium")
	}
	repository, _ := filepath.Abs("../..")
	h := harness.NewWithReflinks(t)
	model := &consoleModel{scripts: map[string]*consoleScript{}}
	h.Env = append(h.Env, "ANTHROPIC_BASE_URL="+h.ServeLoopback(&modelserver.Server{Key: "model-key", Script: model.reply}))
	h.ServeWorld(harness.Text("The answer is 42.\n"), "docs.example.com", "forbidden.example.com", "review.example.com")
	d := h.Serve("--config", h.WriteFile("console.yaml", consoleConfig))
	d.WaitFor("ready")
	s := &served{Daemon: d, h: h, t: t, api: client.New(d.Dial())}
	h.WriteFile("ceiling.yaml", "version: 1\nnetwork:\n  allow: [\"*.example.com\"]\n  private_ranges: ["+sealed.Range+"]\n")

	// The harness may be used only from this goroutine.
	orders := make(chan func())
	control := http.NewServeMux()
	for path, order := range map[string]func(*http.Request){
		"/script": func(r *http.Request) { s.must(model.learn(r.Body)) },
		"/stop":   func(*http.Request) { d.Kill() },
		"/start":  func(*http.Request) { d.Restart(); d.WaitFor("ready") },
		"/fill":   func(r *http.Request) { s.fillJournal(r.FormValue("session"), r.FormValue("events")) },
	} {
		control.HandleFunc(path, func(_ http.ResponseWriter, r *http.Request) {
			done := make(chan struct{})
			orders <- func() { defer close(done); order(r) }
			<-done
		})
	}
	tests := filepath.Join(repository, "console/test")
	args := []string{tests + "/node_modules/@playwright/test/cli.js", "test", "--config", tests}
	for _, spec := range specs {
		args = append(args, "/"+spec+".spec.ts")
	}
	cmd := h.Program(repository+"/.cache/e2b/node/bin/node", args...)
	cmd.Env = append(cmd.Env, "CHROMIUM="+chromium, "CONTROL_URL="+h.ServeLoopback(control), "FORCE_COLOR=0",
		"OUTPUT_DIR="+filepath.Join(repository, ".cache/console", specs[0]), "GLOVEBOX_TEST_LAB="+os.Getenv("GLOVEBOX_TEST_LAB"))
	cmd.Stdout = t.Output()
	playwright := h.StartCmd(cmd)
	for running := true; running; {
		select {
		case order := <-orders:
			order()
		case <-playwright.Done():
			running = false
		}
	}
	if r := playwright.Wait(); r.Code != 0 {
		t.Fatal(r)
	}
	h.AssertClean(d.Process)
}

// consoleModel gives the replies that a test has set for the latest message.
type consoleModel struct {
	mu      sync.Mutex
	scripts map[string]*consoleScript
}

type consoleScript struct {
	Message string
	// A reply with Hangs never ends.
	Replies []struct {
		modelserver.Reply
		Hangs bool
	}
	firstTurn *int
}

func (m *consoleModel) learn(body io.Reader) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	script := &consoleScript{}
	err := json.NewDecoder(body).Decode(script)
	m.scripts[script.Message] = script
	return err
}

func (m *consoleModel) reply(r modelserver.Request) modelserver.Reply {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, text := range slices.Backward(r.Texts) {
		script := m.scripts[text]
		if script == nil {
			continue
		}
		if script.firstTurn == nil {
			script.firstTurn = &r.Turn
		}
		next := script.Replies[min(r.Turn-*script.firstTurn, len(script.Replies)-1)]
		if next.Hangs {
			next.Hold = make(chan struct{})
		}
		return next.Reply
	}
	return modelserver.Reply{Status: http.StatusBadRequest, Text: "the test set no replies for this message"}
}

// fillJournal adds turns of five events each, which a guest would take hours to make.
func (s *served) fillJournal(session, count string) {
	events, err := strconv.Atoi(count)
	s.must(err)
	records, err := store.Open(s.h.Context(), s.h.StateDir)
	s.must(err)
	defer records.Close()
	for first := 0; first < events/5; first += 200 {
		var batch []*v1.Event
		for turn := first; turn < min(first+200, events/5); turn++ {
			batch = append(batch, madeUpTurn(turn)...)
		}
		encoded, err := store.EncodeEvents(batch)
		s.must(err)
		s.must(records.Write(s.h.Context(), func(tx *store.Tx) error { return tx.AppendEvents(session, encoded) }))
	}
}

func madeUpTurn(n int) []*v1.Event {
	call := &v1.ToolCall{Id: fmt.Sprint("made-up-", n), Tool: "bash", Input: fmt.Sprintf(`{"command": "curl https://docs.example.com/%d"}`, n)}
	step := func(step *v1.AgentEvent) *v1.Event {
		return &v1.Event{Time: timestamppb.Now(), Kind: &v1.Event_Agent{Agent: step}}
	}
	request := func(path string) *v1.Event {
		network := &v1.NetworkEvent{Kind: v1.NetworkKind_NETWORK_KIND_REQUEST, Allowed: true, Host: "docs.example.com", Port: 443, Method: "GET", Path: path, Status: 200}
		return &v1.Event{Time: timestamppb.Now(), CallIds: []string{call.Id}, Kind: &v1.Event_Network{Network: network}}
	}
	return []*v1.Event{
		step(&v1.AgentEvent{Step: &v1.AgentEvent_ModelTurn{ModelTurn: &v1.ModelTurn{Text: fmt.Sprintf("This is turn **%d**.", n), ToolCalls: []*v1.ToolCall{call}}}}),
		step(&v1.AgentEvent{Step: &v1.AgentEvent_ToolStarted{ToolStarted: call}}),
		request(fmt.Sprint("/", n)), request("/style.css"),
		step(&v1.AgentEvent{Step: &v1.AgentEvent_ToolResult{ToolResult: &v1.ToolResult{CallId: call.Id, Output: fmt.Sprintf("page %d\nof the manual", n)}}}),
	}
}
