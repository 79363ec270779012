package session

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/daemon/fault"
	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
)

// watch returns a reader that takes a change only when next is called.
func (r *rig) watch(tenant string) (next func() (*change, error)) {
	ctx, cancel := context.WithCancel(r.ctx)
	r.t.Cleanup(cancel)
	changes, ended := make(chan *change), make(chan error, 1)
	go func() {
		ended <- r.Watch(ctx, tenant, func(c *change) error {
			select {
			case changes <- c:
			case <-ctx.Done():
			}
			return ctx.Err()
		})
	}()
	return func() (*change, error) {
		select {
		case c := <-changes:
			return c, nil
		case err := <-ended:
			return nil, err
		}
	}
}

func TestWatchGivesTheCurrentStateAndThenEachChange(t *testing.T) {
	r := newRig(t)
	want := func(next func() (*change, error), lines ...string) {
		t.Helper()
		for _, line := range lines {
			c, got := must.Get(next())(t), "current"
			if s := c.GetSession(); s != nil {
				got = fmt.Sprint(s.Spec.Labels["name"], " ", strings.TrimPrefix(s.State.String(), "SESSION_STATE_"), s.Spec.Env["hidden"])
			} else if q := c.GetApprovalRequested(); q != nil {
				got = "ask " + q.Host
			} else if a := c.GetApprovalAnswered(); a != nil {
				got = fmt.Sprint("allow ", a.Allow)
			}
			if got != line {
				t.Fatalf("got %q, want %q", got, line)
			}
		}
	}
	spec := func(name string) *v1.SessionSpec {
		return &v1.SessionSpec{Labels: map[string]string{"name": name}, Env: map[string]string{"hidden": "!"}, ApprovalTimeout: durationpb.New(time.Hour)}
	}
	must.Do(t, r.create(spec("gone")).Kill(r.ctx, "done"))
	id := r.create(spec("a")).id
	r.restart()
	a, early, stranger := r.get(id), r.watch(DefaultTenant), r.watch("other")
	want(early, "a RUNNING", "current")
	want(stranger, "current")

	go a.Ask(r.ctx, &v1.Approval{Host: "example.com", Port: 443})
	want(early, "ask example.com")
	late := r.watch(DefaultTenant)
	want(late, "a RUNNING", "ask example.com", "current")
	must.Do(t, r.Answer(r.ctx, DefaultTenant, &v1.ApprovalAnswer{ApprovalId: r.Approvals("", "")[0].Id, Allow: true}))
	must.Do(t, a.Pause(r.ctx))
	must.Do(t, r.create(spec("b")).Kill(r.ctx, "done"))
	for _, next := range []func() (*change, error){early, late} {
		want(next, "allow true", "a PAUSED", "b STARTING", "b RUNNING", "b ENDED")
	}
	must.Get(r.Create(r.ctx, Caller{Tenant: "other"}, &v1.CreateSessionRequest{Spec: spec("theirs")}))(t)
	want(stranger, "theirs STARTING")
	r.restart()
	_, err := early()
	r.wantFault(err, fault.Stopping)
}

func TestASlowWatcherHoldsLittleAndDelaysNoOne(t *testing.T) {
	r := newRig(t)
	slow, quick := r.watch(DefaultTenant), r.watch(DefaultTenant)
	must.Get(slow())(t)
	must.Get(quick())(t)
	large := &v1.Approval{Id: "q", Subject: strings.Repeat("x", 1<<20)}
	for range 40 {
		r.watchers.approvalRequested(DefaultTenant, large)
		must.Get(quick())(t)
		r.watchers.with(DefaultTenant, func(tenant *watchedTenant) {
			for reader := range tenant.readers {
				if len(reader.backlog)<<20 > maxWatchBacklog {
					t.Errorf("%d MiB wait for one reader", len(reader.backlog))
				}
			}
		})
	}
	var err error
	for err == nil {
		_, err = slow()
	}
	r.wantFault(err, fault.TooSlow)
}
