package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"glovebox/internal/sealed"
	"glovebox/test/harness"
	"glovebox/test/modelserver"
)

// verifyWebhooks prints the type of each message that the scheme's own library accepts.
const verifyWebhooks = `
import json, sys
from standardwebhooks import Webhook
for body, headers in json.loads(sys.argv[2]):
    print(Webhook(sys.argv[1]).verify(body, headers)["type"])`

func TestWebhooksArriveAfterAKill(t *testing.T) {
	t.Parallel()
	s := newServed(t)
	h := s.h
	var mu sync.Mutex
	var received [][]any
	var up atomic.Bool
	var tried atomic.Int32
	h.ServeWorld(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if tried.Add(1); !up.Load() {
			<-r.Context().Done()
			return
		}
		headers := map[string]string{}
		for name := range r.Header {
			headers[name] = r.Header.Get(name)
		}
		mu.Lock()
		defer mu.Unlock()
		received = append(received, []any{string(body), headers})
	}), "hooks.example.com")
	unlisted := h.ServeWorld(harness.Text(""), "unlisted.example.com")
	h.MustRun("tenant", "update", "default", "--ceiling", h.WriteFile("ceiling.yaml", `{version: 1, network: {allow: [hooks.example.com], private_ranges: [`+sealed.Range+`]}}`))
	secret := s.id("webhook", "create", "https://hooks.example.com/in")
	h.MustRun("webhook", "create", "--type", "run.ended", "https://unlisted.example.com/")

	id := s.id("session", "create", "--approval-timeout", "1s", "--policy", h.WriteFile("policy.yaml", "{version: 1, tools: {ask: [bash]}}"))
	h.MustRun("session", "task", id, "--model", replayOf(h, "true"), "go")
	h.MustRun("session", "kill", id)
	h.Eventually("an attempt", func() bool { return tried.Load() > 0 })
	s.Kill()
	up.Store(true)
	s.Restart()
	h.Eventually("the deliveries, and the refusal", func() bool {
		return regexp.MustCompile(`(?s)session.ended +0 +0 +-.*run.ended +1 +0 .*a private address`).MatchString(h.MustRun("webhook", "list"))
	})
	mu.Lock()
	defer mu.Unlock()
	all, _ := json.Marshal(received)
	verified := h.StartCmd(h.Program(peerPython(t), "-c", verifyWebhooks, secret, string(all))).Wait()
	wantExit(t, verified, 0)
	wantText(t, strings.Join(slices.Sorted(strings.FieldsSeq(verified.Stdout)), " "), "approval.requested run.ended session.ended")
	if !strings.Contains(string(all), id) || !strings.Contains(string(all), "All done.") || unlisted.Connections() > 0 {
		t.Errorf("the messages are %s, and the unlisted server had %d connections", all, unlisted.Connections())
	}
}

const (
	collectorConfig = `
receivers: {otlp: {protocols: {http: {endpoint: "127.0.0.1:4318"}}}}
exporters: {debug: {verbosity: detailed}}
service: {telemetry: {metrics: {level: none}}, pipelines: {traces: {receivers: [otlp], exporters: [debug]}}}`
	readTrajectory = `
import sys
sys.path.append(sys.argv[1])
from harbor.models.trajectories import Trajectory
t = Trajectory.model_validate_json(open(sys.argv[2]).read())
print(*(s.model_name or s.source for s in t.steps), t.has_multimodal_content(), t.final_metrics.total_cost_usd)
print(t.steps[2].observation.results[0].content)`
)

func TestOtherToolsReadARun(t *testing.T) {
	otelcol, harbor := harness.LongFile(t, "peers/otelcol/otelcol"), harness.LongFile(t, "peers/harbor")
	t.Parallel()
	h := harness.New(t)
	collector := h.StartCmd(h.Program(otelcol, "--config", h.WriteFile("collector.yaml", collectorConfig)))
	collector.WaitFor("Everything is ready")
	hold := make(chan struct{})
	serveModel(t, h, func(r modelserver.Request) modelserver.Reply {
		if r.Turn == 0 && r.Model == "test" {
			return shellTurn("echo private$((1+1))")
		}
		return modelserver.Reply{Text: "Done.", Hold: hold}
	})
	config := func(content string) string {
		return h.WriteFile("config.yaml", `{version: 1, pool_size: 0, tracing: {endpoint: "http://127.0.0.1:4318", content: `+content+`}, prices: {"anthropic:test": {input: 0, output: 50000}}}`)
	}
	s := serveOn(t, h, "--config", config("false"))
	id := s.id("session", "create")
	h.MustRun("session", "task", "-d", id, "--model", "anthropic:test", "--picture", h.WriteFile("a.png", string(modelserver.Picture(1))), "go")
	collector.WaitFor("execute_tool bash")
	s.Restart()
	close(hold)
	collector.WaitFor("invoke_agent glovebox")
	spans := regexp.MustCompile(`Trace ID +: (\w+)\n +Parent ID +: (\w*)\n +ID +: (\w+)\n +Name +: (.*)`).FindAllStringSubmatch(collector.Stderr(), -1)
	var names []string
	for _, span := range spans {
		if root := spans[len(spans)-1]; span[1] != root[1] || span[2] != root[3] && span[3] != root[3] {
			t.Errorf("%q is not under %q", span[0], root[0])
		}
		names = append(names, span[4])
	}
	wantText(t, strings.Join(names, ", "), "chat test, execute_tool bash, chat test, invoke_agent glovebox")
	if seen := collector.Stderr(); strings.Contains(seen, "private") || strings.Contains(seen, "Done.") || !strings.Contains(seen, "glovebox.cost_usd: Double(1)") {
		t.Errorf("the trace has content, or no cost: %s", seen)
	}

	config("true")
	s.Restart()
	h.MustRun("session", "send", id, "--model", "openai:other", "again")
	collector.WaitFor(`"content":"Done."`)
	trajectory := h.WriteFile("trajectory.json", h.MustRun("session", "events", "--atif", id))
	read := h.StartCmd(h.Program(peerPython(t), "-c", readTrajectory, harbor, trajectory)).Wait()
	wantExit(t, read, 0)
	wantText(t, read.Stdout, "system user anthropic:test anthropic:test user openai:other True 1.0\nprivate2")
	if tokens := h.MustRun("usage", "tokens"); !strings.Contains(tokens, "$1.00") {
		t.Errorf("the usage is %s", tokens)
	}
	h.MustRun("session", "kill", id)
}
