package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"glovebox/daemon/access"
	"glovebox/daemon/fault"
	"glovebox/daemon/store/storetest"
	"glovebox/internal/must"
	"glovebox/internal/transport"
	"glovebox/internal/wait"
	v1 "glovebox/proto/glovebox/v1"
)

func (r *rig) setQuota(quota *v1.Quota) {
	must.Get(r.Access.UpdateTenant(r.t.Context(), &v1.Tenant{Name: access.DefaultTenant, Quota: quota}, []string{"quota"}))(r.t)
}

func (r *rig) wantReason(reason *fault.Reason, err error) {
	r.t.Helper()
	if fault.Of(err) != reason {
		r.t.Errorf("got %v with the reason %v, want %v", err, fault.Of(err), reason)
	}
}

func (r *rig) until(ready func() bool) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
	defer cancel()
	r.must(wait.Poll(ctx, func() (bool, error) { return ready(), nil }))
}

func TestATenantsCallsAndStreamsAreLimited(t *testing.T) {
	r := newRig(t)
	_, ctx := r.key()
	r.setQuota(&v1.Quota{OpenStreams: 1})
	watch := func(ctx context.Context) error {
		_, err := must.Get(healthv1.NewHealthClient(r.keyed).Watch(ctx, &healthv1.HealthCheckRequest{}))(t).Recv()
		return err
	}
	usage := func() *v1.GetUsageResponse {
		return must.Get(v1.NewServerServiceClient(r.operator).GetUsage(t.Context(), &v1.GetUsageRequest{}))(t)
	}
	first, closeFirst := context.WithCancel(ctx)
	r.must(watch(first))
	r.wantReason(fault.OverQuota, watch(ctx))
	if got := usage(); got.Usage.OpenStreams != 1 || got.Quota.OpenStreams != 1 || got.Quota.CallsPerSecond != defaultCallsPerSecond {
		t.Errorf("the usage is %v", got)
	}
	closeFirst()
	r.until(func() bool { return usage().Usage.OpenStreams == 0 })
	r.must(watch(ctx))

	r.setQuota(&v1.Quota{CallsPerSecond: 1})
	var err error
	calls := -1
	for ; err == nil && calls < 1000; calls++ {
		_, err = v1.NewServerServiceClient(r.keyed).GetServer(ctx, &v1.GetServerRequest{})
	}
	if r.wantReason(fault.RateLimited, err); calls < burstSeconds {
		t.Errorf("only %d calls were allowed", calls)
	}
	usage()
	// A kill gets as far as finding that there is no engine.
	_, err = v1.NewSessionServiceClient(r.keyed).KillSession(ctx, &v1.KillSessionRequest{})
	r.wantReason(fault.HostNotSetUp, err)
}

func TestATenantIsPacedOnlyWhileAnotherCalls(t *testing.T) {
	r := newRig(t)
	_, ctx := r.key()
	limits, secrets := r.limits.named(access.DefaultTenant), v1.NewSecretServiceClient(r.keyed)
	// With this debt, a paced change waits for as long as the test could last.
	for range 1000 {
		limits.pace.changed.ReserveN(time.Now(), transport.MaxRequest)
	}
	large := &v1.SetSecretRequest{Name: "large", Value: strings.Repeat("x", 1<<20)}
	_, err := secrets.SetSecret(ctx, large)
	r.wantReason(fault.Invalid, err)

	must.Get(v1.NewServerServiceClient(r.operator).GetServer(t.Context(), &v1.GetServerRequest{}))(t)
	waiting, hangUp := context.WithCancel(ctx)
	ended := make(chan error)
	go func() { _, err := secrets.SetSecret(waiting, large); ended <- err }()
	r.until(func() bool { return !free(limits.requests, requestBudget) })
	must.Get(secrets.SetSecret(ctx, &v1.SetSecretRequest{Name: "small", Value: "x"}))(t)

	// The request that waits counts against the budget.
	limits.requests.TryAcquire(requestBudget - (3 << 19))
	_, err = secrets.SetSecret(ctx, large)
	r.wantReason(fault.OverLimit, err)
	hangUp()
	r.want(codes.Canceled, <-ended)
	r.until(func() bool { return free(limits.requests, 3<<19) })

	for range 10 * maxWaiting / pacedBurst {
		limits.pace.calls.ReserveN(time.Now(), pacedBurst)
	}
	_, err = secrets.ListSecrets(ctx, &v1.ListSecretsRequest{})
	r.wantReason(fault.RateLimited, err)

	if now := time.Now(); !r.limits.noteCall(limits, now) || r.limits.noteCall(limits, now.Add(sharedFor)) {
		t.Error("the pace does not last for sharedFor after another's call")
	}
}

