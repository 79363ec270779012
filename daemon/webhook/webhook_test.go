package webhook

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"glovebox/daemon/access"
	"glovebox/daemon/fault"
	"glovebox/daemon/journal"
	"glovebox/daemon/secrets"
	"glovebox/daemon/store"
	"glovebox/daemon/store/storetest"
	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
)

type rig struct {
	*Service
	t *testing.T
}

func newRig(t *testing.T) rig {
	dir := t.TempDir()
	db := storetest.Open(t, dir)
	storetest.AddSession(t, db, "default", "ours", v1.SessionState_SESSION_STATE_RUNNING)
	storetest.AddSession(t, db, "other", "theirs", v1.SessionState_SESSION_STATE_RUNNING)
	return rig{&Service{Store: db, Secrets: secrets.New(db, dir), Tenants: access.New(db), Logger: hclog.NewNullLogger()}, t}
}

func (r rig) endRuns(session string, count int) {
	events := make([]*v1.Event, count)
	for i := range events {
		events[i] = &v1.Event{Kind: &v1.Event_Agent{Agent: &v1.AgentEvent{Step: &v1.AgentEvent_RunEnded{RunEnded: &v1.RunEnded{}}}}}
	}
	must.Do(r.t, journal.New(r.Store, r.Logger).Append(r.t.Context(), session, events...))
}

func (r rig) want(waiting uint32, dropped uint64, failure string) {
	r.t.Helper()
	if got := must.Get(r.Store.Webhooks(r.t.Context(), "default"))(r.t)[0]; got.Waiting != waiting || got.Dropped != dropped ||
		!strings.Contains(got.LastError, failure) || failure == "" && got.LastError != "" {
		r.t.Errorf("got %v, want %d waiting, %d dropped and %q", got, waiting, dropped, failure)
	}
}

func TestRetriesOnScheduleAndGivesUp(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	ids, status := map[string]int{}, http.StatusFound
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		ids[request.Header.Get("Webhook-Id")]++
		http.Redirect(w, request, "/elsewhere", status)
	}))
	defer receiver.Close()
	address := strings.Replace(receiver.URL, "http://127.0.0.1", "localhost", 1)
	id := must.Get(r.Create(ctx, "default", &v1.CreateWebhookRequest{Url: "http://" + address}))(t).Webhook.Id
	r.endRuns("ours", 1)
	r.endRuns("theirs", 1)
	now := time.Now()
	must.Do(t, r.sendDue(ctx, id, now))
	r.want(1, 0, "a loopback address")

	must.Get(r.Tenants.UpdateTenant(ctx, &v1.Tenant{Name: "default", PolicyCeiling: fmt.Sprintf("{version: 1, network: {allow: [%q], private_ranges: [127.0.0.1]}}", address)},
		[]string{"policy_ceiling"}))(t)
	for _, delay := range retryDelays {
		now = now.Add(delay)
		must.Do(t, errors.Join(r.sendDue(ctx, id, now.Add(-time.Second)), r.sendDue(ctx, id, now)))
	}
	r.want(0, 1, "answered 302")

	status = http.StatusNoContent
	r.endRuns("ours", 1)
	must.Do(t, r.sendDue(ctx, id, now))
	if r.want(0, 1, ""); fmt.Sprint(ids) != "map[msg_ours_0:10 msg_ours_1:1]" {
		t.Errorf("the receiver got %v", ids)
	}
}

func TestLimits(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	create := func(types ...string) error {
		_, err := r.Create(ctx, "default", &v1.CreateWebhookRequest{Url: "https://example.com", Types: types})
		return err
	}
	must.Do(t, create())
	r.endRuns("ours", store.MaxWaitingMessages+2)
	r.want(store.MaxWaitingMessages, 2, "")
	for range maxPerTenant - 1 {
		must.Do(t, create("session.ended"))
	}
	id := must.Get(r.Store.Webhooks(ctx, "default"))(t)[0].Id
	if !errors.Is(create(), fault.OverLimit) || !errors.Is(create("typo"), fault.Invalid) || !errors.Is(r.Delete(ctx, "other", id), fault.NotFound) {
		t.Error("a ninth webhook, a type that is none or another tenant's removal was taken")
	}
	must.Do(t, r.Delete(ctx, "default", id))
	if due := must.Get(r.Store.DueMessages(ctx, id, time.Now(), 1))(t); len(due) > 0 {
		t.Errorf("a removed webhook still has %v", due)
	}
}
