package session

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"glovebox/daemon/fault"
	"glovebox/daemon/quota"
	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
)

// expectation is what a client may rely on about one session.
type expectation struct {
	// disk has the last write that was acknowledged, and those tried since.
	disk []string
	// memory is the same, as long as the session is in this generation.
	memory     []string
	generation uint32
	// mayLose is set once something has happened that may cost the memory.
	mayLose bool
}

// walker makes random calls and faults.
type walker struct {
	*rig
	random   *rand.Rand
	sessions map[string]*expectation
	// ids keeps their order, which the seed fixes.
	ids []string
}

func TestRandomOperationsAndFailures(t *testing.T) {
	seeds := uint64(3)
	if os.Getenv("GLOVEBOX_TEST_LONG") == "1" {
		seeds = 100
	}
	for seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := &walker{rig: newRig(t), random: rand.New(rand.NewPCG(seed, 0)), sessions: map[string]*expectation{}}
			for i := range 80 {
				w.takeStep(fmt.Sprint("v", i))
			}
			for _, s := range w.Live() {
				must.Do(t, s.Kill(w.ctx, "the test ended"))
			}
			w.wantConsistent()
		})
	}
}

func (w *walker) add(s *Session, e expectation) {
	w.sessions[s.id], w.ids = &e, append(w.ids, s.id)
}

func (w *walker) takeStep(value string) {
	if len(w.ids) == 0 {
		w.add(w.create(nil), expectation{disk: []string{""}, memory: []string{""}, generation: 1})
	}
	id := w.ids[w.random.IntN(len(w.ids))]
	failing, crash := w.random.IntN(2) == 0, w.random.IntN(2) == 0
	if failing {
		w.failAt(1+w.random.IntN(9), crash)
	}
	writes := w.random.IntN(2) == 0
	w.world.writesOnRun.Store(writes)
	// A resume that fails after its VM has written must give the memory up.
	w.sessions[id].mayLose = w.sessions[id].mayLose || failing && writes && w.get(id).record().Snapshot != ""
	name, err := w.operate(w.get(id), value, failing)
	w.t.Logf("%s %s: failing %v, crash %v: %v", name, id, failing, crash, err)
	if err != nil && (!failing || errors.Is(err, context.DeadlineExceeded)) {
		w.t.Fatalf("%s failed: %v", name, err)
	}
	if failing && crash || w.random.IntN(10) == 0 {
		w.restart()
	}
	w.setBefore(nil)
	if name == "kill" {
		must.Do(w.t, w.get(id).Kill(w.ctx, "again"))
		w.ids = slices.DeleteFunc(w.ids, func(other string) bool { return other == id })
		delete(w.sessions, id)
	}
	w.wantConsistent()
	if len(w.ids) > 0 && w.random.IntN(3) == 0 {
		w.wantIntact(w.ids[w.random.IntN(len(w.ids))])
	}
}

func (w *walker) operate(s *Session, value string, failing bool) (name string, err error) {
	want := w.sessions[s.id]
	switch choice := w.random.IntN(16); {
	case choice < 3:
		want.disk, want.memory = append(want.disk, value), append(want.memory, value)
		if _, err = run(w.ctx, s, "", "write", value); err == nil {
			w.noteGeneration(s)
			want.disk, want.memory = []string{value}, []string{value}
		}
		return "write", err
	case choice < 4 || choice < 9 && s.record().State == running:
		return "pause", s.Pause(w.ctx)
	case choice < 9:
		return "resume", s.Resume(w.ctx, false, nil)
	case choice == 9 && s.record().info.State != apiRunning:
		want.mayLose = true
		return "cold resume", s.Resume(w.ctx, true, nil)
	case choice == 10:
		want.mayLose = want.mayLose || s.record().info.State == apiRunning
		w.killVM(s)
		return "VM crash", nil
	case choice == 11:
		defer w.Release()
		_, err := w.Drain(w.ctx, true)
		return "drain", err
	case choice == 12 && !failing && s.record().State == running:
		w.shortage.Store(int32(quota.NoSpace))
		w.awaitState(s, stalled)
		_, err := run(w.ctx, s, "", "read")
		w.wantFault(err, fault.DiskFull)
		w.shortage.Store(int32(quota.NoShortage))
		// The session first: once it runs, no round that saw the shortage is under way.
		for _, s := range append([]*Session{s}, w.Live()...) {
			w.eventually("the stall to end", func() bool {
				v, st := s.attachedVM()
				return v == nil || st == running && isJournaled(s) && !v.stalling.Load()
			})
		}
		return "stall", nil
	case len(w.ids) > 4:
		return "kill", s.Kill(w.ctx, "the test killed it")
	case choice == 13:
		created, err := w.Create(w.ctx, operator, &v1.CreateSessionRequest{})
		if err == nil {
			w.add(created, expectation{disk: []string{""}, memory: []string{""}, generation: 1})
		}
		return "create", err
	}
	forks, err := s.Fork(w.ctx, 2, "")
	for _, fork := range forks {
		copied := *want
		copied.disk, copied.memory = slices.Clone(want.disk), slices.Clone(want.memory)
		w.add(fork, copied)
	}
	return "fork", err
}

