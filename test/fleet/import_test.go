package fleet_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"glovebox/images"
	"glovebox/internal/client"
	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
)

func TestOneHostIsImportedWithItsSessions(t *testing.T) {
	harness.Long(t, "it starts a host and a fleet")
	r := newRig(t, 1, shortLease(settings{}))
	r.ServeWorld(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		fmt.Fprint(w, req.Header.Get("Authorization") == "Bearer sealed")
	}), "origin.test")
	old := r.AddMachine()
	old.OwnAssets(images.Base)
	daemon := old.Serve("--config", old.WriteFile("alone.yaml", "version: 1\npool_size: 0\n"))
	alone := &rig{Fleet: r.Fleet, t: t, replicas: []replica{{Client: client.New(daemon.Dial())}}}
	must.Get(alone.api().Secrets.SetSecret(r.Context(), &v1.SetSecretRequest{Name: "token", Value: "sealed"}))(t)
	key := strings.TrimSpace(old.MustRun("key", "create"))
	old.MustRun("tenant", "create", "acme", "--max-sessions", "7")
	old.MustRun("webhook", "create", "--tenant", "acme", "https://hooks.example.com/")
	running := alone.create(&v1.SessionSpec{Policy: strings.Replace(policy, "[origin.test]", "[{host: origin.test, credential: {secret: token, prefix: Bearer}}]", 1)})
	resting, over := alone.create(nil), alone.create(nil)
	alone.start(running, "sleeper", "sleep 100000")
	alone.sh(resting, "echo saved >/workspace/f")
	old.MustRun("session", "snapshot", resting.ID, "--name", "named")
	old.MustRun("session", "pause", resting.ID)
	old.MustRun("session", "kill", over.ID)
	events := old.MustRun("session", "events", over.ID)

	old.Env = append(old.Env, r.Env...)
	importing := []string{"fleet", "import", "--config", r.Config(old, "import", nil, nil)}
	fails := func(text string, args ...string) {
		t.Helper()
		if got := old.Run(args...); got.Code == 0 || !strings.Contains(got.Stderr, text) {
			t.Fatalf("%v: want %q, got %s", args, text, got)
		}
	}
	fails("already serves", importing...)
	daemon.Stop()
	fails("glovebox fleet import", "serve", "--role", "host", importing[2], importing[3])
	must.Get(r.api().Secrets.SetSecret(r.Context(), &v1.SetSecretRequest{Name: "token", Value: "the fleet's"}))(t)
	fails("(default, token)", importing...)
	r.api().MustRun("secret", "rm", "token")
	want(t, "the import", old.MustRun(importing...), "imported sessions: 2, images: 1\n")
	want(t, "a second import", old.MustRun(importing...), "imported sessions: 0, images: 0\n")
	fails("imported into a fleet", "serve")

	r.addHosts("a")
	r.Eventually("the running session to wake by itself", func() bool { return r.info(running).State == v1.SessionState_SESSION_STATE_RUNNING })
	running, resting = r.api().Session(running.ID), r.api().Session(resting.ID)
	want(t, "its process and its secret", r.sh(running, "pgrep -c sleep; curl -s https://origin.test"), "1\ntrue")
	want(t, "the paused session", r.info(resting).State, v1.SessionState_SESSION_STATE_PAUSED)
	copied := must.Get(r.api().Sessions.CreateSession(r.as(key), &v1.CreateSessionRequest{FromSnapshot: "named"}))(t).Session
	want(t, "the files", r.sh(resting, "cat /workspace/f")+r.sh(r.api().Session(copied.Id), "cat /workspace/f"), "savedsaved")
	want(t, "an ended session's journal", r.api().MustRun("session", "events", over.ID), events)
	want(t, "a tenant's quota", must.Get(r.api().Tenants.GetTenant(r.Context(), &v1.GetTenantRequest{Name: "acme"}))(t).Tenant.Quota.Sessions, 7)
	want(t, "its webhook", strings.Contains(r.api().MustRun("webhook", "list", "--tenant", "acme"), "hooks.example.com"), true)
}