func TestATenantsScansTakeTurns(t *testing.T) {
	r := newRig(t)
	_, ctx := r.key()
	scan := func(ctx context.Context, conn *grpc.ClientConn) error {
		_, err := v1.NewServerServiceClient(conn).ListTokenUsage(ctx, &v1.ListTokenUsageRequest{})
		return err
	}
	scanning := r.limits.named(access.DefaultTenant).scanning
	scanning.TryAcquire(1)
	short, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	r.want(codes.DeadlineExceeded, scan(short, r.keyed))
	r.must(scan(t.Context(), r.operator))
	scanning.Release(1)
	r.must(errors.Join(scan(ctx, r.keyed), scan(ctx, r.keyed)))
}

func noticeOf(bytes int) *v1.Event {
	return &v1.Event{Kind: &v1.Event_Agent{Agent: &v1.AgentEvent{Step: &v1.AgentEvent_Notice{Notice: strings.Repeat("x", bytes)}}}}
}

func (r *rig) addEnded(id string, events ...*v1.Event) {
	const ended = v1.SessionState_SESSION_STATE_ENDED
	storetest.AddSession(r.t, r.Store, access.DefaultTenant, id, ended)
	r.must(r.Journal.Append(r.t.Context(), id, append(events, &v1.Event{Kind: &v1.Event_StateChanged{StateChanged: &v1.StateChanged{State: ended}}})...))
}

func (r *rig) follow(ctx context.Context, req *v1.FollowEventsRequest) (offsets []uint64, err error) {
	stream := must.Get(v1.NewEventServiceClient(r.keyed).FollowEvents(ctx, req))(r.t)
	for {
		reply, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return offsets, nil
		} else if err != nil {
			return offsets, err
		}
		offsets = append(offsets, reply.Event.Offset)
	}
}

func TestEventsAreFilteredByKind(t *testing.T) {
	r := newRig(t)
	_, ctx := r.key()
	network := func() *v1.Event { return &v1.Event{Kind: &v1.Event_Network{}} }
	r.addEnded("s", noticeOf(1), network(), network(), noticeOf(1), network())
	for kinds, want := range map[string]string{
		"": "[0 1 2 3 4 5]", "agent": "[0 3]", "network": "[1 2 4]", "state_changed agent agent": "[0 3 5]", "network agent": "[0 1 2 3 4]", "process_exited": "[]",
	} {
		var listed []uint64
		req := &v1.ListEventsRequest{SessionId: "s", PageSize: 2, Kinds: strings.Fields(kinds)}
		for more := true; more; {
			page := must.Get(v1.NewEventServiceClient(r.keyed).ListEvents(ctx, req))(t)
			for _, event := range page.Events {
				listed = append(listed, event.Offset)
			}
			req.Offset, more = page.NextOffset, len(page.Events) > 0
		}
		followed, err := r.follow(ctx, &v1.FollowEventsRequest{SessionId: "s", Kinds: req.Kinds})
		if fmt.Sprint(listed) != want || fmt.Sprint(followed) != want || req.Offset != 6 || err != nil {
			t.Errorf("%q: listed %v up to %d, and followed %v: %v", kinds, listed, req.Offset, followed, err)
		}
	}
	_, err := r.follow(ctx, &v1.FollowEventsRequest{SessionId: "s", Kinds: []string{"offset"}})
	r.wantReason(fault.Invalid, err)
}

func free(budget *semaphore.Weighted, bytes int64) bool {
	ok := budget.TryAcquire(bytes)
	if ok {
		budget.Release(bytes)
	}
	return ok
}

func TestStalledFollowersHoldOnlyTheirTenantsBudget(t *testing.T) {
	r := newRig(t)
	_, ctx := r.key()
	const large = 3 * transport.StreamWindow
	r.addEnded("large", noticeOf(large))
	r.addEnded("small", noticeOf(1))
	budget := r.limits.named(access.DefaultTenant).events
	// Only one such event fits in what is left.
	budget.TryAcquire(eventBudget - large*3/2)
	stalled, hangUp := context.WithCancel(ctx)
	for range 2 {
		must.Get(v1.NewEventServiceClient(r.keyed).FollowEvents(stalled, &v1.FollowEventsRequest{SessionId: "large", Kinds: []string{"agent"}}))(t)
	}
	r.until(func() bool { return !free(budget, 1) }) // which is so only while one waits
	must.Get(r.follow(ctx, &v1.FollowEventsRequest{SessionId: "small"}))(t)
	must.Get(v1.NewEventServiceClient(r.operator).ListEvents(t.Context(), &v1.ListEventsRequest{SessionId: "large"}))(t)

	hangUp()
	must.Get(r.follow(ctx, &v1.FollowEventsRequest{SessionId: "large"}))(t)
	must.Get(v1.NewEventServiceClient(r.keyed).ListEvents(ctx, &v1.ListEventsRequest{SessionId: "large"}))(t)
	r.until(func() bool { return free(budget, large*3/2) })
}

