package access

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/daemon/fault"
	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

func TestASignInStandsForItsKeyAndEndsWithIt(t *testing.T) {
	r, ctx := open(t, t.TempDir()), t.Context()
	key, keyToken, err := r.CreateKey(ctx, Identity{Tenant: DefaultTenant}, &v1.CreateKeyRequest{Scope: v1.Scope_SCOPE_READ, Lifetime: durationpb.New(time.Hour)})
	must(t, err)
	signIn := func() string {
		_, token, expires, err := r.SignIn(ctx, keyToken)
		if must(t, err); !expires.Equal(key.ExpireTime.AsTime()) {
			t.Fatalf("it lasts until %v, and its key until %v", expires, key.ExpireTime.AsTime())
		}
		return token
	}
	works := func(token string) bool {
		who, err := r.Authenticate(ctx, token)
		return err == nil && who.KeyID == key.Id && who.Scope == key.Scope
	}
	left, stays := signIn(), signIn()
	must(t, r.SignOut(ctx, left))
	if works(left) || !works(stays) {
		t.Errorf("after one signed out, it works: %v, and the other: %v", works(left), works(stays))
	}
	if _, _, _, err := r.SignIn(ctx, stays); err == nil {
		t.Error("a sign-in was taken for a key")
	}
	all, working := []string{stays}, 0
	for range maxSignIns {
		all = append(all, signIn())
	}
	for _, token := range all {
		if works(token) {
			working++
		}
	}
	if newest := all[len(all)-1]; working != maxSignIns || !works(newest) {
		t.Errorf("%d sign-ins work, and the newest: %v", working, works(newest))
	}
	_, err = r.RevokeKey(ctx, "", key.Id)
	if must(t, err); works(all[len(all)-1]) {
		t.Error("a sign-in outlived its key")
	}
}

func TestACodeSignsInOnceAndIsNoKey(t *testing.T) {
	r, ctx := open(t, t.TempDir()), t.Context()
	key, _, err := r.CreateKey(ctx, Identity{Tenant: DefaultTenant}, &v1.CreateKeyRequest{})
	must(t, err)
	code, err := r.NewSignInCode(ctx, DefaultTenant, key.Id)
	must(t, err)
	if _, err := r.Authenticate(ctx, code); !errors.Is(err, fault.BadKey) {
		t.Errorf("a call with the code gave %v", err)
	}
	var racing sync.WaitGroup
	var won atomic.Int32
	for range 8 {
		racing.Go(func() {
			if _, _, _, err := r.SignIn(ctx, code); err == nil {
				won.Add(1)
			} else if !errors.Is(err, errBadCode) {
				t.Error(err)
			}
		})
	}
	if racing.Wait(); won.Load() != 1 {
		t.Errorf("the code signed in %d times", won.Load())
	}
	must(t, r.store.Write(ctx, func(tx *store.Tx) error { return tx.AddSignIn(Hash(code), key.Id, time.Now(), maxSignIns) }))
	if _, _, _, err := r.SignIn(ctx, code); !errors.Is(err, errBadCode) {
		t.Errorf("an expired code gave %v", err)
	}
}
