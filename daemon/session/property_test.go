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
	// snapshots are those that were acknowledged, and not removed since.
	snapshots []saved
}

type saved struct {
	*v1.Snapshot
	holds expectation
}

func (e expectation) clone() expectation {
	e.disk, e.memory = slices.Clone(e.disk), slices.Clone(e.memory)
	return e
}

func TestRandomOperationsAndFailures(t *testing.T) {
	seeds := uint64(3)
	if os.Getenv("GLOVEBOX_TEST_LONG") == "1" {
		seeds = 100
	}
	for seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := &walker{rig: newRig(t), random: rand.New(rand.NewPCG(seed, 0)), sessions: map[string]*expectation{}}
			for i := range 120 {
				w.takeStep(fmt.Sprint("v", i))
			}
			for _, s := range w.Live() {
				must.Do(t, s.Kill(w.ctx, "the test ended"))
			}
			for _, s := range w.snapshots {
				if s.Name != "" {
					must.Do(t, w.removeSnapshot(s.Id))
				}
			}
			w.snapshots = nil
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
		w.failAt(1+w.random.IntN(14), crash)
	}
	writes := w.random.IntN(2) == 0
	w.world.writesOnRun.Store(writes)
	// A resume that fails after its VM has written must give the memory up.
	w.sessions[id].mayLose = w.sessions[id].mayLose || failing && writes && w.get(id).record().Snapshot != ""
	operate := w.operate
	if w.random.IntN(5) < 2 {
		operate = w.useSnapshots
	}
	name, err := operate(w.get(id), value, failing)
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
		w.snapshots = slices.DeleteFunc(w.snapshots, func(s saved) bool { return s.SessionId == id && s.Name == "" })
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
	forks, err := s.Fork(w.ctx, ForkOptions{Count: 2})
	for _, fork := range forks {
		w.add(fork, want.clone())
	}
	return "fork", err
}

func (w *walker) useSnapshots(s *Session, value string, failing bool) (name string, err error) {
	choice := w.random.IntN(8)
	if len(w.snapshots) == 0 || choice < 3 {
		info, err := s.Snapshot(w.ctx, []string{"", value}[w.random.IntN(2)])
		if err == nil {
			w.snapshots = append(w.snapshots, saved{info, w.sessions[s.id].clone()})
		}
		return "snapshot", err
	}
	i := w.random.IntN(len(w.snapshots))
	from := w.snapshots[i]
	own := w.sessions[from.SessionId] != nil
	switch {
	case choice == 3 || !own && len(w.ids) > 4:
		w.snapshots = slices.Delete(w.snapshots, i, i+1)
		return "remove " + from.Id, w.removeSnapshot(from.Id)
	case !own:
		created, err := w.Create(w.ctx, operator, &v1.CreateSessionRequest{FromSnapshot: from.Name})
		if err == nil {
			w.add(created, from.holds.clone())
		}
		return "create from " + from.Id, err
	case choice == 4 && len(w.ids) <= 4:
		forks, err := w.get(from.SessionId).Fork(w.ctx, ForkOptions{Count: 2, From: &Target{Snapshot: from.Id}})
		for _, fork := range forks {
			w.add(fork, from.holds.clone())
		}
		return "fork from " + from.Id, err
	}
	s = w.get(from.SessionId)
	want, before := w.sessions[s.id], len(w.rewinds(s.id))
	err = w.rewind(s, from.Id)
	// The journal says whether a rewind that failed has happened.
	if after := w.rewinds(s.id); len(after) > before {
		*want = from.holds.clone()
		if want.generation = after[before]; want.mayLose {
			want.memory = append(want.memory, "")
		}
		want.mayLose = failing && w.world.writesOnRun.Load()
	} else if err == nil {
		w.t.Fatal("a rewind is not in the journal")
	}
	return "rewind to " + from.Id, err
}

// rewinds returns the generation that each of a session's rewinds began.
func (w *walker) rewinds(id string) (generations []uint32) {
	rewound := false
	for _, event := range w.events(id) {
		if rewound = rewound || event.GetRewound() != nil; rewound && event.GetStateChanged() != nil {
			generations, rewound = append(generations, event.GetStateChanged().Generation), false
		}
	}
	return generations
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
			vms, usage.VMDiskBytes = vms+1, usage.VMDiskBytes+defaultDisk
			usage.VMs, usage.VCPUs, usage.MemoryBytes = usage.VMs+1, usage.VCPUs+1, usage.MemoryBytes+DefaultMemory
		} else if r.Snapshot != "" {
			files++
			usage.PausedMemoryBytes += quota.Allocated(s.dir().Snapshot(r.Snapshot))
		}
	}
	must.Do(w.t, errors.Join(w.finishEnding(w.ctx), w.machines.Housekeep(w.ctx), w.Snapshots().Sweep(w.ctx)))
	var kept int
	for _, info := range w.listSnapshots() {
		if !slices.ContainsFunc(w.snapshots, func(s saved) bool { return s.Id == info.Id }) {
			// Its removal failed.
			must.Do(w.t, w.removeSnapshot(info.Id))
		}
	}
	for _, info := range w.listSnapshots() {
		if kept, files = kept+1, files+1; info.HasMemory {
			files++
		}
		usage.SnapshotBytes, usage.DiskBytes = usage.SnapshotBytes+info.SizeBytes, usage.DiskBytes+info.SizeBytes
	}
	if kept != len(w.snapshots) {
		w.t.Fatalf("%d snapshots are listed, of %d", kept, len(w.snapshots))
	}
	found := must.Get(filepath.Glob(filepath.Join(w.cfg.StateDir, "sessions", "*", "*")))(w.t)
	if w.world.count() != vms || len(found) != files || w.Usage("") != usage {
		w.t.Fatalf("want %d VMs, %d files and %+v; found %d, %q and %+v", vms, files, usage, w.world.count(), found, w.Usage(""))
	}
}
