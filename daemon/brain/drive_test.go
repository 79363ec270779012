package brain

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"glovebox/daemon/store"
	"glovebox/internal/must"
	"glovebox/internal/text"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/modelserver"
)

type (
	reply = modelserver.Reply
	calls = []modelserver.Call
)

const (
	finished = v1.RunEndReason_RUN_END_REASON_FINISHED
	failed   = v1.RunEndReason_RUN_END_REASON_FAILED
)

var done = reply{Text: "Done."}

func bash(commands ...string) (r reply) {
	for _, command := range commands {
		r.Calls = append(r.Calls, modelserver.Bash(command))
	}
	return r
}

// eachProvider runs a test with each wire format.
func eachProvider(t *testing.T, test func(t *testing.T, task *v1.Task)) {
	t.Parallel()
	for _, kind := range []string{"anthropic", "openai", "openai-responses"} {
		t.Run(kind, func(t *testing.T) { test(t, &v1.Task{Model: kind + ":test"}) })
	}
}

func (r *rig) tryStart(request *v1.StartTaskRequest) (offset uint64, err error) {
	first, err := r.brain.startTask(r.t.Context(), r, false, request)
	return first.GetOffset(), err
}

func (r *rig) start(task *v1.Task) uint64 {
	r.t.Helper()
	offset, err := r.tryStart(&v1.StartTaskRequest{Task: task, Prompt: "the task"})
	r.must(err)
	return offset
}

func (r *rig) send(text string) (offset uint64) {
	r.t.Helper()
	return must.Get(r.brain.sendMessage(r.t.Context(), r, false, &v1.SendMessageRequest{Text: text}))(r.t).Offset
}

func (r *rig) events() []*v1.Event {
	events, err := r.brain.Store.Events(r.t.Context(), store.EventQuery{Session: r.id, Limit: math.MaxInt, Bytes: math.MaxInt})
	r.must(err)
	return events
}

func (r *rig) until(what string, ready func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(time.Minute); !ready(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("still waiting for %s after: %v", what, r.events())
		}
	}
}

// ends waits for the end of the run that began at offset.
func (r *rig) ends(offset uint64, reason v1.RunEndReason, detail string) (end *v1.RunEnded) {
	r.t.Helper()
	r.until("the end of the run", func() bool {
		for _, e := range r.events()[offset:] {
			if end = e.GetAgent().GetRunEnded(); end != nil {
				break
			}
		}
		return end != nil
	})
	if end.GetReason() != reason || !strings.Contains(end.GetDetail(), detail) {
		r.t.Fatalf("the run ended with %v, want %v %q", end, reason, detail)
	}
	return end
}

func (r *rig) notices() (all string) {
	for _, e := range r.events() {
		all += e.GetAgent().GetNotice()
	}
	return all
}

func (r *rig) lastRequest() modelserver.Request {
	requests := r.model.Requests()
	return requests[len(requests)-1]
}

// told checks the results in the model's last request.
func (r *rig) told(want ...string) {
	r.t.Helper()
	got := r.lastRequest().Results
	if len(got) != len(want) {
		r.t.Fatalf("got results %+v, want %q", got, want)
	}
	for i := range got {
		r.contains(got[i].Output, want[i])
	}
}

func (r *rig) contains(got, want string) {
	r.t.Helper()
	if !strings.Contains(got, want) {
		r.t.Errorf("got %q, want %q in it", text.Excerpt(got, 1000), want)
	}
}

func (r *rig) read(name string) string {
	data, _ := os.ReadFile(filepath.Join(r.dir, name))
	return string(data)
}

func (r *rig) holds(name, want string) {
	r.t.Helper()
	if got := r.read(name); got != want {
		r.t.Errorf("%s holds %q, want %q", name, got, want)
	}
}

func (r *rig) put(name, content string) {
	r.must(os.WriteFile(filepath.Join(r.dir, name), []byte(content), 0o600))
}
