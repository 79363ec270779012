package store_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/daemon/fault"
	"glovebox/daemon/store"
	"glovebox/daemon/store/storetest"
	"glovebox/internal/must"
	"glovebox/internal/wait"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/backend"
)

func execSQL(t *testing.T, url, statement string) {
	t.Helper()
	conn := must.Get(pgx.Connect(t.Context(), url))(t)
	defer conn.Close(t.Context())
	must.Get(conn.Exec(t.Context(), statement))(t)
}

func TestReplicasMigrateAtOnceAndReadTheNextFormat(t *testing.T) {
	at := store.Postgres{URL: backend.SharedPostgres(t), Connections: 1}
	open := func() error {
		s, err := store.OpenPostgres(t.Context(), at)
		if err == nil {
			_, err = s.Tenant(t.Context(), "default")
			s.Close()
		}
		return err
	}
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() {
			if err := open(); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	execSQL(t, at.URL, "UPDATE format SET number = number + 1")
	must.Do(t, open())
	execSQL(t, at.URL, "UPDATE format SET oldest_reader = number")
	if err := open(); !strings.Contains(fmt.Sprint(err), "upgrade Glovebox") {
		t.Errorf("a format that it cannot read gave %v", err)
	}
	at.URL = "postgres://user:hunter2@bad host"
	if err := open(); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("a bad URL gave %v", err)
	}
}

// cutAtCommit passes connections on to the server. While cuts is above zero, one that commits is closed before the answer.
func cutAtCommit(t *testing.T, direct string, cuts *atomic.Int32) (proxied string, stop func()) {
	u, dir := must.Get(url.Parse(direct))(t), t.TempDir()
	l := must.Get(net.Listen("unix", filepath.Join(dir, ".s.PGSQL.5432")))(t)
	var stopped atomic.Bool
	go func() {
		for {
			client, err := l.Accept()
			if err != nil {
				return
			}
			server, _ := net.Dial("unix", filepath.Join(u.Query().Get("host"), ".s.PGSQL.5432"))
			go io.Copy(client, server) //nolint:errcheck // it ends with either side
			go func() {
				defer server.Close()
				defer client.Close()
				for buffer := make([]byte, 64<<10); ; {
					n, err := client.Read(buffer)
					if strings.HasSuffix(string(buffer[:n]), "commit\x00") && cuts.Add(-1) >= 0 {
						client.Close()
					}
					if err != nil || stopped.Load() {
						return
					}
					_, _ = server.Write(buffer[:n])
				}
			}()
		}
	}()
	stop = func() { stopped.Store(true); l.Close() }
	t.Cleanup(stop)
	return "postgres://glovebox@" + u.Path + "?host=" + dir, stop
}

func TestAWriteWhoseCommitIsNotAnsweredHappensOnce(t *testing.T) {
	var cuts atomic.Int32
	url, stop := cutAtCommit(t, backend.SharedPostgres(t), &cuts)
	s := db{must.Get(store.OpenPostgres(t.Context(), store.Postgres{URL: url, Host: "h", Connections: 1, Patience: time.Minute}))(t), t}
	defer s.Close()
	s.addSessions("default", "a")
	cuts.Store(2)
	s.append("a", step(&v1.AgentEvent{}))
	same(t, []any{cuts.Load(), must.Get(s.NextOffset(t.Context(), "a"))(t)}, []any{int32(-1), uint64(1)})

	impatient := storetest.OpenFleet(t, url, "h")
	stop()
	if _, err := impatient.Tenant(t.Context(), "default"); !errors.Is(err, fault.DatabaseDown) {
		t.Errorf("with no database, a read gave %v", err)
	}
	fenced := errors.New("fenced")
	time.AfterFunc(50*time.Millisecond, func() { s.GiveUp(fenced) })
	if err := s.Write(t.Context(), func(*store.Tx) error { return nil }); !errors.Is(err, fenced) {
		t.Errorf("a write that waited gave %v", err)
	}
}

