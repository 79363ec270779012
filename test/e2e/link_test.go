package e2e

import (
	"bufio"
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
)

const servedIngress, servedHTTP = "127.0.0.1:7075", "127.0.0.1:7074"

//go:embed link_server.py
var linkServer string

// webSession has link_server.py on port 8000.
func (s *served) webSession() client.Session {
	s.t.Helper()
	session := s.create(nil)
	_, err := s.api.Sessions.StartService(s.h.Context(), &v1.StartServiceRequest{SessionId: session.ID, Service: &v1.Service{
		Command: []string{"python3", "-c", linkServer}, ReadyCommand: []string{"bash", "-c", ": </dev/tcp/127.0.0.1/8000"},
	}})
	s.must(err)
	return session
}

func (s *served) expose(session client.Session, args ...string) *url.URL {
	s.t.Helper()
	link, err := url.Parse(strings.TrimSpace(s.h.MustRun(append([]string{"session", "expose", session.ID}, args...)...)))
	s.must(err)
	return link
}

// at is a link with another path.
func at(link *url.URL, path string) string {
	return link.Scheme + "://" + link.Host + path
}

// visit sends a request to the ingress listener, whatever its host. headers has names and values in turn.
func (s *served) visit(method, address string, body io.Reader, headers ...string) *http.Response {
	s.t.Helper()
	req, err := http.NewRequestWithContext(s.h.Context(), method, address, body)
	s.must(err)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Add(headers[i], headers[i+1])
	}
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return s.h.Net.DialHost(ctx, network, servedIngress)
	}}
	resp, err := transport.RoundTrip(req)
	s.must(err)
	s.t.Cleanup(func() { resp.Body.Close() })
	return resp
}

func (s *served) wantPage(status int, text, address string, headers ...string) string {
	s.t.Helper()
	resp := s.visit(http.MethodGet, address, nil, headers...) //nolint:bodyclose // visit does
	body, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != status || !strings.Contains(string(body), text) {
		s.t.Errorf("%s with %q: %s %.300q %v, want %d %q", address, headers, resp.Status, body, err, status, text)
	}
	return string(body)
}