func TestUnreadRepliesHoldOnlyTheirTenantsBudget(t *testing.T) {
	r := newRig(t)
	_, ctx := r.key()
	const large = 512 << 10
	setPolicy := func(comment string) {
		tenant := &v1.Tenant{Name: access.DefaultTenant, DefaultPolicy: "version: 1\n#" + strings.Repeat(comment, large)}
		must.Get(r.Access.UpdateTenant(ctx, tenant, []string{"default_policy"}))(t)
	}
	setPolicy("x")
	budget := r.limits.named(access.DefaultTenant).replies
	// Only one such reply fits in what is left.
	const taken = replyBudget - large*3/2
	budget.TryAcquire(taken)
	conn := must.Get(r.Connect(ListenerAuth{}, grpc.WithStaticStreamWindowSize(64<<10)))(t)
	defer conn.Close()
	unread := func() grpc.ClientStream {
		call := must.Get(conn.NewStream(ctx, &grpc.StreamDesc{}, v1.ServerService_GetDefaultPolicy_FullMethodName))(t)
		r.must(call.SendMsg(&v1.GetDefaultPolicyRequest{}))
		return call
	}
	sent := unread()
	r.until(func() bool { return !free(budget, large) })
	waiting := unread()
	r.until(func() bool { return !free(budget, 1) }) // which is so only while one waits
	must.Get(v1.NewServerServiceClient(r.keyed).GetServer(ctx, &v1.GetServerRequest{}))(t)
	must.Get(v1.NewServerServiceClient(r.operator).GetDefaultPolicy(t.Context(), &v1.GetDefaultPolicyRequest{}))(t)

	// The one that waits has kept no reply, so it has the later policy.
	setPolicy("y")
	budget.Release(taken)
	for want, call := range map[string]grpc.ClientStream{"x": sent, "y": waiting} {
		reply := &v1.GetDefaultPolicyResponse{}
		if r.must(call.RecvMsg(reply)); !strings.HasSuffix(reply.Policy, want) {
			t.Errorf("a reply is not the policy %s", want)
		}
	}
	r.until(func() bool { return free(budget, replyBudget) })
}

func TestOnlySomeRequestsMayBeLate(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	_, keyed := r.key()
	for method, c := range map[string]struct {
		ctx  context.Context
		late *semaphore.Weighted
	}{
		v1.ServerService_GetServer_FullMethodName: {keyed, r.limits.named(access.DefaultTenant).late},
		healthv1.Health_Check_FullMethodName:      {t.Context(), r.lateStrangers},
	} {
		t.Run(method, func(t *testing.T) {
			t.Parallel()
			c.late.TryAcquire(maxLate - 1)
			ctx, cancel := context.WithCancel(c.ctx)
			ended := make(chan error)
			for range 2 {
				silent := must.Get(r.keyed.NewStream(ctx, &grpc.StreamDesc{}, method))(t)
				go func() { ended <- silent.RecvMsg(&emptypb.Empty{}) }()
			}
			if err := <-ended; status.Code(err) != codes.Canceled || free(c.late, 1) {
				t.Errorf("the one too many got %v, and the other is counted: %v", err, !free(c.late, 1))
			}
			must.Do(t, r.keyed.Invoke(ctx, method, &emptypb.Empty{}, &emptypb.Empty{}))
			cancel()
			<-ended
			r.until(func() bool { return free(c.late, 1) })
		})
	}
}

func TestEveryErrorGetsAReasonAndKeepsTheHostsTextFromTenants(t *testing.T) {
	onHost := errors.New("/var/lib/x")
	for _, c := range []struct {
		err    error
		reason *fault.Reason
	}{
		{onHost, fault.HostFailed},
		{fmt.Errorf("write: %w", fault.DiskFull.Wrap(onHost, "full")), fault.DiskFull},
		{status.Error(codes.NotFound, "in the guest"), fault.NotFound},
		{fmt.Errorf("wait: %w", context.DeadlineExceeded), fault.Timeout},
	} {
		for _, operator := range []bool{false, true} {
			reply, _ := statusOf(c.err, operator)
			if fault.Of(reply.Err()) != c.reason || strings.Contains(reply.Message(), "/var") != (operator && errors.Is(c.err, onHost)) {
				t.Errorf("%v became %v", c.err, reply.Proto())
			}
		}
	}
}
