package store_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/daemon/store"
	"glovebox/daemon/store/storetest"
	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/backend"
)

func TestMain(m *testing.M) { backend.Main(m) }

const (
	running = v1.SessionState_SESSION_STATE_RUNNING
	ended   = v1.SessionState_SESSION_STATE_ENDED
	// odd is text that a caller can send, and that SQL, JSON or PostgreSQL might take for more.
	odd = "a?1;'\"\\u0000\\ é\x00"
)

// db is a store whose helpers fail the test.
type db struct {
	*store.Store
	t *testing.T
}

// onBoth is the contract: a test must pass alike on each kind of store.
func onBoth(t *testing.T, test func(*testing.T, db)) {
	t.Run("sqlite", func(t *testing.T) { test(t, db{storetest.Open(t, t.TempDir()), t}) })
	t.Run("postgres", func(t *testing.T) { test(t, db{storetest.OpenFleet(t, backend.SharedPostgres(t), "h"), t}) })
}

func (s db) write(fn func(*store.Tx) error) {
	s.t.Helper()
	must.Do(s.t, s.Write(s.t.Context(), fn))
}

func sessionRow(tenant, id string, state v1.SessionState) store.Session {
	return store.Session{Info: &v1.Session{Id: id, Tenant: tenant, State: state, Spec: &v1.SessionSpec{}}, Detail: []byte(`{"shape":{"vmm":"v1","image_digest":"d1"},"x":"\u0000"}`)}
}

func (s db) addSessions(tenant string, ids ...string) {
	s.t.Helper()
	s.write(func(tx *store.Tx) (err error) {
		for _, id := range ids {
			err = errors.Join(err, tx.InsertSession(sessionRow(tenant, id, running), "h", store.Origin{}))
		}
		return err
	})
}

func (s db) append(session string, events ...*v1.Event) {
	s.t.Helper()
	s.write(func(tx *store.Tx) error { return tx.AppendEvents(session, must.Get(store.EncodeEvents(events))(s.t)) })
}