func TestOnlyALostHostLosesItsSessionsAndThenCannotWrite(t *testing.T) {
	ctx, url := t.Context(), backend.SharedPostgres(t)
	old, next := db{storetest.OpenFleet(t, url, "h"), t}, db{storetest.OpenFleet(t, url, "i"), t}
	member := store.Member{ID: "h", Role: store.RoleHost, Boot: "1", Lease: time.Hour, Takeover: 2 * time.Hour}
	term := must.Get(old.Join(ctx, member))(t)
	must.Do(t, old.Renew(ctx, member, term, &v1.Host{Vmm: "qemu"}))
	old.addSessions("default", "a")
	old.append("a", &v1.Event{Kind: &v1.Event_ApprovalRequested{ApprovalRequested: &v1.Approval{Id: "q", ExpireTime: timestamppb.New(time.Now().Add(time.Hour))}}})
	at := must.Get(next.Placement(ctx, "a"))(t)
	takeOver := func() (moved bool) {
		next.write(func(tx *store.Tx) (err error) { moved, err = tx.TakeOver(at, "i"); return err })
		return moved
	}
	state := func() v1.HostState { return must.Get(next.Members(ctx, store.RoleHost))(t)[0].State }
	clone := member
	clone.Boot = "2"
	_, err := next.Join(ctx, clone)
	same(t, []any{state(), takeOver(), errors.Is(err, store.ErrIDTaken), must.Get(next.SessionOfApproval(ctx, "default", "q"))(t)}, []any{v1.HostState_HOST_STATE_READY, false, true, "a"})

	execSQL(t, url, "UPDATE members SET lease_end = now()")
	same(t, []any{state(), takeOver(), errors.Is(old.Renew(ctx, member, term, nil), store.ErrLeaseEnded), must.Get(next.HostHasTenant(ctx, "h", "default"))(t)},
		[]any{v1.HostState_HOST_STATE_FENCED, false, true, false})
	execSQL(t, url, "UPDATE members SET lost_at = now()")
	same(t, must.Get(next.Stranded(ctx, 9))(t), []store.Placement{at})
	same(t, []any{state(), takeOver(), takeOver(), must.Get(next.Arriving(ctx, "i"))(t), len(must.Get(next.Approvals(ctx, "default", "", 9))(t))},
		[]any{v1.HostState_HOST_STATE_LOST, true, false, []string{"a"}, 0})

	for name, write := range map[string]func(*store.Tx) error{
		"the journal": func(tx *store.Tx) error { return tx.Own("a") },
		"the record":  func(tx *store.Tx) error { return tx.UpdateSession(sessionRow("default", "a", ended)) },
		"a name":      func(tx *store.Tx) error { return tx.SaveName("a", 0, "x") },
		"a move":      func(tx *store.Tx) error { return tx.HandOver("a", 1, "j") },
		"a snapshot": func(tx *store.Tx) error {
			_, err := tx.InsertSnapshot(store.Snapshot{Info: &v1.Snapshot{SessionId: "a"}})
			return err
		},
	} {
		if err := old.Write(ctx, write); !errors.Is(err, fault.Moved) {
			t.Errorf("the old host's write of %s gave %v", name, err)
		}
	}
	must.Do(t, next.ForgetMembers(ctx, 0))
	same(t, len(must.Get(next.Members(ctx, store.RoleHost))(t)), 0)
}

func TestChangesAreSeenOnceWhateverTheOrderOfTheirCommits(t *testing.T) {
	ctx, s := t.Context(), db{storetest.OpenFleet(t, backend.SharedPostgres(t), "h"), t}
	s.addSessions("default", "slow")
	s.addSessions("default", "quick")
	change := func() []*v1.Event {
		return []*v1.Event{{Kind: &v1.Event_StateChanged{StateChanged: &v1.StateChanged{}}}}
	}
	cursor := must.Get(s.ChangesSoFar(ctx))(t)
	next := func() (ids []string) {
		from := cursor
		cursor = must.Get(s.ChangesSoFar(ctx))(t)
		for _, c := range must.Get(s.Changes(ctx, "default", from, cursor, 9))(t) {
			ids = append(ids, c.GetSession().Id)
		}
		return ids
	}
	s.write(func(tx *store.Tx) error {
		err := tx.AppendEvents("slow", must.Get(store.EncodeEvents(change()))(t))
		s.append("quick", change()...)
		same(t, next(), []string{"quick"})
		return err
	})
	same(t, [][]string{next(), next()}, [][]string{{"slow"}, nil})
}

func TestAReplicaLeadsUntilItsLeaseEnds(t *testing.T) {
	ctx, s := t.Context(), storetest.OpenFleet(t, backend.SharedPostgres(t), "")
	must.Get(s.Join(ctx, store.Member{ID: "z", Role: store.RoleAPI, Lease: time.Hour, Takeover: time.Hour}))(t)
	must.Get(s.Join(ctx, store.Member{ID: "y", Role: store.RoleAPI, Lease: time.Millisecond, Takeover: time.Hour}))(t)
	must.Get(s.Join(ctx, store.Member{ID: "x", Role: store.RoleAPI, Lease: time.Hour, Takeover: time.Hour}))(t)
	leader, _, err := s.Leader(ctx)
	same(t, []any{leader, err}, []any{"z", nil})
	must.Do(t, s.Leave(ctx, "z"))
	must.Do(t, wait.Poll(ctx, func() (bool, error) { leader, _, err := s.Leader(ctx); return leader == "x", err }))
}

func TestAnImportLeavesNoColumnBehind(t *testing.T) {
	// The fleet numbers and counts these anew, takes tenants one by one, and gets no VM.
	want := "journal_usage.bytes journal_usage.max_bytes journal_usage.tenant sessions.sequence snapshots.sequence " +
		"tenants.body tenants.name vms.folder vms.id vms.owner vms.record"
	if got := strings.Join(must.Get(storetest.Open(t, t.TempDir()).ColumnsNotImported(t.Context()))(t), " "); got != want {
		t.Errorf("an import leaves out %s, want %s", got, want)
	}
}
