package access

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

const ceiling = "version: 1\nnetwork:\n  allow: [example.com]\n"

func open(t *testing.T, dir string) *Registry {
	t.Helper()
	s, err := store.Open(t.Context(), dir)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return New(s)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestKeysAreStoredHashed(t *testing.T) {
	dir := t.TempDir()
	r, ctx := open(t, dir), t.Context()
	key, token, err := r.CreateKey(ctx, Identity{Tenant: DefaultTenant}, &v1.CreateKeyRequest{Label: "ci"})
	must(t, err)
	if !regexp.MustCompile(`^e2b_[0-9a-f]{40}$`).MatchString(token) {
		t.Errorf("token %q", token)
	}
	who, err := r.Authenticate(ctx, token)
	if want := (Identity{Tenant: DefaultTenant, Scope: v1.Scope_SCOPE_USE, KeyID: key.Id, Name: "key " + key.Id}); who != want {
		t.Errorf("got %+v, %v", who, err)
	}
	for _, wrong := range []string{"", key.Id, token[:len(token)-1], token + "0"} {
		if _, err := r.Authenticate(ctx, wrong); !errors.Is(err, ErrBadKey) {
			t.Errorf("%q: got %v", wrong, err)
		}
	}
	log, _ := os.ReadFile(filepath.Join(dir, store.FileName+"-wal"))
	if !bytes.Contains(log, []byte(key.Id)) || bytes.Contains(log, []byte(token[4:])) {
		t.Error("the store should hold the key's id, and not its token")
	}
}

func TestRevocationStaysWithinItsTenant(t *testing.T) {
	r, ctx := open(t, t.TempDir()), t.Context()
	key, token, err := r.CreateKey(ctx, Identity{Tenant: DefaultTenant}, &v1.CreateKeyRequest{})
	must(t, err)
	ended := 0
	r.OnRevoke(key.Id, func() { ended++ })
	r.OnRevoke(key.Id, func() { t.Error("a finished call was ended") })()
	if _, err := r.RevokeKey(ctx, "other", key.Id); status.Code(err) != codes.NotFound || ended != 0 {
		t.Fatalf("got %v, and %d calls ended", err, ended)
	}
	_, err = r.RevokeKey(ctx, DefaultTenant, token)
	must(t, err)
	if _, err := r.Authenticate(ctx, token); !errors.Is(err, ErrBadKey) || ended != 1 {
		t.Errorf("got %v, and %d calls ended", err, ended)
	}
}

func TestWatchSeesAnotherProcess(t *testing.T) {
	dir := t.TempDir()
	daemon, command, ctx := open(t, dir), open(t, dir), t.Context()
	key, _, err := command.CreateKey(ctx, Identity{Tenant: DefaultTenant}, &v1.CreateKeyRequest{})
	must(t, err)
	_, err = daemon.Tenant(ctx, DefaultTenant)
	must(t, err)
	revoked, changed := make(chan struct{}), make(chan string, 1)
	daemon.OnRevoke(key.Id, func() { close(revoked) })
	daemon.OnChange(func(name string) {
		tenant, _ := daemon.Tenant(ctx, name)
		changed <- tenant.GetPolicyCeiling()
	})
	go daemon.Watch(ctx, time.Millisecond, func(err error) { t.Error(err) })

	_, err = command.RevokeKey(ctx, "", key.Id)
	must(t, err)
	<-revoked
	_, err = command.UpdateTenant(ctx, &v1.Tenant{Name: DefaultTenant, PolicyCeiling: ceiling}, []string{"policy_ceiling"})
	must(t, err)
	if got := <-changed; got != ceiling {
		t.Errorf("got %q", got)
	}
}

func TestUpdateChangesOnlyWhatItNames(t *testing.T) {
	r, ctx := open(t, t.TempDir()), t.Context()
	must(t, r.CreateTenant(ctx, &v1.Tenant{Name: "acme", PolicyCeiling: ceiling, Quota: &v1.Quota{Sessions: 3, Vcpus: 4, Tokens: 5}}))
	_, err := r.Tenant(ctx, "acme")
	must(t, err)
	_, err = r.UpdateTenant(ctx, &v1.Tenant{Name: "acme", Quota: &v1.Quota{Vcpus: 8, Sessions: 99}}, []string{"quota.vcpus", "quota.tokens"})
	must(t, err)
	for _, fields := range [][]string{nil, {"name"}, {"quota.sessions", "nothing"}, {"policy_ceiling.x"}} {
		if _, err := r.UpdateTenant(ctx, &v1.Tenant{Name: "acme"}, fields); status.Code(err) != codes.InvalidArgument {
			t.Errorf("%q: got %v", fields, err)
		}
	}
	got, _ := r.Tenant(ctx, "acme")
	if want := (&v1.Tenant{Name: "acme", PolicyCeiling: ceiling, Quota: &v1.Quota{Sessions: 3, Vcpus: 8}}); !proto.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestBadTenantsAreRefused(t *testing.T) {
	r := open(t, t.TempDir())
	for _, tenant := range []*v1.Tenant{
		nil, {Name: "../up"}, {Name: "Upper"},
		{Name: "a", PolicyCeiling: "network: ["},
		{Name: "a", DefaultPolicy: "version: 1\nnetwork:\n  unknown: 1\n"},
		{Name: "a", Quota: &v1.Quota{MaxLifetime: durationpb.New(-1)}},
		{Name: "a", Quota: &v1.Quota{Models: []string{""}}},
	} {
		if err := r.CreateTenant(t.Context(), tenant); status.Code(err) != codes.InvalidArgument {
			t.Errorf("%v: got %v", tenant, err)
		}
	}
	if err := r.CreateTenant(t.Context(), &v1.Tenant{Name: DefaultTenant}); status.Code(err) != codes.AlreadyExists {
		t.Errorf("got %v", err)
	}
}

func TestDeleteTenantTakesItsKeys(t *testing.T) {
	r, ctx := open(t, t.TempDir()), t.Context()
	agree, busy := func(*store.Tx) error { return nil }, errors.New("busy")
	must(t, r.CreateTenant(ctx, &v1.Tenant{Name: "acme"}))
	key, token, err := r.CreateKey(ctx, Identity{Tenant: "acme"}, &v1.CreateKeyRequest{})
	must(t, err)
	ended := false
	r.OnRevoke(key.Id, func() { ended = true })
	if err := r.DeleteTenant(ctx, "acme", func(*store.Tx) error { return busy }); !errors.Is(err, busy) || ended {
		t.Fatalf("got %v, ended %v", err, ended)
	}
	must(t, r.DeleteTenant(ctx, "acme", agree))
	must(t, r.CreateTenant(ctx, &v1.Tenant{Name: "acme"}))
	if _, err := r.Authenticate(ctx, token); !errors.Is(err, ErrBadKey) || !ended {
		t.Errorf("got %v, ended %v", err, ended)
	}
	if err := r.DeleteTenant(ctx, DefaultTenant, agree); status.Code(err) != codes.FailedPrecondition {
		t.Errorf("got %v", err)
	}
}
