package session

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"glovebox/daemon/fault"
	"glovebox/daemon/journal"
	"glovebox/daemon/quota"
	"glovebox/daemon/store"
	"glovebox/daemon/store/storetest"
	"glovebox/internal/must"
	"glovebox/internal/wait"
	v1 "glovebox/proto/glovebox/v1"
)

var (
	operator    = Caller{Tenant: DefaultTenant, Operator: true}
	errInjected = errors.New("injected")
)

// rig is a daemon's engine on a real store and a fake host.
type rig struct {
	*Engine
	t     *testing.T
	cfg   Config
	world *world
	// ctx fails a call that hangs.
	ctx      context.Context
	quota    atomic.Pointer[v1.Quota]
	shortage atomic.Int32

	mu sync.Mutex // guards before
	// before, when set, sees each step and can fail it.
	before func(step string) error
}

func newRig(t *testing.T, tweaks ...func(*Config)) *rig {
	t.Parallel()
	dir := t.TempDir()
	return newRigOn(t, storetest.Open(t, dir), dir, tweaks...)
}

func newRigOn(t *testing.T, s *store.Store, dir string, tweaks ...func(*Config)) *rig {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	r := &rig{t: t, ctx: ctx, world: &world{t: t, stateDir: dir, guests: map[string]*fakeGuest{}}}
	r.world.agentVersion.Store(2)
	r.cfg = Config{
		Store: s, Journal: journal.New(s, hclog.NewNullLogger()), Tenants: r, StateDir: dir, Daemon: true, Step: r.step,
		Limits: Limits{MemoryBytes: 1 << 50, VCPUs: 1 << 20, DiskBytes: 1 << 50, MinFreeBytes: 1},
	}
	for _, tweak := range tweaks {
		tweak(&r.cfg)
	}
	r.open()
	t.Cleanup(func() {
		defer cancel()
		must.Do(t, r.Close())
		r.world.kill(func(string, *fakeGuest) bool { return true })
	})
	return r
}

func (r *rig) Tenant(_ context.Context, name string) (*v1.Tenant, error) {
	return &v1.Tenant{Name: name, Quota: r.quota.Load()}, nil
}

func (r *rig) step(name string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.before == nil {
		return nil
	}
	return r.before(name)
}

func (r *rig) setBefore(before func(step string) error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.before = before
}

// failAt fails the nth step from now. With crash, nothing after it succeeds either.
func (r *rig) failAt(n int, crash bool) {
	r.setBefore(func(string) error {
		if n--; n == 0 || crash && n < 0 {
			return errInjected
		}
		return nil
	})
}

func (r *rig) failStep(name string) {
	r.setBefore(func(step string) error {
		if step == name {
			return errInjected
		}
		return nil
	})
}

func (r *rig) open() {
	e := must.Get(newEngine(r.cfg))(r.t)
	e.machines = &fakeMachines{world: r.world, engine: e}
	e.shortage = func() (quota.Shortage, time.Duration) { return quota.Shortage(r.shortage.Load()), 2 * time.Millisecond }
	e.hasReflinks = func() bool { return true }
	r.Engine = e
	must.Do(r.t, e.start(r.ctx))
	if r.cfg.Fleet != nil {
		e.Welcome(func(*Session) {})
	}
}

// restart ends any failure that was set, between the two engines.
func (r *rig) restart() {
	must.Do(r.t, r.Close())
	r.setBefore(nil)
	r.open()
}

func (r *rig) create(spec *v1.SessionSpec) *Session {
	r.t.Helper()
	return must.Get(r.Create(r.ctx, operator, &v1.CreateSessionRequest{Spec: spec}))(r.t)
}

func (r *rig) get(id string) *Session {
	r.t.Helper()
	return must.Get(r.Get(r.ctx, "", id))(r.t)
}

func run(ctx context.Context, s *Session, id string, argv ...string) (string, error) {
	var out strings.Builder
	err := s.Attach(ctx, &v1.AttachProcessRequest{ProcessId: id, Spec: &v1.ProcessSpec{Argv: argv}}, func(m *v1.AttachProcessResponse) error {
		out.Write(m.GetOutput().GetData())
		return nil
	})
	return out.String(), err
}

func (r *rig) write(s *Session, value string) {
	r.t.Helper()
	must.Get(run(r.ctx, s, "", "write", value))(r.t)
}

func (r *rig) wantHolds(s *Session, memory, disk string) {
	r.t.Helper()
	if got, err := run(r.ctx, s, "", "read"); got != "memory="+memory+" disk="+disk+" prepared=true" {
		r.t.Fatalf("the guest says %q (%v), want the memory %q and the disk %q", got, err, memory, disk)
	}
}

func (r *rig) wantState(s *Session, want state) {
	r.t.Helper()
	if got := s.record(); got.State != want {
		r.t.Fatalf("the session is %s (%s), want %s", got.State, got.info.Reason, want)
	}
}

func (r *rig) wantFault(err error, want *fault.Reason) {
	r.t.Helper()
	if fault.Of(err) != want {
		r.t.Fatalf("got %v (%v), want %v", fault.Of(err), err, want)
	}
}

func (r *rig) eventually(what string, done func() bool) {
	r.t.Helper()
	if wait.Poll(r.ctx, func() (bool, error) { return done(), nil }) != nil {
		r.t.Fatalf("gave up waiting for %s", what)
	}
}

func (r *rig) awaitState(s *Session, want state) {
	r.t.Helper()
	r.eventually(string(want), func() bool { return s.record().State == want && isJournaled(s) })
}

func (r *rig) killVM(s *Session) {
	r.world.kill(func(_ string, g *fakeGuest) bool { return g.dir == s.dir() })
}

func (r *rig) events(id string) (all []*v1.Event) {
	for {
		page := must.Get(r.cfg.Journal.Read(r.ctx, id, uint64(len(all)), 1000))(r.t)
		if all = append(all, page...); len(page) == 0 {
			return all
		}
	}
}

// states returns the changes of state in a session's journal.
func (r *rig) states(id string) (changes []*v1.StateChanged) {
	for _, event := range r.events(id) {
		if event.GetStateChanged() != nil {
			changes = append(changes, event.GetStateChanged())
		}
	}
	return changes
}

func (r *rig) rewind(s *Session, snapshot string) error {
	to, err := s.FindSnapshot(r.ctx, Target{Snapshot: snapshot})
	if err != nil {
		return err
	}
	return s.Rewind(r.ctx, to, func(rewound, restored *v1.Event) []*v1.Event { return []*v1.Event{rewound, restored} })
}

func (r *rig) removeSnapshot(id string) error {
	return r.Snapshots().Remove(r.ctx, must.Get(r.Snapshots().Get(r.ctx, DefaultTenant, id))(r.t))
}

func (r *rig) listSnapshots() []*v1.Snapshot {
	return must.Get(r.Snapshots().List(r.ctx, DefaultTenant, &v1.ListSnapshotsRequest{}, 2000))(r.t).Snapshots
}
