package journal

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"glovebox/daemon/fault"
	"glovebox/daemon/store"
	"glovebox/daemon/store/storetest"
	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
)

func openWith(t *testing.T, tenant string, sessions ...string) *Journal {
	j := open(t, t.TempDir())
	for _, id := range sessions {
		storetest.AddSession(t, j.store, tenant, id, v1.SessionState_SESSION_STATE_RUNNING)
	}
	return j
}

func used(t *testing.T, j *Journal, tenant string) uint64 {
	bytes, _, err := j.store.JournalUsage(t.Context(), tenant)
	must.Do(t, err)
	return bytes
}

func TestAFullJournalTakesEventsAndIsFreedWithItsSession(t *testing.T) {
	j, ctx := openWith(t, "acme", "old", "new"), t.Context()
	storetest.SetJournalQuota(t, j.store, "acme", 1<<20)
	must.Do(t, j.Append(ctx, "new", notice("small")))
	must.Do(t, j.CheckRoom(ctx, "acme"))
	before := used(t, j, "acme")
	for range 5 {
		must.Do(t, j.Append(ctx, "old", notice(strings.Repeat("x", 300<<10))))
	}
	if err := j.CheckRoom(ctx, "acme"); !errors.Is(err, fault.JournalFull) || !strings.Contains(err.Error(), "1.5 MiB of its quota of 1.0 MiB") {
		t.Errorf("got %v", err)
	}
	must.Do(t, j.CheckRoom(ctx, "default"))

	must.Do(t, j.store.Write(ctx, func(tx *store.Tx) error { return tx.DropJournal("old") }))
	must.Do(t, j.Append(ctx, "old", notice("late")))
	must.Do(t, j.store.PurgeJournals(ctx))
	if after := used(t, j, "acme"); after != before || len(all(t, j, "old")) != 0 || len(all(t, j, "new")) != 1 {
		t.Errorf("%d bytes are counted, and %d were before", after, before)
	}
}

func TestAForkGetsTheStepsUpToItsMoment(t *testing.T) {
	j, ctx := openWith(t, "acme", "parent", "child"), t.Context()
	step := func(s *v1.AgentEvent) *v1.Event { return &v1.Event{Kind: &v1.Event_Agent{Agent: s}} }
	message := step(&v1.AgentEvent{RequestId: "r", Step: &v1.AgentEvent_UserMessage{UserMessage: &v1.UserMessage{}}})
	must.Do(t, j.Append(ctx, "parent", message))
	want := []*v1.Event{notice("its own"), message}
	for i := range 7 {
		want = append(want, notice(fmt.Sprint(i, strings.Repeat("x", 100<<10))))
		must.Do(t, j.Append(ctx, "parent", want[len(want)-1], &v1.Event{Kind: &v1.Event_Network{}}))
	}
	want = append(want, step(&v1.AgentEvent{Step: &v1.AgentEvent_RunEnded{RunEnded: &v1.RunEnded{}}}))
	must.Do(t, j.Append(ctx, "parent", want[len(want)-1]))

	storetest.SetJournalQuota(t, j.store, "acme", 2<<20)
	if err := j.CheckRoomForCopies(ctx, "acme", "parent", 2); !errors.Is(err, fault.JournalFull) {
		t.Errorf("with no room for two: %v", err)
	}
	must.Do(t, j.CheckRoomForCopies(ctx, "acme", "parent", 1))
	moment := must.Get(j.store.Timeline(ctx, "parent", must.Get(j.End(ctx, "parent"))(t)))(t)
	charge := must.Get(j.store.StepBytes(ctx, "parent"))(t)
	must.Do(t, errors.Join(j.Append(ctx, "parent", notice("too late")), j.Append(ctx, "child", want[0])))
	before := used(t, j, "acme")
	must.Do(t, j.CopySteps(ctx, "acme", moment, "child"))

	got := all(t, j, "child")
	if len(got) != len(want) || used(t, j, "acme") != before+charge {
		t.Fatalf("the fork has %d events, and is charged %d for %d", len(got), used(t, j, "acme")-before, charge)
	}
	for i := range want {
		if want[i].Offset = uint64(i); !proto.Equal(got[i], want[i]) {
			t.Errorf("event %d is %.100v", i, got[i])
		}
	}
	if _, err := j.store.RequestedStep(ctx, "child", "r"); !errors.Is(err, store.ErrNotFound) {
		t.Errorf("the parent's request id in the fork: %v", err)
	}
}
