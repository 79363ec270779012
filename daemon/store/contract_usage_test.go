package store_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/daemon/store"
	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
)

func TestContractUsageIsCutToItsPeriodAndOutlivesItsSessions(t *testing.T) {
	onBoth(t, testUsage)
}

func testUsage(t *testing.T, s db) {
	ctx := t.Context()
	at := func(second int64) time.Time { return time.Unix(1_000_000+second, 0) }
	must.Do(t, s.Write(ctx, func(tx *store.Tx) error {
		for id, team := range map[string]string{"a": "red", "b": "red", "c": strings.Repeat("x", 300)} {
			spec := &v1.SessionSpec{Vcpus: 2, MemoryBytes: 512 << 20, Labels: map[string]string{"team": team, "odd": odd}}
			info := &v1.Session{Id: id, Tenant: "default", CreateTime: timestamppb.New(at(10)), Spec: spec}
			must.Do(t, tx.InsertSession(store.Session{Info: info, Detail: []byte("{}")}, "", store.Origin{}))
		}
		for _, u := range []store.VMUsage{
			{Session: "a", VM: "pooled", Since: at(0), Until: at(30)}, {Session: "a", VM: "pooled", Since: at(0), Until: at(20)},
			{Session: "a", VM: "resumed", Since: at(50), Until: at(60)}, {Session: "b", VM: "1", Since: at(10), Until: at(14)},
			{Session: "c", VM: "2", Since: at(10), Until: at(100)}, {Session: "template", VM: "3", Since: at(0), Until: at(100)},
		} {
			must.Do(t, tx.RecordUsage(u))
		}
		return tx.DeleteSession("b")
	}))
	want := func(text string, q store.MachineQuery) {
		t.Helper()
		q.Tenant, q.Limit = "default", 10
		var got string
		for _, u := range must.Get(s.MachineUsage(ctx, q))(t) {
			got += fmt.Sprintf("%s=%v/%v/%v ", u.Group, u.VmSeconds, u.VcpuSeconds, u.GibSeconds)
		}
		if got != text {
			t.Errorf("%+v: got %q, want %q", q, got, text)
		}
	}
	want("a=30/60/15 b=4/8/2 c=90/180/45 ", store.MachineQuery{Until: at(1 << 40)})
	want("=90/180/45 red=34/68/17 ", store.MachineQuery{Label: "team"})
	want("a=10/20/5 c=30/60/15 ", store.MachineQuery{Since: at(25), Until: at(55)})
	want("c=90/180/45 ", store.MachineQuery{From: "c"})
	must.Do(t, s.DeleteUsage(ctx, at(1000)))
	want("a=30/60/15 c=90/180/45 ", store.MachineQuery{})
	must.Do(t, s.Write(ctx, func(tx *store.Tx) error { return tx.DeleteTenant("default") }))
	want("", store.MachineQuery{})
}
