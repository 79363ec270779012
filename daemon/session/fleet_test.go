package session

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"glovebox/daemon/fault"
	"glovebox/daemon/objects"
	"glovebox/daemon/quota"
	"glovebox/daemon/store"
	"glovebox/daemon/store/storetest"
	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/backend"
)

func TestMain(m *testing.M) { backend.Main(m) }

// pair is a fleet of two fake hosts, on a real database and a real object store.
type pair [2]*rig

func newPair(t *testing.T, tweaks ...func(*Config)) (p pair) {
	t.Parallel()
	url, s3 := backend.SharedPostgres(t), backend.SharedS3(t)
	for i := range p {
		id, other := fmt.Sprint("host-", i), fmt.Sprint("host-", 1-i)
		s := storetest.OpenFleet(t, url, id)
		files := must.Get(objects.Open(s, objects.Location{URL: s3.URL + "/" + t.Name(), AccessKey: s3.AccessKey, SecretKey: s3.SecretKey}, []byte("key")))(t)
		p[i] = newRigOn(t, s, t.TempDir(), append(tweaks, func(c *Config) {
			c.Fleet = &Fleet{Host: id, Objects: files, Choose: func(context.Context, string, quota.Usage) (string, error) { return other, nil }}
		})...)
	}
	return p
}

// lose has the fleet take a host's sessions, whose VMs it leaves as they are.
func (p pair) lose(i int) {
	r, s := p[i], p[1-i].cfg.Store
	must.Get(s.Join(r.ctx, store.Member{ID: r.cfg.Fleet.Host, Role: store.RoleHost, Takeover: -time.Second}))(r.t)
	for _, at := range must.Get(s.Stranded(r.ctx, 100))(r.t) {
		if at.Host == r.cfg.Fleet.Host {
			must.Do(r.t, s.Write(r.ctx, func(tx *store.Tx) error { _, err := tx.TakeOver(at, p[1-i].cfg.Fleet.Host); return err }))
		}
	}
}

func (r *rig) setQuota(q *v1.Quota) {
	must.Do(r.t, r.cfg.Store.Write(r.ctx, func(tx *store.Tx) error { return tx.PutTenant(&v1.Tenant{Name: DefaultTenant, Quota: q}) }))
}

func TestAMoveKeepsMemoryStateAndGeneration(t *testing.T) {
	p := newPair(t)
	a, b := p[0], p[1]
	active, resting, dead := a.create(nil), a.create(nil), a.create(nil)
	for _, s := range []*Session{active, resting, dead} {
		a.write(s, s.id)
	}
	must.Do(t, resting.Pause(a.ctx))
	a.killVM(dead)
	a.awaitState(dead, stopped)
	if moved := must.Get(a.Evacuate(a.ctx))(t); moved != 3 || a.world.count() != 0 || len(a.directories()) != 0 {
		t.Fatalf("%d moved, and the host has %d VMs and %v", moved, a.world.count(), a.directories())
	}
	_, err := a.Get(a.ctx, "", active.id)
	a.wantFault(err, fault.Moved)
	a.wantFault(active.Kill(a.ctx, "late"), fault.Moved)
	a.wantFault(a.cfg.Journal.Append(a.ctx, active.id, &v1.Event{}), fault.Moved)

	b.eventually("the running one to wake by itself", func() bool { s := b.live(active.id); return s != nil && s.record().State == running })
	b.wantState(b.get(resting.id), paused)
	if got := b.directories(); !slices.Equal(got, []string{active.id}) {
		t.Errorf("the host fetched %v", got)
	}
	b.wantHolds(b.get(active.id), active.id, active.id)
	b.wantHolds(b.get(resting.id), resting.id, resting.id)
	b.wantHolds(b.get(dead.id), "", dead.id)
	if generation := b.get(active.id).Info().Generation; generation != 1 {
		t.Errorf("the generation is %d", generation)
	}
}

