package e2e

import (
	"context"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
)

// served is a daemon with no warm pool, an API port and a metrics port, and the
// operator's client of it.
type served struct {
	*harness.Daemon
	h   *harness.Host
	t   testing.TB
	api *client.Client
}

func newServed(t *testing.T, flags ...string) *served {
	t.Helper()
	return serveOn(t, harness.New(t), flags...)
}

func serveOn(t testing.TB, h *harness.Host, flags ...string) *served {
	t.Helper()
	config := h.WriteFile("served.yaml", servedConfig)
	d := h.Serve(append([]string{"--config", config}, flags...)...)
	d.WaitFor("ready")
	return &served{Daemon: d, h: h, t: t, api: client.New(d.Dial())}
}

// Each test's host has its own loopback, so fixed ports do not clash.
const (
	servedAPI, servedMetrics = "127.0.0.1:7070", "127.0.0.1:7071"
	servedConfig             = "version: 1\npool_size: 0\napi: {listen: " + servedAPI + "}\nmetrics: {listen: " + servedMetrics + "}\n"
)

func (s *served) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *served) wantCode(what string, err error, want codes.Code) {
	s.t.Helper()
	if status.Code(err) != want {
		s.t.Errorf("%s: got %v, want %v", what, err, want)
	}
}

func (s *served) create(spec *v1.SessionSpec) client.Session {
	s.t.Helper()
	reply, err := s.api.Sessions.CreateSession(s.h.Context(), &v1.CreateSessionRequest{Spec: spec})
	s.must(err)
	return s.api.Session(reply.Session.Id)
}

func (s *served) kill(sessions ...client.Session) {
	s.t.Helper()
	for _, session := range sessions {
		_, err := s.api.Sessions.KillSession(s.h.Context(), &v1.KillSessionRequest{SessionId: session.ID})
		s.must(err)
	}
}

func (s *served) wantState(session client.Session, state v1.SessionState, reason string) {
	s.t.Helper()
	reply, err := s.api.Sessions.GetSession(s.h.Context(), &v1.GetSessionRequest{SessionId: session.ID})
	s.must(err)
	if got := reply.Session; got.State != state || !strings.Contains(got.Reason, reason) {
		s.t.Errorf("the session is %v because %q, want %v because %q", got.State, got.Reason, state, reason)
	}
}

func (s *served) key(flags ...string) string {
	s.t.Helper()
	return strings.TrimSpace(s.h.MustRun(append([]string{"key", "create"}, flags...)...))
}

// as is the context of a call with a key.
func (s *served) as(key string) context.Context {
	return metadata.AppendToOutgoingContext(s.h.Context(), "authorization", "Bearer "+key)
}

func shellSpec(script string) *v1.ProcessSpec {
	return &v1.ProcessSpec{Argv: []string{"sh", "-c", script}}
}

// run returns a process's two outputs as one.
func (s *served) run(session client.Session, spec *v1.ProcessSpec) (string, *v1.ProcessExit, error) {
	var out strings.Builder
	cmd := session.Command(spec)
	cmd.Stdout, cmd.Stderr = &out, &out
	exit, err := cmd.Run(s.h.Context())
	return out.String(), exit, err
}

func (s *served) sh(session client.Session, script string) string {
	s.t.Helper()
	out, exit, err := s.run(session, shellSpec(script))
	if err != nil || exit.Code != 0 {
		s.t.Fatalf("%s: %v, %v\n%s", script, exit, err, out)
	}
	return out
}

// metric returns the value of one series.
func (s *served) metric(series string) float64 {
	s.t.Helper()
	req, err := http.NewRequestWithContext(s.h.Context(), http.MethodGet, "http://"+servedMetrics+"/metrics", nil)
	s.must(err)
	req.Close = true
	resp, err := s.h.Net.Client().Do(req)
	s.must(err)
	defer resp.Body.Close()
	page, err := io.ReadAll(resp.Body)
	s.must(err)
	found := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(series) + ` (\S+)$`).FindSubmatch(page)
	if found == nil {
		s.t.Fatalf("no %s in:\n%s", series, page)
	}
	value, err := strconv.ParseFloat(string(found[1]), 64)
	s.must(err)
	return value
}
