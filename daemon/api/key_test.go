package api

import (
	"context"
	"crypto/sha256"
	"testing"
	"time"

	"google.golang.org/grpc"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/daemon/access"
	"glovebox/daemon/fault"
	"glovebox/daemon/front/link"
	"glovebox/daemon/store/storetest"
	"glovebox/internal/must"
	frontv1 "glovebox/proto/glovebox/front/v1"
	v1 "glovebox/proto/glovebox/v1"
)

func (r *rig) newKey(maker context.Context, req *v1.CreateKeyRequest) (*v1.Key, context.Context) {
	reply := must.Get(v1.NewKeyServiceClient(r.operator).CreateKey(maker, req))(r.t)
	return reply.Key, metadata.AppendToOutgoingContext(r.t.Context(), "authorization", "Bearer "+reply.Token)
}

func TestAKeyExpiresWithItsCallsAndMakesNoneThatOutlastsIt(t *testing.T) {
	r := newRig(t)
	keys := v1.NewKeyServiceClient(r.operator)
	maker, asMaker := r.newKey(t.Context(), &v1.CreateKeyRequest{Scope: v1.Scope_SCOPE_ADMINISTER, Lifetime: durationpb.New(time.Hour)})
	for _, lifetime := range []*durationpb.Duration{nil, durationpb.New(2 * time.Hour)} {
		if made, _ := r.newKey(asMaker, &v1.CreateKeyRequest{Lifetime: lifetime}); !proto.Equal(made.ExpireTime, maker.ExpireTime) {
			t.Errorf("with the lifetime %v, it made %v", lifetime, made)
		}
	}
	for _, lifetime := range []*durationpb.Duration{{}, {Seconds: -1}, {Seconds: 1 << 40}} {
		_, err := keys.CreateKey(asMaker, &v1.CreateKeyRequest{Lifetime: lifetime})
		r.wantReason(fault.Invalid, err)
	}

	watching, stop := context.WithCancel(t.Context())
	defer stop()
	go r.Access.Watch(watching, 10*time.Millisecond, func(err error) { t.Error(err) })
	_, brief := r.newKey(asMaker, &v1.CreateKeyRequest{Lifetime: durationpb.New(300 * time.Millisecond)})
	stream, err := healthv1.NewHealthClient(r.keyed).Watch(brief, &healthv1.HealthCheckRequest{})
	for err == nil {
		_, err = stream.Recv()
	}
	r.wantReason(fault.BadKey, err)
	_, err = v1.NewServerServiceClient(r.keyed).GetServer(brief, &v1.GetServerRequest{})
	r.wantReason(fault.BadKey, err)
	if listed := must.Get(keys.ListKeys(asMaker, &v1.ListKeysRequest{}))(t).Keys; len(listed) != 3 {
		t.Errorf("the keys are %v", listed)
	}
}

func TestASandboxTokenWorksOnlyOnTheFrontsLinkAndItsSession(t *testing.T) {
	r := newRig(t)
	for _, id := range []string{"one", "two"} {
		storetest.AddSession(t, r.Store, access.DefaultTenant, id, v1.SessionState_SESSION_STATE_PAUSED)
	}
	private := must.Get(r.Connect(ListenerAuth{Front: true}))(t)
	defer private.Close()
	key, asKey := r.newKey(t.Context(), &v1.CreateKeyRequest{Scope: v1.Scope_SCOPE_READ, SessionId: "one"})
	issue := func(conn *grpc.ClientConn, id string) (*frontv1.GetSandboxTokenResponse, error) {
		return frontv1.NewFrontServiceClient(conn).GetSandboxToken(asKey, &frontv1.GetSandboxTokenRequest{SessionId: id})
	}
	_, err := issue(r.keyed, "one")
	r.wantReason(fault.Unsupported, err)
	_, err = issue(private, "two")
	r.wantReason(fault.SessionNotFound, err)
	token := must.Get(issue(private, "one"))(t).Token

	ask := func(conn *grpc.ClientConn, id string) (*v1.GetServerResponse, error) {
		ctx := metadata.AppendToOutgoingContext(t.Context(), link.SandboxHeader, id, link.SandboxTokenHeader, token)
		return v1.NewServerServiceClient(conn).GetServer(ctx, &v1.GetServerRequest{})
	}
	if who := must.Get(ask(private, "one"))(t); who.Scope != v1.Scope_SCOPE_READ || who.SessionId != "one" {
		t.Errorf("the caller is %v", who)
	}
	_, err = ask(private, "two")
	r.wantReason(fault.BadKey, err)
	_, err = ask(r.keyed, "one")
	r.wantReason(fault.BadKey, err)

	digest := sha256.Sum256([]byte("a:" + token + ":1"))
	find := func(before string) (*frontv1.FindSignerResponse, error) {
		return frontv1.NewFrontServiceClient(private).FindSigner(t.Context(), &frontv1.FindSignerRequest{Before: []byte(before), After: []byte(":1"), Digest: digest[:]})
	}
	if signer := must.Get(find("a:"))(t); signer.SessionId != "one" || signer.Token != token {
		t.Errorf("the signer is %v", signer)
	}
	_, err = find("b:")
	r.wantReason(fault.BadKey, err)

	must.Get(r.Access.RevokeKey(t.Context(), "", key.Id))(t)
	_, err = ask(private, "one")
	r.wantReason(fault.BadKey, err)
}