func TestALostHostsSessionsGoBackToTheirUploads(t *testing.T) {
	p := newPair(t)
	a, b := p[0], p[1]
	uploaded, never, resting := a.create(nil), a.create(nil), a.create(nil)
	say := func(steps ...*v1.AgentEvent) {
		for _, step := range steps {
			must.Do(t, a.cfg.Journal.Append(a.ctx, uploaded.id, &v1.Event{Kind: &v1.Event_Agent{Agent: step}}))
		}
	}
	call := func(input string) {
		say(&v1.AgentEvent{Checkpoint: &v1.Checkpoint{Generation: 1}, Step: &v1.AgentEvent_ToolStarted{ToolStarted: &v1.ToolCall{Tool: "bash", Input: input}}})
		must.Get(run(a.ctx, uploaded, input, "write", input))(t)
		say(&v1.AgentEvent{Step: &v1.AgentEvent_ToolResult{ToolResult: &v1.ToolResult{}}})
	}
	say(&v1.AgentEvent{Step: &v1.AgentEvent_TaskStarted{TaskStarted: &v1.TaskStarted{}}})
	call("kept")
	must.Do(t, uploaded.upload(a.ctx))
	call("undone")
	a.write(resting, "all")
	must.Do(t, resting.Pause(a.ctx))
	p.lose(0)

	_, err := run(a.ctx, uploaded, "", "write", "by the old copy")
	a.wantFault(err, fault.Moved)
	s := b.get(uploaded.id)
	b.wantHolds(s, "kept", "kept")
	_, err = run(b.ctx, s, "undone", "write", "again")
	b.wantFault(err, fault.VMLost)
	i := slices.IndexFunc(b.events(s.id), func(e *v1.Event) bool { return e.GetAgent().GetUndone() != "" })
	if told := b.events(s.id)[i].GetAgent().GetUndone(); !strings.Contains(told, "bash undone") || strings.Contains(told, "kept") || s.Info().Generation != 2 {
		t.Errorf("in generation %d the model was told %q", s.Info().Generation, told)
	}
	if info := b.get(never.id).Info(); info.State != apiEnded || !strings.Contains(info.Reason, "host was lost") {
		t.Errorf("a session with no upload is %v", info)
	}
	if b.wantHolds(b.get(resting.id), "all", "all"); b.get(resting.id).Info().Generation != 1 {
		t.Error("a paused session lost a generation")
	}
	if a.restart(); a.world.count() != 0 || len(a.directories()) != 0 {
		t.Errorf("the host came back with %d VMs and %v", a.world.count(), a.directories())
	}
}

func TestAFencedHostCarriesOnIfItIsStillTheOwner(t *testing.T) {
	a := newPair(t)[0]
	s := a.create(nil)
	a.write(s, "x")
	must.Do(t, a.Fence(a.ctx))
	g := a.world.guest(s.vm.ID())
	if a.world.mu.Lock(); g.isRunningLocked() {
		t.Error("the VM runs")
	}
	a.world.mu.Unlock()
	a.restart()
	a.wantHolds(a.get(s.id), "x", "x")
}

func TestRacingHostsNeverPassAQuota(t *testing.T) {
	p := newPair(t)
	race := func(want int32, n int, do func(r *rig, i int) error) {
		t.Helper()
		var all sync.WaitGroup
		var done atomic.Int32
		for i := range n {
			all.Go(func() {
				if err := do(p[i%2], i); err == nil {
					done.Add(1)
				} else if fault.Of(err) != fault.OverQuota {
					t.Error(err)
				}
			})
		}
		if all.Wait(); done.Load() != want {
			t.Fatalf("%d of %d succeeded, want %d", done.Load(), n, want)
		}
	}
	p[0].setQuota(&v1.Quota{Sessions: 6})
	race(6, 24, func(r *rig, _ int) error { _, err := r.Create(r.ctx, operator, &v1.CreateSessionRequest{}); return err })
	all := append(p[0].Live(), p[1].Live()...)
	race(6, 6, func(r *rig, i int) error { return all[i].Pause(r.ctx) })
	p[0].setQuota(&v1.Quota{Vcpus: 2})
	race(2, 6, func(r *rig, i int) error { return all[i].Resume(r.ctx, false, nil) })
	p[0].setQuota(&v1.Quota{SnapshotBytes: 1})
	race(0, 6, func(r *rig, i int) error { _, err := all[i].Snapshot(r.ctx, ""); return err })
	race(6, 6, func(r *rig, i int) error { return all[i].Kill(r.ctx, "done") })
	if c := must.Get(p[0].cfg.Store.Charges(p[0].ctx, DefaultTenant))(t); c != (store.Charges{Tenant: c.Tenant}) {
		t.Errorf("still charged: %+v", c)
	}
}

