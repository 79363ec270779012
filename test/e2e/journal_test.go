package e2e

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"glovebox/internal/client"
	"glovebox/internal/sealed"
	v1 "glovebox/proto/glovebox/v1"
)

// journaled returns the events of one kind, which get picks out.
func journaled[T any](s *served, session client.Session, get func(*v1.Event) *T) (found []*T) {
	s.t.Helper()
	s.must(session.History(s.h.Context(), 0, func(e *v1.Event) error {
		if kind := get(e); kind != nil {
			found = append(found, kind)
		}
		return nil
	}))
	return found
}

func (s *served) detach(session client.Session, id, script string) {
	s.t.Helper()
	spec := shellSpec(script)
	spec.Detached = true
	_, err := s.api.Processes.StartProcess(s.h.Context(), &v1.StartProcessRequest{SessionId: session.ID, ProcessId: id, Spec: spec})
	s.must(err)
}

// awaitExit waits for the journal alone to show a process's exit, once.
func (s *served) awaitExit(session client.Session, id string, code int32) {
	s.t.Helper()
	var exits []*v1.ProcessExited
	s.h.Eventually("the exit of "+id+" in the journal", func() bool {
		exits = slices.DeleteFunc(journaled(s, session, (*v1.Event).GetProcessExited), func(e *v1.ProcessExited) bool { return e.ProcessId != id })
		return len(exits) > 0
	})
	if len(exits) != 1 || exits[0].Exit.Code != code {
		s.t.Errorf("the journal has %v, want one exit with status %d", exits, code)
	}
}

func TestJournalMissesNothing(t *testing.T) {
	t.Parallel()
	host := newServed(t)
	session := host.create(&v1.SessionSpec{Policy: `version: 1
network:
  allow:
    - web.example.com
    - {host: raw.example.com, ports: [8000], protocol: tcp}
    - {host: pinned.example.com, tls: passthrough}
  private_ranges: [` + sealed.Range + "]\n"})
	run := func(name string, test func(*served, client.Session)) {
		t.Run(name, func(t *testing.T) { test(&served{host.Daemon, host.h.For(t), t, host.api}, session) })
	}
	run("changes to files", checkFileChanges)
	run("downloads that the gateway's death cuts", checkCutDownloads)
	run("exits of detached processes", checkDetachedExits)
	run("more exits at once than the guest lists", checkManyExits)
	host.kill(session)
	host.h.AssertClean(host.Process)
}

func checkFileChanges(s *served, session client.Session) {
	ctx := s.h.Context()
	s.h.MustRun("session", "cp", s.h.WriteFile("notes", "private text"), session.ID+":/workspace/notes")
	s.h.WriteFile("tree/leaf", "")
	s.h.MustRun("session", "cp", "tree", session.ID+":/workspace/tree")
	_, err := s.api.Files.MakeDirectory(ctx, &v1.MakeDirectoryRequest{SessionId: session.ID, Path: "made"})
	s.must(err)
	_, err = s.api.Files.RenameFile(ctx, &v1.RenameFileRequest{SessionId: session.ID, Path: "notes", NewPath: "made/\x1b[2J"})
	s.must(err)
	_, err = s.api.Files.RemoveFile(ctx, &v1.RemoveFileRequest{SessionId: session.ID, Path: "notes"})
	s.wantCode("removing what was renamed", err, codes.NotFound)

	log := s.h.MustRun("session", "events", session.ID)
	for _, want := range []string{
		`started: write "/workspace/notes"`, "finished, 12 bytes", `started: import "/workspace`,
		`started: make directory "made"`, `started: rename "notes" to "made/\x1b[2J"`, `started: remove "notes"`, "failed (NotFound)",
	} {
		if !strings.Contains(log, want) {
			s.t.Errorf("no %q in:\n%s", want, log)
		}
	}
	if strings.Contains(s.h.MustRun("session", "events", "--json", session.ID), "private text") {
		s.t.Error("the journal holds a file's content")
	}
}

