package e2e

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
)

// testLinksInBrowser takes two sessions that run link_server.py, and have no link.
func testLinksInBrowser(s *served, ours, theirs client.Session) {
	browser := s.h.Browser()
	want := func(what, got, text string) {
		s.t.Helper()
		if !strings.Contains(got, text) {
			s.t.Errorf("%s: got %q, want %q", what, got, text)
		}
	}
	victim, hostile := s.expose(ours, "8000"), s.expose(theirs, "8000")
	want("without the link", browser.Open(at(victim, "/")), "needs a link")
	want("a closed port", browser.Open(s.expose(ours, "8001").String()), "Nothing is listening on port 8001")
	browser.Open(victim.String())
	browser.Open(at(victim, "/set?Set-Cookie=own%3Dsecret%3BSameSite%3DNone%3BSecure"))
	if page := browser.Eval("location.href + ' ' + document.cookie + ' ' + document.referrer"); strings.Contains(page, "glovebox") || !strings.Contains(page, "own=secret") {
		s.t.Errorf("the page sees %q", page)
	}

	// The other session's page tries each way to the first one's cookies, and to act as the viewer.
	browser.Open(hostile.String())
	browser.Open(at(hostile, "/set?"+url.Values{"Clear-Site-Data": {`"cookies"`}, "Set-Cookie": {
		"tossed=1; Domain=localhost; Path=/", "tossed=2; Domain=" + victim.Hostname(), "__Host-glovebox=planted; Secure; Path=/; Partitioned",
	}}.Encode()))
	browser.Eval(fmt.Sprintf(`["localhost", %q].map(domain => document.cookie = "tossed=3; Path=/; Domain=" + domain)`, victim.Hostname()))
	if cookies := browser.Eval("document.cookie"); strings.Contains(cookies, "secret") {
		s.t.Errorf("the other page reads %q", cookies)
	}
	want("its own fetch", browser.Eval(`fetch("/mine").then(r => r.text())`), "/mine")
	want("a service worker", browser.Eval(`navigator.serviceWorker.register("/worker.js").catch(e => e)`), "403")
	browser.Eval(fmt.Sprintf(`Promise.allSettled([
		fetch(%[1]q, {mode: "no-cors", credentials: "include"}),
		fetch(%[1]q, {mode: "no-cors", credentials: "include", method: "POST", body: "x"}),
		new Promise(done => new WebSocket(%[1]q.replace("http", "ws")).onclose = done)])`, at(victim, "/forged")))
	if journal := s.h.MustRun("session", "events", ours.ID); strings.Contains(journal, "/forged") {
		s.t.Errorf("another session's page got through: %s", journal)
	}
	const api = "http://localhost:7074/glovebox.v1.SessionService/ListSessions"
	call := func(options string) string {
		return browser.Eval(fmt.Sprintf(`fetch(%q, {method: "POST", body: "{}", %s}).then(r => r.text(), e => e)`, api, options))
	}
	want("the API with the viewer's credentials", call(`credentials: "include", headers: {"Content-Type": "application/json"}`), "Failed to fetch")
	want("the API with no key", call(`headers: {"Content-Type": "application/json"}`), "unauthenticated")
	want("the API with a key", call(fmt.Sprintf(`headers: {"Content-Type": "application/json", Authorization: "Bearer %s"}`, s.key())), ours.ID)
	browser.Open("http://localhost:7074/")
	if cookies := browser.Eval("document.cookie"); cookies != "" {
		s.t.Errorf("the API's origin has the cookies %q", cookies)
	}
	if seen := browser.Open(at(victim, "/")); !strings.Contains(seen, `"Cookie: own=secret"`) {
		s.t.Errorf("afterwards the first session gets %s", seen)
	}

	// A link's cookie ends with its key, and with its time.
	key := s.key()
	made, err := client.New(s.h.DialGRPC(servedAPI)).Links.CreateLink(s.as(key), &v1.CreateLinkRequest{SessionId: ours.ID, Port: 8000})
	s.must(err)
	want("a key's link", browser.Open(made.Url), "Host:")
	s.h.MustRun("key", "revoke", key)
	want("after its key is revoked", browser.Open(at(victim, "/")), "needs a link")
	want("the link of a revoked key", browser.Open(made.Url), "needs a link")
	made, err = s.api.Links.CreateLink(s.h.Context(), &v1.CreateLinkRequest{SessionId: ours.ID, Port: 8000, Lifetime: durationpb.New(time.Millisecond)})
	s.must(err)
	s.h.Eventually("the link's expiry", func() bool { return time.Now().After(made.Link.ExpireTime.AsTime()) })
	want("after its expiry", browser.Open(made.Url), "needs a link")
}

func TestLinkToADevServer(t *testing.T) {
	vite := harness.LongFile(t, "vite/node_modules")
	t.Parallel()
	s := newServed(t, "--ingress-listen", servedIngress)
	browser := s.h.Browser()
	s.h.WriteFile("app/index.html", `<!doctype html><body><script type="module" src="/main.js"></script>`)
	s.h.WriteFile("app/main.js", `document.body.append("first")`)
	id := s.id("session", "create", "--image", "dev", "--workspace", "app", "--memory", "768M")
	s.h.MustRun("session", "cp", vite, id+":/workspace/")
	_, err := s.api.Sessions.StartService(s.h.Context(), &v1.StartServiceRequest{SessionId: id, ReadyTimeout: durationpb.New(harness.StepTimeout()), Service: &v1.Service{
		Command: []string{"node_modules/.bin/vite"}, ReadyCommand: []string{"bash", "-c", "sleep 1; : </dev/tcp/localhost/5173"},
	}})
	s.must(err)
	browser.Open(strings.TrimSpace(s.h.MustRun("session", "expose", id, "5173")))
	browser.Await(`document.body.innerText == "first"`)
	// Vite tells only the pages whose WebSocket is open by then.
	s.h.Eventually("the reload", func() bool {
		s.h.MustRun("session", "exec", id, "--", "sed", "-i", "s/first/second/", "/workspace/main.js")
		return browser.Sees(`document.body.innerText == "second"`)
	})
	s.h.MustRun("session", "kill", id)
}
