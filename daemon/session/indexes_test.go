package session

import (
	"context"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"glovebox/internal/must"
	"glovebox/network/policy"
	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

func TestIndexesAreOverTheImageAndUnderTheSession(t *testing.T) {
	p := must.Get(policy.Parse("", []byte("indexes: {pip: https://policy.test, go: https://policy.test}")))(t)
	image := map[string]string{"PIP_INDEX_URL": "image", "UV_DEFAULT_INDEX": "image", "GOPROXY": "image", "PATH": "image"}
	const ours = "https://policy.test"
	for _, c := range []struct{ own, want map[string]string }{
		{nil, map[string]string{"PIP_INDEX_URL": ours, "UV_INDEX_URL": ours, "GOPROXY": ours, "PATH": "image"}},
		{map[string]string{"GOPROXY": "", "UV_DEFAULT_INDEX": "own"}, map[string]string{"PIP_INDEX_URL": ours, "UV_DEFAULT_INDEX": "own", "GOPROXY": "", "PATH": "image"}},
	} {
		stored := overlay(image, c.own)
		got, _ := indexEnv(p, stored, c.own)
		if !maps.Equal(got, c.want) || !maps.Equal(stored, overlay(image, c.own)) {
			t.Errorf("got %v from %v, want %v", got, stored, c.want)
		}
	}
}

// defaultPolicy gives every tenant one.
type defaultPolicy struct{}

func (defaultPolicy) Tenant(_ context.Context, name string) (*v1.Tenant, error) {
	return &v1.Tenant{Name: name, DefaultPolicy: "indexes: {go: https://default.test}"}, nil
}

func TestTheGuestGetsItsPolicysIndexes(t *testing.T) {
	r := newRig(t, func(c *Config) { c.Tenants = defaultPolicy{} })
	s := r.create(&v1.SessionSpec{Env: map[string]string{"OWN": "secret"}})
	prepared := func() *guestv1.PrepareRequest {
		lease := must.Get(s.Guest(r.ctx))(t)
		defer lease.Release()
		return lease.vm.vm.(*fakeVM).guest.lastPrepare.Load()
	}
	want := func(proxy string) {
		t.Helper()
		if req := prepared(); req.Env["GOPROXY"] != proxy || req.ContainerEnv["GOPROXY"] != proxy || req.Env["OWN"] != "secret" || req.ContainerEnv["OWN"] != "" {
			t.Errorf("got %v and %v for containers, want GOPROXY=%s", req.Env, req.ContainerEnv, proxy)
		}
	}
	change := func(text string) {
		old := must.Get(s.Policy())(t).Session
		must.Do(t, s.SetPolicy(r.ctx, operator, text, nil))
		must.Do(t, s.ApplyIndexes(r.ctx, old))
	}
	want("https://default.test")
	change("indexes: {go: https://next.test}")
	want("https://next.test")

	must.Do(t, s.Pause(r.ctx))
	change("version: 1")
	r.wantState(s, paused)
	must.Do(t, s.Wake(r.ctx))
	want("")
}

func TestCargoScriptTouchesOnlyItsOwnFile(t *testing.T) {
	home := t.TempDir()
	file := filepath.Join(home, ".cargo", "config.toml")
	apply := func(config string) string {
		cmd := exec.Command("/bin/sh", "-c", cargoScript, "sh", config)
		cmd.Env = []string{"HOME=" + home, "PATH=" + os.Getenv("PATH")}
		must.Do(t, cmd.Run())
		got, _ := os.ReadFile(file)
		return string(got)
	}
	for _, config := range []string{"first %s\n", "second\n"} {
		if got := apply(config); !strings.HasSuffix(got, "policy.\n"+config) {
			t.Errorf("got %q, want %q", got, config)
		}
	}
	if got := apply(""); got != "" {
		t.Errorf("%q is left", got)
	}
	must.Do(t, os.WriteFile(file, []byte("mine"), 0o644))
	if got := apply("ours") + apply(""); got != "minemine" {
		t.Errorf("the user's file became %q", got)
	}
}
