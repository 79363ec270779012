package api

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	reflectionv1 "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"glovebox/daemon/access"
	"glovebox/daemon/fault"
	"glovebox/daemon/journal"
	"glovebox/daemon/secrets"
	"glovebox/daemon/snapshot"
	"glovebox/daemon/store"
	"glovebox/daemon/store/storetest"
	"glovebox/images"
	"glovebox/internal/must"
	"glovebox/internal/transport"
	v1 "glovebox/proto/glovebox/v1"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a server with no engine. test/e2e tries every RPC against a whole one.
type rig struct {
	*Server
	t               testing.TB
	operator, keyed *grpc.ClientConn
	log             bytes.Buffer
}

func newRig(t testing.TB) *rig {
	r, dir := &rig{t: t}, t.TempDir()
	db, err := store.Open(t.Context(), dir)
	r.must(err)
	catalog, err := images.Open(t.TempDir())
	r.must(err)
	r.Server = New(Config{
		Store: db, Access: access.New(db), Secrets: secrets.New(db, dir), Images: catalog, Journal: journal.New(db, hclog.NewNullLogger()),
		Snapshots: snapshot.WithoutEngine(db, catalog, dir, hclog.NewNullLogger()),
		Logger:    hclog.New(&hclog.LoggerOptions{Output: &r.log}), Front: Front{Tokens: must.Get(access.OpenSandboxTokens(db, dir))(t)},
	})
	r.operator, err = r.Connect(ListenerAuth{Operator: true})
	r.must(err)
	r.keyed, err = r.Connect(ListenerAuth{})
	r.must(err)
	t.Cleanup(func() {
		r.operator.Close()
		r.keyed.Close()
		r.Shutdown(t.Context(), 0)
		db.Close()
	})
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) want(code codes.Code, err error) {
	r.t.Helper()
	if status.Code(err) != code {
		r.t.Errorf("got %v, want %v", err, code)
	}
}

func (r *rig) key() (token string, ctx context.Context) {
	_, token, err := r.Access.CreateKey(r.t.Context(), operator, &v1.CreateKeyRequest{Scope: v1.Scope_SCOPE_ADMINISTER})
	r.must(err)
	return token, metadata.AppendToOutgoingContext(r.t.Context(), "authorization", "Bearer "+token)
}

func TestRightsMatchTheServices(t *testing.T) {
	left := maps.Clone(rights)
	for service, info := range newRig(t).grpc.GetServiceInfo() {
		for _, m := range info.Methods {
			name := "/" + service + "/" + m.Name
			if r, ok := left[name]; !ok || r.scope == v1.Scope_SCOPE_UNSPECIFIED && !r.front && !r.holder && name != healthv1.Health_Check_FullMethodName {
				t.Errorf("%s has no scope in rights", name)
			}
			delete(left, name)
		}
	}
	if len(left) > 0 {
		t.Errorf("no service has %v", left)
	}
}

func TestAMethodWithNoRightIsRefusedToTheOperatorToo(t *testing.T) {
	const method = v1.ServerService_GetServer_FullMethodName
	defer func(r right) { rights[method] = r }(rights[method])
	delete(rights, method)
	r := newRig(t)
	_, err := v1.NewServerServiceClient(r.operator).GetServer(t.Context(), &v1.GetServerRequest{})
	r.want(codes.Unimplemented, err)
}

func TestAKeyReplacesTheConnectionsRights(t *testing.T) {
	r := newRig(t)
	token, _ := r.key()
	for _, conn := range []*grpc.ClientConn{r.keyed, r.operator} {
		for header, code := range map[[2]string]codes.Code{
			{"authorization", "bearer " + token}: codes.OK,
			{"x-api-key", token}:                 codes.OK,
			{"authorization", token}:             codes.Unauthenticated,
			{"authorization", "Bearer "}:         codes.Unauthenticated,
			{"x-api-key", ""}:                    codes.Unauthenticated,
		} {
			reply, err := v1.NewServerServiceClient(conn).GetServer(metadata.AppendToOutgoingContext(t.Context(), header[:]...), &v1.GetServerRequest{})
			if status.Code(err) != code || reply.GetOperator() {
				t.Errorf("%q: got %v, %v", header, reply, err)
			}
		}
	}
	_, err := healthv1.NewHealthClient(r.keyed).Check(t.Context(), &healthv1.HealthCheckRequest{Service: "glovebox.v1.KeyService"})
	r.want(codes.OK, err)
	_, err = v1.NewSessionServiceClient(r.operator).ListSessions(t.Context(), &v1.ListSessionsRequest{})
	r.want(codes.FailedPrecondition, err)
}

func TestAPanicIsContainedAndHiddenFromTenants(t *testing.T) {
	r := newRig(t)
	_, ctx := r.key()
	r.Secrets = nil
	_, err := v1.NewSecretServiceClient(r.keyed).DeleteSecret(ctx, &v1.DeleteSecretRequest{})
	if status.Code(err) != codes.Internal || strings.Contains(err.Error(), ".go") || !strings.Contains(r.log.String(), "secret.go") {
		t.Errorf("got %v, and logged %s", err, &r.log)
	}
	_, err = v1.NewKeyServiceClient(r.keyed).ListKeys(ctx, &v1.ListKeysRequest{})
	r.want(codes.OK, err)
}

func TestAnOversizedRequestIsRefused(t *testing.T) {
	r := newRig(t)
	_, err := v1.NewSecretServiceClient(r.operator).SetSecret(t.Context(), &v1.SetSecretRequest{Name: "a", Value: strings.Repeat("x", transport.MaxRequest)})
	r.want(codes.ResourceExhausted, err)
}

