package api

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/daemon/access"
	"glovebox/daemon/fault"
	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
)

func TestASignInLinkGivesNoMoreThanItsCallerHas(t *testing.T) {
	r := newRig(t)
	link := func(who access.Identity, req *v1.CreateSignInLinkRequest) (*v1.CreateSignInLinkResponse, error) {
		return keyService{Server: r.Server}.CreateSignInLink(context.WithValue(t.Context(), admittedCallKey{}, &admittedCall{who: who}), req)
	}
	wantFault := func(want *fault.Reason, who access.Identity, req *v1.CreateSignInLinkRequest) {
		t.Helper()
		if _, err := link(who, req); !errors.Is(err, want) {
			t.Errorf("%v for %s gave %v, want %v", req, who.Name, err, want)
		}
	}
	member := access.Identity{Tenant: access.DefaultTenant, Scope: v1.Scope_SCOPE_USE, Name: "uid 1000"}
	wantFault(fault.HostNotSetUp, member, &v1.CreateSignInLinkRequest{})
	r.Front.Console = "http://127.0.0.1:7074"
	wantFault(fault.NotAllowed, member, &v1.CreateSignInLinkRequest{Scope: v1.Scope_SCOPE_APPROVE})
	wantFault(fault.NotAllowed, member, &v1.CreateSignInLinkRequest{Lifetime: durationpb.New(13 * time.Hour)})

	made := must.Get(link(member, &v1.CreateSignInLinkRequest{}))(t)
	who, _, expires, err := r.Access.SignIn(t.Context(), strings.TrimPrefix(made.Url, r.Front.Console+"/sign-in#"))
	if r.must(err); who.KeyID != made.KeyId || who.Scope != member.Scope || who.Operator || time.Until(expires) > defaultConsoleKeyLifetime {
		t.Errorf("%v signed in as %+v until %v", made, who, expires)
	}
	wantFault(fault.Invalid, who, &v1.CreateSignInLinkRequest{Scope: v1.Scope_SCOPE_READ})
	if again := must.Get(link(who, &v1.CreateSignInLinkRequest{}))(t); again.KeyId != who.KeyID {
		t.Errorf("a key's link is for the key %s", again.KeyId)
	}
}
