// Package fleet_test runs replicas and hosts, each in a network namespace of its own, with a real PostgreSQL and S3 server.
package fleet_test

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/metadata"

	"glovebox/daemon/fault"
	"glovebox/internal/client"
	"glovebox/internal/must"
	"glovebox/internal/sealed"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
	"glovebox/test/modelserver"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	apiPort, mcpPort, linkPort = "127.0.0.1:7070", "127.0.0.1:7071", "127.0.0.1:7075"
	policy                     = "version: 1\nnetwork:\n  allow: [origin.test]\n  private_ranges: [" + sealed.Range + "]\n"
)

type settings = harness.Settings

// rig is a fleet, whose hosts' model is a script.
type rig struct {
	*harness.Fleet
	t        testing.TB
	replicas []replica
	hosts    map[string]*harness.Member
	model    *modelserver.Server
	script   atomic.Pointer[modelserver.Script]
}

// replica has the operator's client.
type replica struct {
	*harness.Member
	*client.Client
}

// newRig starts no host. more goes under "fleet" in each config.
func newRig(t testing.TB, replicas int, more settings) *rig {
	return newRigOn(t, harness.New(t).NewFleet(), replicas, more)
}

func newRigOn(t testing.TB, f *harness.Fleet, replicas int, more settings) *rig {
	r := &rig{Fleet: f, t: t, hosts: map[string]*harness.Member{}}
	maps.Copy(r.Settings, more)
	r.model = &modelserver.Server{Key: "model-key", Script: func(req modelserver.Request) modelserver.Reply { return (*r.script.Load())(req) }}
	r.ServeWorld(r.model, "model.test")
	r.Env = append(r.Env, "ANTHROPIC_BASE_URL=http://model.test")
	for i := range replicas {
		m := r.AddReplica(fmt.Sprint("api-", i), settings{"api": settings{"listen": apiPort}, "mcp": settings{"listen": mcpPort}, "ingress": settings{"listen": linkPort}})
		r.replicas = append(r.replicas, replica{m, client.New(m.Daemon.Dial())})
	}
	return r
}

// shortLease is as short as a loaded machine can keep.
func shortLease(more settings) settings {
	if more["lease"], more["takeover"] = "6s", "12s"; harness.Lab() {
		more["lease"], more["takeover"] = "30s", "60s"
	}
	return more
}

func (r *rig) addHosts(names ...string) {
	for _, name := range names {
		r.hosts[name] = r.AddHost(name, nil)
	}
}

// api is the last replica's, so that a test can end the first.
func (r *rig) api() replica { return r.replicas[len(r.replicas)-1] }

func (r *rig) create(spec *v1.SessionSpec) client.Session {
	r.t.Helper()
	return r.api().Session(must.Get(r.api().Sessions.CreateSession(r.Context(), &v1.CreateSessionRequest{Spec: spec}))(r.t).Session.Id)
}

func (r *rig) info(s client.Session) *v1.Session {
	r.t.Helper()
	return must.Get(r.api().Sessions.GetSession(r.Context(), &v1.GetSessionRequest{SessionId: s.ID}))(r.t).Session
}

func shell(script string) *v1.ProcessSpec { return &v1.ProcessSpec{Argv: []string{"sh", "-c", script}} }

func (r *rig) try(s client.Session, script string) (string, error) {
	var out strings.Builder
	cmd := s.Command(shell(script))
	cmd.Stdout, cmd.Stderr = &out, &out
	exit, err := cmd.Run(r.Context())
	if err == nil && exit.Code != 0 {
		err = fmt.Errorf("%s: status %d: %s", script, exit.Code, &out)
	}
	return strings.TrimSpace(out.String()), err
}

func (r *rig) sh(s client.Session, script string) string {
	r.t.Helper()
	return must.Get(r.try(s, script))(r.t)
}

// start leaves a process running.
func (r *rig) start(s client.Session, id, script string) {
	r.t.Helper()
	must.Get(r.api().Processes.StartProcess(r.Context(), &v1.StartProcessRequest{SessionId: s.ID, ProcessId: id, Spec: shell(script)}))(r.t)
}

// startTask has the model's key in a secret, which only a replica can open.
func (r *rig) startTask(s client.Session, replies ...modelserver.Reply) {
	r.t.Helper()
	r.script.Store(new(modelserver.ByTurn(replies...)))
	must.Get(r.api().Secrets.SetSecret(r.Context(), &v1.SetSecretRequest{Name: "model", Value: "model-key"}))(r.t)
	must.Get(r.api().Agent.StartTask(r.Context(), &v1.StartTaskRequest{SessionId: s.ID, Prompt: "go", Task: &v1.Task{Model: "anthropic:claude-sonnet-4-5", KeySecret: "model"}}))(r.t)
}

// follower is one stream of a journal, which the client never opens again.
type follower struct {
	t      testing.TB
	stream v1.EventService_FollowEventsClient
	seen   []*v1.Event
}

func (r *rig) follow(via replica, s client.Session) *follower {
	r.t.Helper()
	return &follower{t: r.t, stream: must.Get(via.Events.FollowEvents(r.t.Context(), &v1.FollowEventsRequest{SessionId: s.ID}))(r.t)}
}

// until fails at a gap or a repeat, and at the end of a run that is not wanted.
func (f *follower) until(wanted func(*v1.Event) bool) *v1.Event {
	f.t.Helper()
	for {
		event := must.Get(f.stream.Recv())(f.t).Event
		if f.seen = append(f.seen, event); event.Offset != uint64(len(f.seen)-1) {
			f.t.Fatalf("event %d came as number %d", event.Offset, len(f.seen)-1)
		} else if wanted(event) {
			return event
		} else if end := event.GetAgent().GetRunEnded(); end != nil {
			f.t.Fatalf("the run ended early: %v", end)
		}
	}
}

func (f *follower) untilFinished() {
	f.t.Helper()
	if end := f.until(func(e *v1.Event) bool { return e.GetAgent().GetRunEnded() != nil }).GetAgent().GetRunEnded(); end.Reason != v1.RunEndReason_RUN_END_REASON_FINISHED {
		f.t.Fatalf("the run ended with %v", end)
	}
}

func (f *follower) results() (outputs []string) {
	for _, event := range f.seen {
		if result := event.GetAgent().GetToolResult(); result != nil {
			outputs = append(outputs, strings.TrimSpace(result.Output))
		}
	}
	return outputs
}

func (r *rig) as(key string) context.Context {
	return metadata.AppendToOutgoingContext(r.Context(), "authorization", "Bearer "+key)
}

// visit asks a replica for a link's page.
func (r *rig) visit(via replica, link *v1.CreateLinkResponse) string {
	r.t.Helper()
	request := must.Get(http.NewRequestWithContext(r.Context(), http.MethodGet, "http://"+linkPort, nil))(r.t)
	request.Host = must.Get(url.Parse(link.Url))(r.t).Host
	response := must.Get(via.Net.Client().Do(request))(r.t)
	defer response.Body.Close()
	return string(must.Get(io.ReadAll(response.Body))(r.t))
}

func want[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func wantFault(t testing.TB, err error, reason *fault.Reason, text string) {
	t.Helper()
	if fault.Of(err) != reason || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v (%v), want %v with %q", fault.Of(err), err, reason, text)
	}
}