func checkCutDownloads(s *served, session client.Session) {
	part, over := make([]byte, 5000), s.t.Context().Done()
	s.h.ServeWorld(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(part)
		w.(http.Flusher).Flush()
		<-over
	}), "web.example.com", "pinned.example.com")
	_, err := s.h.Net.ServeTCP(8000, func(c net.Conn) {
		fmt.Fprintf(c, "HTTP/1.0 200 OK\r\n\r\n%s", part)
		<-over
	}, "raw.example.com")
	s.must(err)

	// Over HTTP/1.0 nothing but the connection's end says where a body ends.
	s.detach(session, "downloads", `get() { curl -sSk0N -o $1 $2://$1.example.com$3/big 2>$1.error; echo $1 $? >$1.status; }
		get web http & get raw http :8000 & get pinned https & wait`)
	s.sh(session, `until [ "$(cat web raw pinned 2>/dev/null | wc -c)" = 15000 ]; do sleep 0.1; done; sleep 0.5`)
	s.h.KillGateways()
	const reset = "pinned 56\nraw 56\nweb 56\n"
	if got := s.sh(session, `until [ "$(cat *.status 2>/dev/null | wc -l)" = 3 ]; do sleep 0.1; done; cat *.status *.error`); !strings.HasPrefix(got, reset) || strings.Count(got, "reset by peer") != 3 {
		s.t.Errorf("curl ended with:\n%s", got)
	}
	var opened []string
	for _, e := range journaled(s, session, (*v1.Event).GetNetworkOpened) {
		opened = append(opened, fmt.Sprint(e.Host, ":", e.Port, e.Path))
	}
	slices.Sort(opened)
	if want := []string{"pinned.example.com:443", "raw.example.com:8000", "web.example.com:80/big"}; !slices.Equal(opened, want) {
		s.t.Errorf("the journal has the openings %q, want %q", opened, want)
	}
}

func checkDetachedExits(s *served, session client.Session) {
	s.detach(session, "at-once", "echo kept; exit 3")
	s.detach(session, "after-a-restart", "until [ -e restarted ]; do sleep 0.2; done; exit 4")
	s.detach(session, "after-a-pause", "until [ -e resumed ]; do sleep 0.2; done; exit 5")
	s.awaitExit(session, "at-once", 3)
	s.Restart()
	s.sh(session, "touch restarted")
	s.awaitExit(session, "after-a-restart", 4)
	s.h.MustRun("session", "pause", session.ID)
	s.sh(session, "touch resumed")
	s.awaitExit(session, "after-a-pause", 5)

	stream, err := s.api.Processes.AttachProcess(s.h.Context(), &v1.AttachProcessRequest{SessionId: session.ID, ProcessId: "at-once"})
	s.must(err)
	var output []byte
	for m := new(v1.AttachProcessResponse); m.GetExit() == nil; output = append(output, m.GetOutput().GetData()...) {
		m, err = stream.Recv()
		s.must(err)
	}
	if string(output) != "kept\n" {
		s.t.Errorf("a later attach got %q", output)
	}
	s.awaitExit(session, "at-once", 3)
}

func checkManyExits(s *served, session client.Session) {
	if os.Getenv("GLOVEBOX_TEST_LONG") != "1" {
		s.t.Skip("set GLOVEBOX_TEST_LONG=1 to start 300 processes")
	}
	const count = 300
	s.sh(session, "mkfifo gate")
	for i := range count {
		s.detach(session, fmt.Sprint("many-", i), "read line < gate; exit 9")
	}
	// They end while there is no daemon to poll.
	s.detach(session, "opener", "sleep 3; : > gate")
	s.Kill()
	time.Sleep(15 * time.Second)
	s.Restart()
	for i := range count {
		s.awaitExit(session, fmt.Sprint("many-", i), 9)
	}
}