//nolint:bodyclose // visit does
func TestLinks(t *testing.T) {
	t.Parallel()
	s := newServed(t, "--ingress-listen", servedIngress, "--http-listen", servedHTTP)
	session := s.webSession()
	link := s.expose(session, "8000")
	token := link.Query().Get("glovebox_token")
	if link.Host != "8000-"+session.ID+".localhost:7075" || token == "" {
		t.Fatalf("the link is %s", link)
	}
	const refused = "needs a link"
	with := []string{"Glovebox-Link-Token", token}
	asKey := client.New(s.h.DialGRPC(servedAPI))
	links := func(ctx context.Context, req *v1.CreateLinkRequest) (*v1.CreateLinkResponse, error) {
		req.SessionId, req.Port = session.ID, 8000
		return asKey.Links.CreateLink(ctx, req)
	}

	// A token opens one port of one session, and never reaches it.
	s.wantPage(403, refused, at(link, "/"))
	s.wantPage(403, refused, at(link, "/?glovebox_token=wrong"))
	s.wantPage(403, refused, strings.Replace(link.String(), "8000-", "8001-", 1))
	s.wantPage(403, refused, strings.Replace(link.String(), session.ID, "nosuchsession", 1))
	s.wantPage(404, "PORT-ID.localhost", "http://example.com/")
	seen := s.wantPage(200, `"/a%2Fb?x=%20;&y"`, at(link, "/a%2Fb?x=%20;&glovebox_token="+token+"&y"),
		"Cookie", "own=1; __Host-glovebox="+token, "Referer", link.String(), "Glovebox-Link-Token", token, "Authorization", "Bearer the app's")
	if strings.Contains(seen, token) || !strings.Contains(seen, `"Cookie: own=1"`) || !strings.Contains(seen, "the app's") || !strings.Contains(seen, `"Host: `+link.Host) {
		t.Errorf("the guest saw %s", seen)
	}
	s.wantPage(200, `"Host: localhost:8000"`, s.expose(session, "8000", "--host-header", "localhost:${PORT}").String())
	s.wantPage(502, "Nothing is listening on port 8001", s.expose(session, "8001").String())
	s.wantPage(403, "No service workers", at(link, "/worker.js"), append(with, "Service-Worker", "script")...)

	// Large bodies, events and upgrades stream.
	large := strings.Repeat("0123456789abcdef", 1<<18)
	sum, err := io.ReadAll(s.visit(http.MethodPost, link.String(), strings.NewReader(large)).Body)
	if s.must(err); string(sum) != fmt.Sprintf("%x", sha256.Sum256([]byte(large))) {
		t.Errorf("an upload arrived as %s", sum)
	}
	if n, err := io.Copy(io.Discard, s.visit(http.MethodGet, at(link, "/zeros?4"), nil, with...).Body); n != 4<<20 {
		t.Errorf("a download had %d bytes: %v", n, err)
	}
	socket := s.visit(http.MethodGet, at(link, "/upgrade"), nil, append(with, "Connection", "Upgrade", "Upgrade", "websocket")...).Body.(io.ReadWriteCloser)
	fmt.Fprintln(socket, "hello")
	if line, err := bufio.NewReader(socket).ReadString('\n'); line != "HELLO\n" {
		t.Errorf("the upgraded connection gave %q, %v", line, err)
	}
	events := bufio.NewReader(s.visit(http.MethodGet, at(link, "/events"), nil, with...).Body)
	if line, err := events.ReadString('\n'); line != "data: first\n" {
		t.Errorf("the events began with %q, %v", line, err)
	}

	// What is open ends with its link.
	wantText(t, s.h.MustRun("session", "expose", session.ID, "--rm", "8000"), "")
	_, socketErr := io.ReadAll(socket)
	if _, err := io.ReadAll(events); err == nil {
		t.Errorf("the events ended as if whole, and the socket with %v", socketErr)
	}
	s.wantPage(403, refused, link.String())
	if list := s.h.MustRun("session", "expose", session.ID, "--list"); strings.Count(list, "private") != 1 || !strings.Contains(list, "http://8001-") || strings.Contains(list, "token") {
		t.Errorf("the links: %s", list)
	}

	// A link outlasts a restart, wakes its session, and is journaled without its query.
	link = s.expose(session, "8000")
	s.h.MustRun("session", "pause", session.ID)
	s.Restart()
	s.WaitFor("ready")
	s.wantPage(200, "/woken", at(link, "/woken?secret&"+link.RawQuery))
	s.wantState(session, v1.SessionState_SESSION_STATE_RUNNING, "resumed")
	if journal := s.h.MustRun("session", "events", session.ID); !strings.Contains(journal, ": GET /woken\n") || !strings.Contains(journal, "to port 8000 removed") || strings.Contains(journal, token) {
		t.Errorf("the journal: %s", journal)
	}

	// Who may make which, and for how long.
	bound := s.key("--session", session.ID, "--lifetime", "10m")
	_, err = links(s.as(bound), &v1.CreateLinkRequest{Public: true})
	s.wantCode("a public link from a session's key", err, codes.PermissionDenied)
	made, err := links(s.as(bound), &v1.CreateLinkRequest{Lifetime: durationpb.New(time.Hour)})
	if s.must(err); time.Until(made.Link.ExpireTime.AsTime()) > 10*time.Minute {
		t.Errorf("the link outlasts its key: %v", made.Link)
	}
	_, err = links(s.as(bound), &v1.CreateLinkRequest{HostHeader: "a\r\nX: y"})
	s.wantCode("a Host header of two lines", err, codes.InvalidArgument)
	public := s.expose(session, "8000", "--public")
	s.wantPage(200, "Host", public.String())
	s.wantPage(401, "no", at(public, "/unauthorized"))
	fork := s.api.Session(s.id("session", "fork", session.ID))
	s.wantPage(403, refused, strings.Replace(public.String(), session.ID, fork.ID, 1))
	s.h.MustRun("tenant", "update", "default", "--ceiling", s.h.WriteFile("ceiling.yaml", "version: 1\nlinks:\n  deny: [public]\n"))
	s.wantPage(403, "not allowed", public.String())
	s.wantPage(200, "Host", link.String())
	if r := s.h.Run("session", "expose", session.ID, "8000", "--public"); r.Code == 0 || !strings.Contains(r.Stderr, "ceiling denies public links") {
		t.Errorf("a public link under the ceiling: %s", r)
	}
	s.h.MustRun("session", "expose", session.ID, "--rm", "8000")
	if strings.Contains(s.Stderr(), "a key was refused") {
		t.Error("a visitor counted as a bad key")
	}

	t.Run("in Chromium", func(t *testing.T) {
		in := *s
		in.t, in.h = t, s.h.For(t)
		testLinksInBrowser(&in, session, fork)
	})
	link = s.expose(session, "8000")
	s.kill(session, fork)
	s.wantPage(403, refused, link.String())
}