// noteGeneration fails if the session has lost its memory for no cause.
func (w *walker) noteGeneration(s *Session) {
	want, info := w.sessions[s.id], s.Info()
	if info.Generation != want.generation {
		if !want.mayLose {
			w.t.Fatalf("session %s lost its memory: %s", s.id, s.record().Loss)
		}
		want.memory = append(want.memory, "")
	}
	want.generation, want.mayLose = info.Generation, false
}

func (w *walker) wantIntact(id string) {
	s, want := w.get(id), w.sessions[id]
	got := must.Get(run(w.ctx, s, "", "read"))(w.t)
	w.noteGeneration(s)
	for _, memory := range want.memory {
		for _, disk := range want.disk {
			if got == "memory="+memory+" disk="+disk+" prepared=true" {
				want.memory, want.disk = []string{memory}, []string{disk}
				return
			}
		}
	}
	w.t.Fatalf("session %s says %q, want %+v", id, got, want)
}

// wantConsistent lets the engine sweep, and then compares its memory with the
// store, the journal, the ledger and the host.
func (w *walker) wantConsistent() {
	for _, s := range w.Live() {
		// A crash can leave a copy that runs, of a fork that failed.
		if w.sessions[s.id] == nil || len(w.ids) == 0 {
			must.Do(w.t, s.Kill(w.ctx, "no client knows of it"))
		}
	}
	var vms, files int
	var usage quota.Usage
	for _, s := range w.Live() {
		must.Do(w.t, s.exclusively(w.ctx, locked.reconcile))
		r, stored := s.record(), must.Get(storedRecord(w.ctx, w.cfg.Store, "", s.id))(w.t)
		states := w.states(s.id)
		if r.malformed() != "" || stored.State != r.State || !proto.Equal(stored.info, r.info) || !proto.Equal(states[len(states)-1], r.stateChange()) {
			w.t.Fatalf("session %s is %s (%s), stored as %s, with the journal %v", s.id, r.State, r.malformed(), stored.State, states)
		}
		files++
		usage.Sessions, usage.DiskBytes = usage.Sessions+1, usage.DiskBytes+defaultDisk
		if r.State == running {
			vms++
			usage.VMs, usage.VCPUs, usage.MemoryBytes = usage.VMs+1, usage.VCPUs+1, usage.MemoryBytes+defaultMemory
		} else if r.Snapshot != "" {
			files++
			usage.PausedMemoryBytes += quota.Allocated(s.dir().Snapshot(r.Snapshot))
		}
	}
	must.Do(w.t, errors.Join(w.finishEnding(w.ctx), w.machines.Housekeep(w.ctx)))
	found := must.Get(filepath.Glob(filepath.Join(w.cfg.StateDir, "sessions", "*", "*")))(w.t)
	if w.world.count() != vms || len(found) != files || w.Usage("") != usage {
		w.t.Fatalf("want %d VMs, %d files and %+v; found %d, %q and %+v", vms, files, usage, w.world.count(), found, w.Usage(""))
	}
}