func TestAFullHostPassesAWakeOnAndTheCacheIsBounded(t *testing.T) {
	p := newPair(t, func(c *Config) { c.Limits.VCPUs = 1 })
	a, b := p[0], p[1]
	s := a.create(nil)
	a.write(s, "x")
	saved := must.Get(s.Snapshot(a.ctx, "named"))(t)
	must.Do(t, s.Pause(a.ctx))
	other := a.create(nil)
	must.Do(t, a.trimCache(a.ctx))
	if len(a.directories()) != 3 {
		t.Errorf("a cache with room has %v", a.directories())
	}
	a.cfg.Fleet.CacheBytes = 1
	if must.Do(t, a.trimCache(a.ctx)); !slices.Equal(a.directories(), []string{other.id}) {
		t.Errorf("a full cache has %v", a.directories())
	}
	a.wantFault(s.Resume(a.ctx, false, nil), fault.Moved)
	b.wantHolds(b.get(s.id), "x", "x")
	must.Do(t, b.get(s.id).Kill(b.ctx, "done"))
	b.wantHolds(must.Get(b.Create(b.ctx, operator, &v1.CreateSessionRequest{FromSnapshot: "named"}))(t), "x", "x")
	must.Do(t, a.removeSnapshot(saved.Id))
	if must.Do(t, b.trimCache(b.ctx)); slices.Contains(b.directories(), saved.Id) {
		t.Error("a snapshot that another host removed is still here")
	}
}

// Whatever step fails, a session has what it was last known to have, or after a loss what was last uploaded.
func TestRandomMovesLossesAndFailures(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			p, random := newPair(t), rand.New(rand.NewPCG(seed, 18))
			at, id := 0, p[0].create(nil).id
			p[0].write(p[0].get(id), "0")
			saved := must.Get(p[0].get(id).Snapshot(p[0].ctx, ""))(t).Id
			must.Do(t, p[0].get(id).upload(p[0].ctx))
			now, stored := "0", "0"
			for round := 1; round <= 40; round++ {
				r := p[at]
				s, op := r.get(id), random.IntN(7)
				// A wake that fails may lose the memory, as on one host, so no failure is injected into one.
				must.Do(t, s.Resume(r.ctx, false, nil))
				r.wantHolds(s, now, now)
				now = fmt.Sprint(round)
				r.write(s, now)
				if failing := []string{"upload the files", "hand the session over", "store the memory", "copy the disk"}; random.IntN(3) == 0 {
					r.failStep(failing[random.IntN(len(failing))])
				}
				var err error
				switch op {
				case 0, 1:
					if err = s.Pause(r.ctx); err == nil && op == 1 {
						must.Do(t, s.evictIfPaused())
					}
				case 2:
					err = s.upload(r.ctx)
				case 3:
					if _, err = r.Evacuate(r.ctx); err == nil {
						at = 1 - at
					} else if strings.Contains(fmt.Sprint(err), "hand the session over") {
						stored = now
					}
				case 4:
					if err = r.rewind(s, saved); err == nil {
						now = "0"
					}
				case 5:
					r.restart()
					err = errInjected
				case 6:
					p.lose(at)
					r.restart()
					at, now = 1-at, stored
				}
				if r.setBefore(nil); err == nil {
					stored = now
				} else if !errors.Is(err, errInjected) {
					t.Fatalf("round %d, operation %d: %v", round, op, err)
				}
				if n := p[1-at].world.count(); n != 0 {
					t.Fatalf("round %d, operation %d: the other host has %d VMs", round, op, n)
				}
			}
		})
	}
}