func same(t *testing.T, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func missing[T any](_ T, err error) bool { return errors.Is(err, store.ErrNotFound) }

func TestContractSessions(t *testing.T) {
	onBoth(t, func(t *testing.T, s db) {
		ctx := t.Context()
		var ids []string
		for i := range 300 {
			ids = append(ids, fmt.Sprint("s", i))
		}
		s.addSessions("default", ids...)
		s.addSessions("other", "o")
		list := func(f store.SessionFilter, limit int) (got []string) {
			must.Do(t, s.ListSessions(ctx, f, func(row store.Session) bool { got = append(got, row.Info.Id); return len(got) < limit }))
			return got
		}
		same(t, list(store.SessionFilter{Tenant: "default"}, 1000), ids)
		same(t, list(store.SessionFilter{NewestFirst: true}, 200), slices.Concat([]string{"o"}, reversed(ids[101:])))

		over := sessionRow("default", "s1", ended)
		over.Info.EndTime, over.PausedMemoryBytes = timestamppb.New(time.Unix(100, 0)), 1<<40
		s.write(func(tx *store.Tx) error { return tx.UpdateSession(over) })
		same(t, list(store.SessionFilter{Tenant: "default", States: []v1.SessionState{ended, 99, -1}}, 10), []string{"s1"})
		same(t, must.Get(s.EndedSessionsOf(ctx, "h"))(t)[0].PausedMemoryBytes, uint64(1<<40))
		same(t, len(must.Get(s.ExpiredSessions(ctx, time.Now(), true))(t)), 0)
		s.write(func(tx *store.Tx) error { return tx.DisownSession("s1") })
		same(t, must.Get(s.ExpiredSessions(ctx, time.Now(), true))(t), []string{"s1"})
		same(t, len(must.Get(s.ExpiredSessions(ctx, time.Now(), false))(t)), 0)
		same(t, []bool{must.Get(s.SessionIsOwned(ctx, "s1"))(t), must.Get(s.SessionIsOwned(ctx, "s2"))(t)}, []bool{false, true})
		s.write(func(tx *store.Tx) error { return tx.DeleteSession("s1") })
		same(t, []bool{missing(s.Session(ctx, "s1")), missing(s.Session(ctx, odd)), missing(s.Session(ctx, "\xff"))}, []bool{true, true, true})

		s.write(func(tx *store.Tx) error {
			return errors.Join(tx.InsertSession(sessionRow("default", "k", running), "h", store.Origin{IdempotencyKey: odd, ForkRequest: odd}), tx.FinishForks(odd, 1))
		})
		same(t, must.Get(s.SessionByKey(ctx, "default", odd))(t).Info.Id, "k")
		forks, count, err := s.Forks(ctx, odd)
		same(t, []any{forks, count, err}, []any{[]string{"k"}, uint32(1), nil})
		s.write(func(tx *store.Tx) error { return tx.ClearOrigin("k") })
		same(t, missing(s.SessionByKey(ctx, "default", odd)), true)

		s.write(func(tx *store.Tx) error {
			return errors.Join(tx.InsertVM("z", "h", "s2", []byte(`{"vmm":"v2"}`)), tx.InsertVM("a", "h", "s3", []byte(`{"vmm":"v1"}`)), tx.InsertVM("b", "h", "", []byte("{}")), tx.DeleteVM("b"))
		})
		same(t, must.Get(s.VMs(ctx, "h"))(t), []string{`{"vmm":"v2"}`, `{"vmm":"v1"}`})
		same(t, slices.Sorted(slices.Values(must.Get(s.VMMsInUse(ctx))(t))), []string{"v1", "v2"})
		s.write(func(tx *store.Tx) error { return tx.ChangeOwner("h", "i") })
		same(t, must.Get(s.Owners(ctx))(t), []string{"i"})
		same(t, len(must.Get(s.SessionsOf(ctx, "i"))(t)), 301)
	})
}

func reversed(all []string) []string {
	all = slices.Clone(all)
	slices.Reverse(all)
	return all
}

func step(e *v1.AgentEvent) *v1.Event { return &v1.Event{Kind: &v1.Event_Agent{Agent: e}} }

func offsets(events []*v1.Event) (all []uint64) {
	for _, e := range events {
		all = append(all, e.Offset)
	}
	return all
}

func TestContractJournals(t *testing.T) {
	onBoth(t, func(t *testing.T, s db) {
		ctx := t.Context()
		s.addSessions("default", "a", "fork")
		network := func() *v1.Event { return &v1.Event{Kind: &v1.Event_Network{Network: &v1.NetworkEvent{Host: odd}}} }
		s.append("a", network(), step(&v1.AgentEvent{RequestId: odd, Step: &v1.AgentEvent_TaskStarted{TaskStarted: &v1.TaskStarted{Task: &v1.Task{Model: "m"}}}}),
			step(&v1.AgentEvent{Step: &v1.AgentEvent_UserMessage{UserMessage: &v1.UserMessage{Text: "go"}}}))
		late := []*v1.Event{
			step(&v1.AgentEvent{External: true, Checkpoint: &v1.Checkpoint{Generation: 7}, Step: &v1.AgentEvent_ToolStarted{ToolStarted: &v1.ToolCall{Id: "c"}}}), network(),
		}
		for range 40 {
			late = append(late, step(&v1.AgentEvent{Step: &v1.AgentEvent_Notice{Notice: "n"}}))
		}
		s.append("a", late...)
		same(t, []uint64{late[0].Offset, must.Get(s.NextOffset(ctx, "a"))(t)}, []uint64{3, 45})
		agent, net := store.KindOf(late[0]), store.KindOf(late[1])
		same(t, offsets(must.Get(s.Events(ctx, store.EventQuery{Session: "a", Kinds: []int{net}, Limit: 9, Bytes: 1 << 20}))(t)), []uint64{0, 4})
		same(t, offsets(must.Get(s.Events(ctx, store.EventQuery{Session: "a", Offset: 2, Kinds: []int{agent, net}, Limit: 3, Bytes: 1 << 20}))(t)), []uint64{2, 3, 4})
		same(t, must.Get(s.OffsetOfLast(ctx, store.EventQuery{Session: "a", Kinds: []int{agent, net}, Limit: 2}))(t), uint64(43))
		count, _, err := s.MeasureEvents(ctx, store.EventQuery{Session: "a", Limit: 5, Bytes: 1})
		same(t, []any{count, err}, []any{1, nil})
		same(t, must.Get(s.LastEvent(ctx, "a", net))(t).GetNetwork().Host, odd)
		same(t, must.Get(s.RequestedStep(ctx, "a", odd))(t).Offset, uint64(1))
		same(t, offsets(must.Get(s.ExternalCall(ctx, "a", "c"))(t)), []uint64{3})
		same(t, must.Get(s.LastCallGeneration(ctx, "a", store.Now))(t), uint32(7))
		same(t, must.Get(s.TaskSummary(ctx, sessionRow("default", "a", running).Info, 10))(t), &v1.TaskSummary{Running: true, Model: "m", Prompt: "go", Usage: &v1.TokenUsage{}})

		s.append("a", &v1.Event{Kind: &v1.Event_Rewound{Rewound: &v1.Snapshot{Offset: 41}}})
		timeline, steps := must.Get(s.Timeline(ctx, "a", store.Now))(t), 0
		must.Do(t, s.Conversation(ctx, timeline, func(*v1.Event) { steps++ }))
		same(t, []any{steps, must.Get(s.InRun(ctx, timeline))(t)}, []any{38, true})

		same(t, must.Get(s.CopySteps(ctx, "default", "a", "fork", 0, 5))(t), uint64(4))
		same(t, []any{missing(s.RequestedStep(ctx, "fork", odd)), offsets(must.Get(s.ExternalCall(ctx, "fork", "c"))(t))}, []any{true, []uint64{2}})
		forkBytes := must.Get(s.StepBytes(ctx, "fork"))(t)
		storetest.SetJournalQuota(t, s.Store, "default", 1<<40)
		s.write(func(tx *store.Tx) error { return errors.Join(tx.DeleteSession("a"), tx.DropJournal("a")) })
		must.Do(t, s.PurgeJournals(ctx))
		used, quota, err := s.JournalUsage(ctx, "default")
		same(t, []any{used, quota, err, must.Get(s.NextOffset(ctx, "a"))(t), must.Get(s.JournalTenant(ctx, "fork"))(t)}, []any{forkBytes, uint64(1 << 40), nil, uint64(0), "default"})
	})
}

func TestContractProcessesAndNames(t *testing.T) {
	onBoth(t, func(t *testing.T, s db) {
		ctx := t.Context()
		s.addSessions("default", "a", "b")
		position := store.GatewayPosition{Sequence: 9, Openings: map[uint64]uint64{3: 4}}
		s.write(func(tx *store.Tx) error {
			got := []bool{must.Get(tx.AddProcess("a", "p", 1))(t), must.Get(tx.AddProcess("a", "p", 2))(t), must.Get(tx.AddProcess("a", "q", 1))(t),
				must.Get(tx.ExitProcess("a", "p"))(t), must.Get(tx.ExitProcess("a", "p"))(t)}
			same(t, got, []bool{true, false, true, true, false})
			return errors.Join(tx.CopyProcesses("a", "b"), tx.ReviveProcesses("b", []string{"p", "r"}, 2), tx.SaveName("a", 2, "x"), tx.SaveName("a", 2, "y"),
				tx.CopyNames("a", "b"), tx.SaveGatewayPosition("b", store.GatewayPosition{}), tx.SaveGatewayPosition("b", position), tx.DisownSession("a"))
		})
		same(t, [][]string{must.Get(s.RunningProcesses(ctx, "b", 1))(t), must.Get(s.RunningProcesses(ctx, "b", 2))(t), must.Get(s.Names(ctx, "b"))(t), must.Get(s.Names(ctx, "a"))(t)},
			[][]string{{"q"}, {"p", "r"}, {"", "", "y"}, nil})
		same(t, []any{must.Get(s.ProcessGeneration(ctx, "b", "p"))(t), must.Get(s.HasProcesses(ctx, "a"))(t), must.Get(s.GatewayPosition(ctx, "b"))(t)}, []any{uint32(2), false, position})
	})
}

func TestContractKeysAndWhatGoesWithThem(t *testing.T) {
	onBoth(t, func(t *testing.T, s db) {
		ctx, soon, past := t.Context(), time.Now().Add(time.Hour), timestamppb.New(time.Unix(1, 0))
		s.addSessions("default", "a")
		key := &v1.Key{Id: "k", Tenant: "default", Scope: v1.Scope_SCOPE_READ, Label: "é'", CreateTime: past}
		public, private := &v1.Link{Id: "z", SessionId: "a", Public: true}, &v1.Link{Id: "y", SessionId: "a", Port: 80}
		s.write(func(tx *store.Tx) error {
			return errors.Join(tx.AddKey(key, []byte{0}), tx.AddKey(&v1.Key{Id: "old", Tenant: "default", ExpireTime: past}, []byte{1}),
				tx.AddKey(&v1.Key{Id: "bound", Tenant: "default", SessionId: "a"}, []byte{2}), tx.DeleteExpiredKeys(),
				tx.AddSignIn([]byte("1"), "k", soon, 2), tx.AddSignIn([]byte("2"), "k", soon.Add(1), 2), tx.AddSignIn([]byte("3"), "k", soon.Add(2), 2),
				tx.AddLink(public, nil, ""), tx.AddLink(private, []byte("t"), "k"), tx.AddLink(&v1.Link{Id: "x", SessionId: "a", ExpireTime: past}, nil, ""))
		})
		same(t, must.Get(s.Keys(ctx, "default", ""))(t), []*v1.Key{key})
		same(t, []any{must.Get(s.Keys(ctx, "default", "a"))(t)[0].Id, must.Get(s.KeyByHash(ctx, []byte{0}))(t), must.Get(s.KeyOfSignIn(ctx, []byte("3")))(t)}, []any{"bound", key, key})
		same(t, missing(s.KeyOfSignIn(ctx, []byte("1"))), true)
		same(t, must.Get(s.Links(ctx, "a"))(t), []*v1.Link{public, private})
		same(t, []*v1.Link{must.Get(s.LinkToPort(ctx, "a", 80, []byte("t")))(t), must.Get(s.LinkToPort(ctx, "a", 81, []byte("t")))(t)}, []*v1.Link{private, public})
		must.Do(t, errors.Join(s.AddE2BGrant(ctx, "a", "k"), s.AddE2BGrant(ctx, "a", "k"), s.PutE2BPause(ctx, "a", false), s.PutE2BPause(ctx, "a", true)))
		grants := func() (all []string) {
			must.Do(t, s.E2BGrants(ctx, func(session, key string) bool { all = append(all, session+key); return true }))
			return all
		}
		same(t, []any{grants(), must.Get(s.E2BPause(ctx, "a"))(t)}, []any{[]string{"ak"}, true})
		s.write(func(tx *store.Tx) error {
			same(t, []any{must.Get(tx.CountKeys("default", ""))(t), must.Get(tx.CountLinks("a"))(t), must.Get(tx.DeleteSignIn([]byte("2")))(t)}, []any{1, 2, true})
			same(t, []any{missing(tx.DeleteKey("other", "k", nil)), must.Get(tx.DeleteKey("", odd, []byte{0}))(t)}, []any{true, "k"})
			return tx.DeleteLink("z")
		})
		must.Do(t, s.DeleteE2BPause(ctx, "a"))
		same(t, []any{len(grants()), missing(s.KeyByID(ctx, "k")), missing(s.KeyOfSignIn(ctx, []byte("3"))), missing(s.Link(ctx, "a", "y")), missing(s.E2BPause(ctx, "a"))}, []any{0, true, true, true, true})
	})
}

func TestContractTenantsTakeTheirRecordsWithThem(t *testing.T) {
	onBoth(t, func(t *testing.T, s db) {
		ctx, want := t.Context(), []string{"a-b", "a_a", "ab", "default"}
		for i := range 200 {
			want = append(want, fmt.Sprintf("t%03d", i))
		}
		s.write(func(tx *store.Tx) (err error) {
			for _, name := range reversed(want) {
				err = errors.Join(err, tx.PutTenant(&v1.Tenant{Name: name}))
			}
			must.Get(tx.PutSecret("ab", "b", []byte("1")))(t)
			must.Get(tx.PutSecret("ab", "C", []byte("1")))(t)
			same(t, []any{must.Get(tx.PutSecret("ab", "b", []byte("2")))(t).Version, must.Get(tx.CountOtherSecrets("ab", "b"))(t), must.Get(tx.HasSecrets())(t)}, []any{uint64(2), 1, true})
			return err
		})
		var got []string
		must.Do(t, s.Tenants(ctx, "", func(t *v1.Tenant) bool { got = append(got, t.Name); return true }))
		same(t, []any{got, must.Get(s.Secrets(ctx, "ab"))(t)[0].Name, must.Get(s.SealedSecret(ctx, "ab", "b"))(t)}, []any{want, "C", []byte("2")})

		s.addSessions("ab", "a")
		s.append("a", step(&v1.AgentEvent{}))
		spent := &v1.SessionTokenUsage{SessionId: "a", Model: "m", Tokens: &v1.TokenUsage{InputTokens: 1 << 33, OutputTokens: 1, CostUsd: 0.25}}
		must.Do(t, errors.Join(s.AddTokens(ctx, "ab", spent, time.Unix(7200, 0)), s.AddTokens(ctx, "ab", spent, time.Unix(7201, 0)), s.AddTokens(ctx, "ab", spent, time.Unix(0, 0))))
		same(t, must.Get(s.TokenUsage(ctx, store.TokenQuery{Tenant: "ab", Since: time.Unix(3600, 0), Limit: 5}))(t)[0].Tokens, &v1.TokenUsage{InputTokens: 1 << 34, OutputTokens: 2, CostUsd: 0.5})
		same(t, must.Get(s.TokensSpent(ctx, "ab"))(t), uint64(3<<33+3))
		for i := range store.MaxBuilds + 1 {
			must.Do(t, s.PutBuild(ctx, "ab", &v1.BuildRecord{SessionId: fmt.Sprint(i), StartTime: timestamppb.New(time.Unix(int64(i), 0))}, nil))
		}
		must.Do(t, s.PutBuild(ctx, "ab", &v1.BuildRecord{SessionId: "a", StartTime: timestamppb.Now()}, []byte{0, 255}))
		record, log, err := s.Build(ctx, "ab", "a")
		same(t, []any{record.GetFailure(), log, err, len(must.Get(s.Builds(ctx, "ab"))(t))}, []any{"", []byte{0, 255}, nil, store.MaxBuilds})

		s.write(func(tx *store.Tx) error {
			same(t, []any{must.Get(tx.CountUnfinishedSessions("ab"))(t), must.Get(tx.DeleteSecret("ab", "C"))(t)}, []any{uint32(1), true})
			return errors.Join(tx.DeleteTenant("ab"), tx.PutTenant(&v1.Tenant{Name: "ab"}))
		})
		must.Do(t, s.PurgeJournals(ctx))
		journal, _, err := s.JournalUsage(ctx, "ab")
		same(t, []any{journal, err, must.Get(s.TokensSpent(ctx, "ab"))(t), len(must.Get(s.Builds(ctx, "ab"))(t)), len(must.Get(s.Secrets(ctx, "ab"))(t)), must.Get(s.NextOffset(ctx, "a"))(t)},
			[]any{uint64(0), nil, uint64(0), 0, 0, uint64(0)})
	})
}

func TestContractSnapshots(t *testing.T) {
	onBoth(t, func(t *testing.T, s db) {
		ctx := t.Context()
		s.addSessions("default", "a")
		row := func(id, name string) store.Snapshot {
			return store.Snapshot{Tenant: "default", Detail: []byte("{}"), Info: &v1.Snapshot{Id: id, Name: name, SessionId: "a", Step: new(uint32(1))}}
		}
		s.write(func(tx *store.Tx) error {
			same(t, []bool{must.Get(tx.InsertSnapshot(row("1", "n")))(t), must.Get(tx.InsertSnapshot(row("2", "n")))(t), must.Get(tx.InsertSnapshot(row("3", "")))(t),
				must.Get(tx.InsertSnapshot(row("4", "")))(t)}, []bool{true, false, true, true})
			return errors.Join(tx.FinishSnapshot(row("1", "n")), tx.FinishSnapshot(row("3", "")), tx.ResizeSnapshot("3", 1<<40))
		})
		ids := func(f store.SnapshotFilter) (all string) {
			for _, row := range must.Get(s.Snapshots(ctx, f))(t) {
				all += row.Info.Id
			}
			return all
		}
		same(t, []string{ids(store.SnapshotFilter{State: store.SnapshotReady, Session: "a", Tenant: "default"}), ids(store.SnapshotFilter{State: store.SnapshotReady, Named: true, Limit: 1}),
			ids(store.SnapshotFilter{State: store.SnapshotMaking})}, []string{"13", "1", "4"})
		same(t, []any{must.Get(s.Snapshot(ctx, "default", "3"))(t).Info.SizeBytes, missing(s.Snapshot(ctx, "other", "n"))}, []any{uint64(1<<40 + 2), true})
		named := must.Get(s.Snapshot(ctx, "default", "n"))(t)
		s.write(func(tx *store.Tx) error { return errors.Join(tx.DropSnapshot(named), tx.DeleteSnapshot("4")) })
		same(t, []any{ids(store.SnapshotFilter{State: store.SnapshotRemoving}), ids(store.SnapshotFilter{State: store.SnapshotMaking}), missing(s.Snapshot(ctx, "default", "n"))}, []any{"1", "", true})
	})
}

func TestContractWebhookMessages(t *testing.T) {
	onBoth(t, func(t *testing.T, s db) {
		ctx := t.Context()
		s.addSessions("default", "a")
		s.write(func(tx *store.Tx) error {
			must.Get(tx.AddWebhook("default", &v1.Webhook{Id: "z", Types: []string{"session.ended"}}, []byte("s"), 2))(t)
			must.Get(tx.AddWebhook("default", &v1.Webhook{Id: "y", Types: []string{"run.ended"}}, []byte("s"), 2))(t)
			return nil
		})
		end := func() *v1.Event {
			return &v1.Event{Kind: &v1.Event_StateChanged{StateChanged: &v1.StateChanged{State: ended}}}
		}
		s.append("a", end(), end(), end())
		same(t, must.Get(s.DueWebhooks(ctx, time.Now()))(t), []string{"z"})
		due := must.Get(s.DueMessages(ctx, "z", time.Now(), 9))(t)
		must.Do(t, errors.Join(s.SettleMessage(ctx, due[0], "", time.Time{}), s.SettleMessage(ctx, due[1], "later", time.Now().Add(time.Hour)),
			s.SettleMessage(ctx, due[2], "never", time.Time{}), s.SettleMessage(ctx, due[2], "never", time.Time{})))
		hook := must.Get(s.Webhooks(ctx, "default"))(t)[0]
		same(t, fmt.Sprint(hook.Id, hook.Waiting, hook.Dropped, hook.LastError), "z1 1never")
		same(t, []int{len(must.Get(s.DueWebhooks(ctx, time.Now()))(t)), must.Get(s.DueMessages(ctx, "z", time.Now().Add(2*time.Hour), 9))(t)[0].Attempts}, []int{0, 1})
		s.write(func(tx *store.Tx) error { same(t, must.Get(tx.DeleteWebhook("default", "z"))(t), true); return nil })
	})
}

// What counts and then adds must not let two writers take the last place, and a journal has no holes.
func TestContractRacingWriters(t *testing.T) {
	onBoth(t, func(t *testing.T, s db) {
		s.addSessions("default", "a")
		var all sync.WaitGroup
		var hooks, secrets, tenants atomic.Int32
		count := func(n *atomic.Int32, fn func(*store.Tx) (bool, error)) {
			all.Go(func() {
				var did bool
				if err := s.Write(t.Context(), func(tx *store.Tx) (err error) { did, err = fn(tx); return err }); err != nil {
					t.Error(err)
				} else if did {
					n.Add(1)
				}
			})
		}
		for i := range 24 {
			count(&hooks, func(tx *store.Tx) (bool, error) {
				return tx.AddWebhook("default", &v1.Webhook{Id: fmt.Sprint(i)}, []byte("s"), 3)
			})
			count(&secrets, func(tx *store.Tx) (bool, error) {
				if n, err := tx.CountOtherSecrets("default", ""); err != nil || n >= 3 {
					return false, err
				}
				_, err := tx.PutSecret("default", fmt.Sprint(i), []byte("s"))
				return true, err
			})
			count(&tenants, func(tx *store.Tx) (bool, error) {
				return missing(tx.Tenant("new")), tx.PutTenant(&v1.Tenant{Name: "new"})
			})
			count(new(atomic.Int32), func(tx *store.Tx) (bool, error) {
				events, _ := store.EncodeEvents([]*v1.Event{step(&v1.AgentEvent{}), step(&v1.AgentEvent{})})
				return true, errors.Join(tx.Own("a"), tx.AppendEvents("a", events))
			})
		}
		all.Wait()
		same(t, []any{hooks.Load(), secrets.Load(), tenants.Load(), must.Get(s.NextOffset(t.Context(), "a"))(t)}, []any{int32(3), int32(3), int32(1), uint64(48)})
	})
}

func TestContractAFailureUndoesOnlyItsOwnChanges(t *testing.T) {
	onBoth(t, func(t *testing.T, s db) {
		put := func(name string, then func(*store.Tx) error) func(*store.Tx) error {
			return func(tx *store.Tx) error { return errors.Join(tx.PutTenant(&v1.Tenant{Name: name}), then(tx)) }
		}
		s.write(put("kept", func(tx *store.Tx) error {
			failure, fatal := tx.Try(put("tried", func(tx *store.Tx) error { return tx.AddKey(&v1.Key{Tenant: "nobody"}, []byte{1}) }))
			same(t, failure != nil, true)
			return fatal
		}))
		err := s.Write(t.Context(), put("panicked", func(*store.Tx) error { panic("oops") }))
		same(t, []bool{strings.Contains(fmt.Sprint(err), "oops"), missing(s.Tenant(t.Context(), "kept")), missing(s.Tenant(t.Context(), "tried")), missing(s.Tenant(t.Context(), "panicked"))},
			[]bool{true, false, true, true})
	})
}