// The handler of an idle reflection stream is blocked in Recv, like an upload's.
func TestRevocationEndsAStreamWhoseClientIsSilent(t *testing.T) {
	r := newRig(t)
	token, ctx := r.key()
	stream, err := reflectionv1.NewServerReflectionClient(r.keyed).ServerReflectionInfo(ctx)
	r.must(err)
	r.must(stream.Send(&reflectionv1.ServerReflectionRequest{MessageRequest: &reflectionv1.ServerReflectionRequest_ListServices{}}))
	_, err = stream.Recv()
	r.must(err)
	_, err = v1.NewKeyServiceClient(r.operator).RevokeKey(t.Context(), &v1.RevokeKeyRequest{Id: token})
	r.must(err)
	_, err = stream.Recv()
	r.want(codes.Canceled, err)
}

func TestShutdownEndsEndlessStreams(t *testing.T) {
	r := newRig(t)
	watch, err := healthv1.NewHealthClient(r.operator).Watch(t.Context(), &healthv1.HealthCheckRequest{})
	r.must(err)
	_, err = watch.Recv()
	r.must(err)
	r.Shutdown(t.Context(), 0)
	for err == nil {
		_, err = watch.Recv()
	}
	if fault.Of(err) != fault.Stopping {
		t.Errorf("got %v", err)
	}
}

func TestTenantPagesFitADefaultClient(t *testing.T) {
	r := newRig(t)
	tenants := v1.NewTenantServiceClient(r.operator)
	large := "version: 1\n#" + strings.Repeat("x", 900<<10)
	for _, name := range []string{"a", "b", "c"} {
		_, err := tenants.CreateTenant(t.Context(), &v1.CreateTenantRequest{Tenant: &v1.Tenant{Name: name, PolicyCeiling: large, DefaultPolicy: large}})
		r.must(err)
	}
	var names []string
	for req, more := new(v1.ListTenantsRequest), true; more; more = req.PageToken != "" {
		page, err := tenants.ListTenants(t.Context(), req, grpc.MaxCallRecvMsgSize(4<<20))
		r.must(err)
		for _, tenant := range page.Tenants {
			names = append(names, tenant.Name)
		}
		req.PageToken = page.NextPageToken
	}
	if got := fmt.Sprint(names); got != "[a b c default]" {
		t.Error(got)
	}
}

func TestUsageIsPagedAndGoesWithItsTenant(t *testing.T) {
	r, ctx := newRig(t), metadata.AppendToOutgoingContext(t.Context(), transport.TenantHeader, "acme")
	r.must(r.Access.CreateTenant(ctx, &v1.Tenant{Name: "acme"}))
	for _, row := range [][3]string{{"acme", "s1", "m1"}, {"acme", "s1", "m2"}, {"acme", "s2", "m1"}, {"default", "s3", "m1"}} {
		r.must(r.Store.AddTokens(ctx, row[0], &v1.SessionTokenUsage{SessionId: row[1], Model: row[2], Tokens: &v1.TokenUsage{InputTokens: 5}}, time.Now()))
	}
	server := v1.NewServerServiceClient(r.operator)
	var got []string
	for req, more := (&v1.ListTokenUsageRequest{PageSize: 2}), true; more; more = req.PageToken != "" {
		page, err := server.ListTokenUsage(ctx, req)
		r.must(err)
		for _, u := range page.Usage {
			got = append(got, u.SessionId+u.Model)
		}
		req.PageToken = page.NextPageToken
	}
	if total, err := server.GetUsage(ctx, &v1.GetUsageRequest{}); fmt.Sprint(got) != "[s1m1 s1m2 s2m1]" || total.GetUsage().GetTokens() != 15 {
		t.Errorf("got %v, %v, %v", got, total, err)
	}

	remove := func(name string) error {
		_, err := v1.NewTenantServiceClient(r.operator).DeleteTenant(t.Context(), &v1.DeleteTenantRequest{Name: name})
		return err
	}
	r.must(r.Access.CreateTenant(ctx, &v1.Tenant{Name: "busy"}))
	storetest.AddSession(t, r.Store, "busy", "s4", v1.SessionState_SESSION_STATE_PAUSED)
	r.wantReason(fault.InUse, remove("busy"))

	storetest.AddSession(t, r.Store, "acme", "s1", v1.SessionState_SESSION_STATE_ENDED)
	r.must(r.Journal.Append(ctx, "s1", noticeOf(5000)))
	if used := must.Get(server.GetUsage(ctx, &v1.GetUsageRequest{}))(t).Usage; used.JournalBytes < 5000 {
		t.Errorf("the usage is %v", used)
	}
	r.must(remove("acme"))
	r.must(r.Access.CreateTenant(ctx, &v1.Tenant{Name: "acme"}))
	_, err := v1.NewEventServiceClient(r.operator).ListEvents(ctx, &v1.ListEventsRequest{SessionId: "s1"})
	r.want(codes.NotFound, err)
	used, events := must.Get(server.GetUsage(ctx, &v1.GetUsageRequest{}))(t).Usage, must.Get(r.Journal.Read(ctx, "s1", 0, 1))(t)
	if proto.Size(used) != 0 || len(events) != 0 || must.Get(r.Store.TokensSpent(ctx, "default"))(t) != 5 {
		t.Errorf("a new tenant of the same name has %v, and %d events are left", used, len(events))
	}
}
