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

	"github.com/hashicorp/go-hclog"

	"glovebox/daemon/journal"
	"glovebox/daemon/store"
	"glovebox/daemon/store/storetest"
	"glovebox/internal/must"
	"glovebox/internal/wait"
	v1 "glovebox/proto/glovebox/v1"
)

// behindOneCommit queues writes, in order, while a commit is in progress. It
// returns the number of the commit in which each ended, from 1.
func behindOneCommit(t *testing.T, s *store.Store, writes ...func(ran func()) error) (commits []int, errs []error) {
	commits, errs = make([]int, len(writes)), make([]error, len(writes))
	count, held, release := 0, make(chan struct{}), make(chan struct{})
	s.BeforeCommit(func() {
		if count++; count == 1 {
			close(held)
			<-release
		}
	})
	var all sync.WaitGroup
	all.Go(func() { _ = s.Write(t.Context(), func(*store.Tx) error { return nil }) })
	<-held
	for i, write := range writes {
		all.Go(func() { errs[i] = write(func() { commits[i] = count }) })
		must.Do(t, wait.Poll(t.Context(), func() (bool, error) { return s.Waiting() == i+1, nil }))
	}
	close(release)
	all.Wait()
	return commits, errs
}

func TestWritesShareACommitAndFailAlone(t *testing.T) {
	s, refused := storetest.Open(t, t.TempDir()), errors.New("refused")
	put := func(name string, then func() error) func(func()) error {
		return func(ran func()) error {
			return s.Write(t.Context(), func(tx *store.Tx) error {
				ran()
				return errors.Join(tx.PutTenant(&v1.Tenant{Name: name}), then())
			})
		}
	}
	fine := func() error { return nil }
	commits, errs := behindOneCommit(t, s, put("a", fine), put("b", func() error { return refused }), put("c", func() error { panic("oops") }), put("e", fine))
	if !slices.Equal(commits, []int{1, 1, 1, 1}) || errs[0] != nil || !errors.Is(errs[1], refused) || !strings.Contains(fmt.Sprint(errs[2]), "oops") || errs[3] != nil {
		t.Errorf("commits %v, errors %v", commits, errs)
	}
	var names []string
	must.Do(t, s.Tenants(t.Context(), "", func(tenant *v1.Tenant) bool { names = append(names, tenant.Name); return true }))
	if !slices.Equal(names, []string{"a", "default", "e"}) {
		t.Errorf("the store has %v", names)
	}
}

func TestANeighbourPassesATenantsBacklog(t *testing.T) {
	s := storetest.Open(t, t.TempDir())
	write := func(tenant string, bytes int) func(func()) error {
		return func(ran func()) error {
			return s.WriteFor(t.Context(), tenant, bytes, func(*store.Tx) error { ran(); return nil })
		}
	}
	commits, errs := behindOneCommit(t, s, append(slices.Repeat([]func(func()) error{write("busy", 0)}, 100), write("quiet", 0))...)
	if must.Do(t, errors.Join(errs...)); commits[100] != 1 || !slices.IsSorted(commits[:100]) || commits[99] != 4 {
		t.Errorf("behind many writes, the commits were %v", commits)
	}
	large, small := write("busy", 4<<20), write("quiet", 200<<10)
	if commits, _ := behindOneCommit(t, s, large, large, large, small, small, small); !slices.Equal(commits, []int{1, 3, 4, 1, 2, 3}) {
		t.Errorf("behind large writes, the commits were %v", commits)
	}
}

// slowJournal is on a disk whose sync takes 5 ms longer than this one's.
func slowJournal(b *testing.B) (*store.Store, *journal.Journal) {
	s := storetest.Open(b, b.TempDir())
	s.BeforeCommit(func() { time.Sleep(5 * time.Millisecond) })
	return s, journal.New(s, hclog.NewNullLogger())
}

// appendSteps has new sessions of a tenant each append steps, one after another, for two seconds.
func appendSteps(b *testing.B, s *store.Store, j *journal.Journal, tenant string, sessions int) (each func() []time.Duration) {
	var all sync.WaitGroup
	var mu sync.Mutex
	var took []time.Duration
	text := strings.Repeat("x", 500)
	ids := make([]string, sessions)
	for i := range ids {
		ids[i] = fmt.Sprint(lastSession.Add(1))
		storetest.AddSession(b, s, tenant, ids[i], v1.SessionState_SESSION_STATE_RUNNING)
	}
	end := time.Now().Add(2 * time.Second)
	for _, id := range ids {
		all.Go(func() {
			for time.Now().Before(end) {
				start := time.Now()
				if err := j.Append(b.Context(), id, &v1.Event{Kind: &v1.Event_Agent{Agent: &v1.AgentEvent{Step: &v1.AgentEvent_Notice{Notice: text}}}}); err != nil {
					b.Error(err)
					return
				}
				mu.Lock()
				took = append(took, time.Since(start))
				mu.Unlock()
			}
		})
	}
	return func() []time.Duration { all.Wait(); return took }
}

var lastSession atomic.Int64

// BenchmarkGroupCommit reports how many times as many steps 64 sessions commit as one.
func BenchmarkGroupCommit(b *testing.B) {
	s, j := slowJournal(b)
	var one, many int
	for b.Loop() {
		one += len(appendSteps(b, s, j, "acme", 1)())
		many += len(appendSteps(b, s, j, "acme", 64)())
	}
	b.ReportMetric(float64(many)/float64(one), "64/1")
}

// BenchmarkNeighbourCommit reports a session's p99 beside 128 of another tenant that
// commit without a pause, over its quiet p99. Model loops commit with no call to pace.
func BenchmarkNeighbourCommit(b *testing.B) {
	s, j := slowJournal(b)
	var quiet, beside []time.Duration
	for b.Loop() {
		quiet = append(quiet, appendSteps(b, s, j, "quiet", 1)()...)
		done := appendSteps(b, s, j, "busy", 128)
		beside = append(beside, appendSteps(b, s, j, "quiet", 1)()...)
		done()
	}
	p99 := func(took []time.Duration) float64 { slices.Sort(took); return took[len(took)*99/100].Seconds() }
	b.ReportMetric(p99(beside)/p99(quiet), "busy/quiet")
}
