package fleet_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/daemon/fault"
	"glovebox/daemon/route"
	"glovebox/internal/must"
	fleetv1 "glovebox/proto/glovebox/fleet/v1"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/harness"
)

func TestQuotasKeysAndApprovalsHoldAcrossTheFleet(t *testing.T) {
	harness.Long(t, "it starts VMs on three hosts")
	r := newRig(t, 2, nil)
	r.addHosts("a", "b", "c")
	r.ServeWorld(harness.Text("reached"), "origin.test")
	first, second := r.replicas[0], r.replicas[1]
	first.MustRun("tenant", "update", "default", "--max-sessions", "5")

	t.Log("racing creates")
	var mu sync.Mutex
	made := map[string]bool{}
	race := func(key func(i int) string) {
		var all sync.WaitGroup
		for i := range 24 {
			all.Go(func() {
				spec := &v1.SessionSpec{Policy: strings.Replace(policy, "allow:", "ask:", 1), ApprovalTimeout: durationpb.New(harness.StepTimeout())}
				reply, err := r.replicas[i%2].Sessions.CreateSession(r.Context(), &v1.CreateSessionRequest{Spec: spec, IdempotencyKey: key(i)})
				mu.Lock()
				defer mu.Unlock()
				if err == nil {
					made[reply.Session.Id] = true
				} else if fault.Of(err) != fault.OverQuota {
					t.Error(err)
				}
			})
		}
		all.Wait()
	}
	race(func(int) string { return "one key" })
	want(t, "sessions of one key", len(made), 1)
	s := second.Session(slices.Collect(maps.Keys(made))[0])
	race(func(int) string { return "" })
	want(t, "sessions", len(made), 5)
	want(t, "usage", must.Get(second.Server.GetUsage(r.Context(), &v1.GetUsageRequest{}))(t).Usage.Sessions, 5)

	t.Log("an approval is seen on one replica, and answered on the other")
	watch := must.Get(first.Sessions.WatchSessions(r.Context(), &v1.WatchSessionsRequest{}))(t)
	for range made {
		want(t, "a watched session is known", made[must.Get(watch.Recv())(t).GetSession().GetId()], true)
	}
	want(t, "the mark", must.Get(watch.Recv())(t).GetCurrent(), true)
	page := make(chan string)
	go func() {
		out, err := r.try(s, "curl -s https://origin.test")
		page <- fmt.Sprint(out, err)
	}()
	asked := must.Get(watch.Recv())(t).GetApprovalRequested()
	want(t, "the list", strings.Contains(first.MustRun("approval", "list"), asked.Id), true)
	must.Get(second.Approvals.AnswerApproval(r.Context(), &v1.AnswerApprovalRequest{ApprovalId: asked.Id, Allow: true, Scope: v1.ApprovalScope_APPROVAL_SCOPE_SESSION}))(t)
	want(t, "the page", <-page, "reached<nil>")
	want(t, "the watched answer", must.Get(watch.Recv())(t).GetApprovalAnswered().GetApprovalId(), asked.Id)

	t.Log("a ceiling")
	first.MustRun("tenant", "update", "default", "--ceiling", first.WriteFile("ceiling.yaml", "version: 1\nnetwork:\n  allow: [other.test]\n"))
	r.Eventually("the ceiling to hold", func() bool { _, err := r.try(s, "curl -sf https://origin.test"); return err != nil })

	t.Log("a key that one replica revokes")
	key := strings.TrimSpace(first.MustRun("key", "create"))
	stream := must.Get(second.Processes.AttachProcess(r.as(key), &v1.AttachProcessRequest{SessionId: s.ID, Spec: shell("sleep 100000")}))(t)
	must.Get(stream.Recv())(t)
	first.MustRun("key", "revoke", key)
	_, err := stream.Recv()
	wantFault(t, err, fault.BadKey, "revoked")
	r.Eventually("new calls to be refused", func() bool {
		_, err := second.Server.GetServer(r.as(key), &v1.GetServerRequest{})
		return fault.Of(err) == fault.BadKey
	})

	t.Log("streams count together, and another tenant sees nothing")
	first.MustRun("tenant", "create", "other", "--max-streams", "1")
	other := r.as(strings.TrimSpace(first.MustRun("key", "create", "--tenant", "other", "--scope", "administer")))
	must.Get(must.Get(first.Sessions.WatchSessions(other, &v1.WatchSessionsRequest{}))(t).Recv())(t)
	r.Eventually("a second stream to be refused", func() bool {
		ctx, cancel := context.WithCancel(other)
		defer cancel()
		_, err := must.Get(second.Sessions.WatchSessions(ctx, &v1.WatchSessionsRequest{}))(t).Recv()
		return fault.Of(err) == fault.OverQuota
	})
	_, err = second.Files.StatFile(other, &v1.StatFileRequest{SessionId: s.ID, Path: "/"})
	wantFault(t, err, fault.SessionNotFound, "no session")
	_, err = second.Hosts.ListHosts(other, &v1.ListHostsRequest{})
	wantFault(t, err, fault.NotAllowed, "operator")
}

