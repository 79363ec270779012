// Package faults_test runs the real daemon through a host's faults: a disk that
// fills, SIGKILL at any instant, a drain and a new kernel.
package faults_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
)

const (
	mib = 1 << 20

	running = v1.SessionState_SESSION_STATE_RUNNING
	paused  = v1.SessionState_SESSION_STATE_PAUSED
	stopped = v1.SessionState_SESSION_STATE_STOPPED

	apiAddress, mcpAddress = "127.0.0.1:7070", "127.0.0.1:7071"
	// The engine suite's shape, so that the two share a template.
	baseConfig = "version: 1\napi: {listen: " + apiAddress + "}\nmcp: {listen: " + mcpAddress + "}\n" +
		"defaults: {memory: 160MiB, disk: 64MiB, lifetime: 24h}\nboot_timeout: 5m\nlimits: {min_free_disk: 64MiB}\n"
)

var long = os.Getenv("GLOVEBOX_TEST_LONG") == "1"

func TestMain(m *testing.M) {
	harness.InPrivateMounts()
	harness.Main(m)
}

// server is a daemon, with the operator's client of it.
type server struct {
	*harness.Daemon
	h     *harness.Host
	t     *testing.T
	api   *client.Client
	admin v1.ServerServiceClient
}

func serve(t *testing.T, h *harness.Host, config string) *server {
	d := h.Serve("--config", h.WriteFile("config.yaml", baseConfig+config))
	conn := d.Dial()
	return &server{Daemon: d, h: h, t: t, api: client.New(conn), admin: v1.NewServerServiceClient(conn)}
}

func (s *server) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *server) wantError(err error, code codes.Code, text string) {
	s.t.Helper()
	if status.Code(err) != code || !strings.Contains(status.Convert(err).Message(), text) {
		s.t.Errorf("got %v, want %v with %q", err, code, text)
	}
}

func (s *server) create(spec *v1.SessionSpec) client.Session {
	s.t.Helper()
	reply, err := s.api.Sessions.CreateSession(s.h.Context(), &v1.CreateSessionRequest{Spec: spec})
	s.must(err)
	return s.api.Session(reply.Session.Id)
}

func (s *server) info(session client.Session) *v1.Session {
	s.t.Helper()
	reply, err := s.api.Sessions.GetSession(s.h.Context(), &v1.GetSessionRequest{SessionId: session.ID})
	s.must(err)
	return reply.Session
}

// run returns a script's two outputs as one, and fails unless its status is 0.
func run(ctx context.Context, session client.Session, script string) (string, error) {
	var out strings.Builder
	cmd := session.Command(&v1.ProcessSpec{Argv: []string{"sh", "-c", script}})
	cmd.Stdout, cmd.Stderr = &out, &out
	exit, err := cmd.Run(ctx)
	if err == nil && exit.Code != 0 {
		err = fmt.Errorf("%s: status %d: %s", script, exit.Code, out.String())
	}
	return strings.TrimSpace(out.String()), err
}

func (s *server) sh(session client.Session, script string) string {
	s.t.Helper()
	out, err := run(s.h.Context(), session, script)
	s.must(err)
	return out
}

func (s *server) detach(session client.Session, script string) {
	s.t.Helper()
	_, err := s.api.Processes.StartProcess(s.h.Context(), &v1.StartProcessRequest{SessionId: session.ID, Spec: &v1.ProcessSpec{Argv: []string{"sh", "-c", script}}})
	s.must(err)
}

// plant leaves one mark in the guest's memory and one on its disk.
func (s *server) plant(session client.Session) {
	s.t.Helper()
	s.sh(session, "echo memory > /dev/shm/mark; echo disk > mark; sync -f mark")
}

// wantMarks takes "disk" for a session that was booted again, and otherwise "memory disk".
func (s *server) wantMarks(session client.Session, want string) {
	s.t.Helper()
	if got := s.sh(session, "echo $(cat /dev/shm/mark mark 2>/dev/null); touch writable"); got != want {
		s.t.Errorf("the session holds %q, want %q", got, want)
	}
}

func (s *server) wantInJournal(session client.Session, text string) {
	s.t.Helper()
	if events := s.h.MustRun("session", "events", session.ID); !strings.Contains(events, text) {
		s.t.Errorf("the journal lacks %q:\n%s", text, events)
	}
}

// finish kills every session, and checks that nothing is left.
func (s *server) finish() {
	s.t.Helper()
	if ids := strings.Fields(s.h.MustRun("session", "list", "--quiet")); len(ids) > 0 {
		s.h.MustRun(append([]string{"session", "kill"}, ids...)...)
	}
	s.Stop()
	s.h.AssertClean()
}