func TestMembersTakeOnlyEachOthersCertificates(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, nil)
	r.addHosts("a")
	r.MustRun("fleet", "keys", "strangers")
	connect := func(to *harness.Member, keys, role string) *grpc.ClientConn {
		config := &tls.Config{InsecureSkipVerify: true}
		if role != "" {
			config.Certificates = []tls.Certificate{must.Get(tls.LoadX509KeyPair(filepath.Join(keys, role+".crt"), filepath.Join(keys, role+".key")))(t)}
		}
		return r.DialGRPC(to.Net.Addr.String()+":7076", grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithDefaultCallOptions(grpc.WaitForReady(false)))
	}
	asOperator := metadata.AppendToOutgoingContext(r.Context(), route.CallerHeader,
		string(must.Get(proto.Marshal(&fleetv1.Caller{Tenant: "default", Operator: true, Scope: int32(v1.Scope_SCOPE_ADMINISTER)}))(t)))
	host, strangers := must.Get(r.api().Hosts.ListHosts(r.Context(), &v1.ListHostsRequest{}))(t).Hosts[0].Id, filepath.Join(r.Dir, "strangers")
	must.Get(r.api().Secrets.SetSecret(r.Context(), &v1.SetSecretRequest{Name: "s", Value: "v"}))(t)
	for _, c := range []struct {
		keys, role                     string
		onHost, holding, secret, relay codes.Code
	}{
		{r.Keys, "api", codes.OK, codes.Unimplemented, codes.PermissionDenied, codes.OK},
		{r.Keys, "host", codes.Unavailable, codes.Unavailable, codes.PermissionDenied, codes.PermissionDenied},
		{r.Keys, "holder", codes.Unimplemented, codes.OK, codes.Unavailable, codes.Unavailable},
		{r.Keys, "", codes.Unavailable, codes.Unavailable, codes.Unavailable, codes.Unavailable},
		{strangers, "api", codes.Unavailable, codes.Unavailable, codes.Unavailable, codes.Unavailable},
		{strangers, "host", codes.Unavailable, codes.Unavailable, codes.Unavailable, codes.Unavailable},
	} {
		toHost := connect(r.hosts["a"], c.keys, c.role)
		_, listErr := v1.NewTenantServiceClient(toHost).ListTenants(asOperator, &v1.ListTenantsRequest{})
		_, holdErr := fleetv1.NewHolderServiceClient(toHost).Hold(asOperator, &fleetv1.HoldRequest{})
		toReplica := fleetv1.NewReplicaServiceClient(connect(r.api().Member, c.keys, c.role))
		relay, relayErr := toReplica.Relay(r.Context())
		if relayErr == nil {
			_ = relay.Send(&fleetv1.RelayRequest{Data: []byte("GET / HTTP/1.0\r\n\r\n")})
			_, relayErr = relay.Recv()
		}
		_, secretErr := toReplica.OpenSecret(r.Context(), &fleetv1.OpenSecretRequest{HostId: host, Tenant: "default", Name: "s"})
		want(t, c.keys+" "+c.role, [4]codes.Code{status.Code(listErr), status.Code(holdErr), status.Code(secretErr), status.Code(relayErr)},
			[4]codes.Code{c.onHost, c.holding, c.secret, c.relay})
	}

	stranger := r.AddMachine()
	stranger.Env = append(stranger.Env, r.Env...)
	refused := stranger.Run("serve", "--role", "api", "--config", r.Config(stranger, "stranger", nil, settings{"keys_dir": strangers}))
	want(t, "a replica with other keys: "+refused.Stderr, strings.Contains(refused.Stderr, "not the one that this fleet's other members have"), true)
}
