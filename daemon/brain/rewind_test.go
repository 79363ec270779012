package brain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"glovebox/daemon/fault"
	"glovebox/daemon/journal"
	"glovebox/daemon/session"
	"glovebox/daemon/snapshot"
	"glovebox/daemon/store"
	"glovebox/daemon/store/storetest"
	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/modelserver"
)

// fakeSnapshot keeps the file "log", and the processes if they are still there at the rewind.
type fakeSnapshot struct {
	info      *v1.Snapshot
	log       string
	processes []*process
}

func (r *rig) CanSnapshotSteps() error { return r.noReflinks }

func (r *rig) SnapshotStep(_ context.Context, step uint32, offset uint64) error {
	if r.beforeSnapshot != nil {
		if err := r.beforeSnapshot(step); err != nil {
			return err
		}
	}
	r.snapshotAt(fmt.Sprint("step ", step), offset)
	return nil
}

func (r *rig) snapshotAt(id string, offset uint64) {
	db := r.brain.Store
	inRun := must.Get(db.InRun(r.life, must.Get(db.Timeline(r.life, r.id, offset))(r.t)))(r.t)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.snapshots[id] = fakeSnapshot{&v1.Snapshot{Id: id, Offset: offset, InRun: inRun}, r.read("log"), slices.Collect(maps.Values(r.processes))}
}

func (r *rig) snapshot(id string) { r.snapshotAt(id, uint64(len(r.events()))) }

func (r *rig) FindSnapshot(_ context.Context, target session.Target) (found snapshot.Snapshot, _ error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if found.Info = r.snapshots[cmp.Or(target.Snapshot, fmt.Sprint("step ", target.Step))].info; found.Info == nil {
		return found, fault.SnapshotNotFound.New("no such snapshot")
	}
	return found, nil
}

func (r *rig) Rewind(ctx context.Context, to snapshot.Snapshot, compose func(rewound, restored *v1.Event) []*v1.Event) error {
	if r.noRewind != nil {
		return r.noRewind
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	saved := r.snapshots[to.Info.Id]
	r.generation++
	for _, p := range r.processes {
		if slices.Contains(saved.processes, p) {
			p.generation = r.generation
		} else {
			p.kill()
			<-p.done
		}
	}
	r.put("log", saved.log)
	return r.brain.Journal.Append(ctx, r.id, compose(&v1.Event{Kind: &v1.Event_Rewound{Rewound: to.Info}}, journal.Restored(&v1.Checkpoint{Generation: r.generation}))...)
}

func (r *rig) tryRewind(request *v1.RewindSessionRequest) (*v1.RewindSessionResponse, error) {
	return r.brain.rewind(r.t.Context(), r, false, request)
}

func (r *rig) rewind(request *v1.RewindSessionRequest) *v1.RewindSessionResponse {
	r.t.Helper()
	return must.Get(r.tryRewind(request))(r.t)
}

func toStep(step uint32) *v1.RewindSessionRequest {
	return &v1.RewindSessionRequest{To: &v1.RewindSessionRequest_Step{Step: step}}
}

func toSnapshot(id string) *v1.RewindSessionRequest {
	return &v1.RewindSessionRequest{To: &v1.RewindSessionRequest_Snapshot{Snapshot: id}}
}

func logs(word string) reply { return bash("echo -n " + word + " >>log; cat log") }

const awaitGo = "echo -n w >>log; until [ -e go ]; do sleep 0.01; done; cat log"

var stepping = &v1.Task{Model: "anthropic:test", SnapshotSteps: true}

func TestARewindTakesTheConversationBackAndForward(t *testing.T) {
	eachProvider(t, func(t *testing.T, task *v1.Task) {
		var tries atomic.Int32
		r := newRig(t, func(request modelserver.Request) reply {
			return []reply{logs("a"), logs(fmt.Sprint(tries.Add(int32(len(request.Results))))), done, done}[request.Turn]
		})
		task.SnapshotSteps = true
		r.ends(r.start(task), finished, "")
		first := r.read("log")
		r.snapshot("end")
		for step, want := range []string{"", "a", first} {
			if got := r.snapshots[fmt.Sprint("step ", step)]; got.log != want || !got.info.GetInRun() {
				t.Errorf("step %d is %+v", step, got)
			}
		}

		request := toStep(1)
		request.Message, request.RequestId = "try another way", "once"
		rewound := r.rewind(request)
		if end := r.ends(rewound.Offset, finished, ""); end.Turns != 2 || r.read("log") == first {
			t.Errorf("the new run took %d turns, and wrote %q", end.Turns, r.read("log"))
		}
		r.told("a", r.read("log"))
		r.contains(strings.Join(r.lastRequest().Texts, "|"), "the task|try another way")
		if count, again := len(r.events()), r.rewind(request); again.Offset != rewound.Offset || again.RunId != rewound.RunId || len(r.events()) != count {
			t.Errorf("a repeat gave %v, and the first %v", again, rewound)
		}

		if forward := r.rewind(toSnapshot("end")); forward.RunId != "" || forward.SnapshotId != "end" {
			t.Errorf("a snapshot from between runs gave %v", forward)
		}
		r.restart()
		r.ends(r.send("and now"), finished, "")
		r.told("a", first)
		if texts := strings.Join(r.lastRequest().Texts, "|"); texts != "the task|and now" || strings.Contains(r.lastRequest().Results[1].Output, "new VM") {
			t.Errorf("the model was told %q and %v", texts, r.lastRequest().Results)
		}
	})
}

func TestARunKeepsItsIDAndWhatItSpentThroughARewind(t *testing.T) {
	r := newRig(t, modelserver.ByTurn(logs("a"), bash(awaitGo), logs("c"), done))
	r.start(&v1.Task{Model: "anthropic:test", SnapshotSteps: true, Budget: &v1.Budget{Turns: 4}})
	r.until("the second call", func() bool { return r.read("log") == "aw" })
	rewound := r.rewind(toStep(1))
	r.restart()
	r.put("go", "")
	end := r.ends(0, v1.RunEndReason_RUN_END_REASON_TURN_BUDGET, "4 turns")
	if rewound.RunId != r.events()[0].GetAgent().RunId || end.Turns != 4 || len(r.model.Requests()) != 4 {
		t.Errorf("run %s ended with %v", rewound.RunId, end)
	}
	// The same call in the same place ran again.
	r.holds("log", "awc")
}

func TestARewindPicksUpACallThatWasRunning(t *testing.T) {
	r := newRig(t, modelserver.ByTurn(bash(awaitGo), done))
	r.start(stepping)
	r.until("the call", func() bool { return r.read("log") == "w" })
	r.snapshot("within")
	request := toSnapshot("within")
	request.Hold = true
	if held := r.rewind(request); held.RunId != "" {
		t.Errorf("a hold started %s", held.RunId)
	}
	r.ends(0, v1.RunEndReason_RUN_END_REASON_INTERRUPTED, "rewound")
	r.restart()
	if len(r.brain.agents) != 0 {
		t.Error("a held run was recovered")
	}
	r.put("go", "")
	r.ends(r.send("go on"), finished, "")
	if r.holds("log", "w"); r.lastRequest().Results[0].Output != "w" {
		t.Errorf("the model was told %v", r.lastRequest().Results)
	}
}

func TestARewindThatFailsLeavesTheRunGoing(t *testing.T) {
	r := newRig(t, modelserver.ByTurn(bash(awaitGo), done))
	r.snapshot("no task")
	r.start(stepping)
	r.until("the call", func() bool { return r.read("log") == "w" })
	r.noRewind = fault.DiskFull.New("full")
	for want, requests := range map[*fault.Reason][]*v1.RewindSessionRequest{
		fault.DiskFull: {toStep(0)}, fault.SnapshotNotFound: {toStep(7)},
		fault.Invalid:    {{}, toSnapshot(""), {To: toStep(0).To, Hold: true, Message: "m"}, {To: toStep(0).To, Message: " "}},
		fault.WrongState: {{To: toSnapshot("no task").To, Message: "m"}},
	} {
		for _, request := range requests {
			if _, err := r.tryRewind(request); !errors.Is(err, want) {
				t.Errorf("%v gave %v, want %v", request, err, want)
			}
		}
	}
	r.put("go", "")
	r.ends(0, finished, "")
	r.holds("log", "w")
}

func TestAStepIsSavedWhileTheModelThinks(t *testing.T) {
	r := newRig(t, modelserver.ByTurn(logs("a"), logs("b"), done))
	r.noReflinks = fault.HostNotSetUp.New("no reflinks")
	if _, err := r.tryStart(&v1.StartTaskRequest{Task: stepping, Prompt: "p"}); !errors.Is(err, fault.HostNotSetUp) {
		t.Errorf("without reflinks: %v", err)
	}
	r.noReflinks, r.beforeSnapshot = nil, func(step uint32) error {
		r.until("the next turn", func() bool { return len(r.model.Requests()) > int(step) })
		if step == 2 {
			return fault.OverQuota.New("no room")
		}
		return nil
	}
	must.Get(r.tryStart(&v1.StartTaskRequest{Task: stepping, Prompt: "p", HoldTools: true}))(t)
	r.until("the first turn", func() bool { return r.events()[len(r.events())-1].GetAgent().GetModelTurn() != nil })
	r.put("log", "copied in ")
	r.must(r.brain.with(r, func(s *sessionAgent) error { return s.releaseTools(t.Context()) }))
	r.ends(0, finished, "")
	if r.contains(r.notices(), "Step 2 has no snapshot: no room"); r.snapshots["step 0"].log != "copied in " || r.snapshots["step 1"].log != "copied in a" {
		t.Errorf("the steps are %+v", r.snapshots)
	}
	// No one would release the tools again.
	r.ends(r.rewind(toStep(0)).Offset, finished, "")
	r.holds("log", "copied in ab")
}

func TestAForkGoesOnWithoutWhatWasUndone(t *testing.T) {
	r := newRig(t, modelserver.ByTurn(logs("a"), logs("b"), done))
	r.ends(r.start(stepping), finished, "")
	r.ends(r.rewind(toStep(1)).Offset, finished, "")
	db, ctx := r.brain.Store, t.Context()
	storetest.AddSession(t, db, "acme", "fork", v1.SessionState_SESSION_STATE_RUNNING)
	r.must(r.brain.Journal.CopySteps(ctx, "acme", must.Get(db.Timeline(ctx, r.id, r.snapshots["step 2"].info.Offset))(t), "fork"))
	r.brain.Close()
	r.id = "fork"
	if r.restart(); len(r.brain.agents) != 0 || !must.Get(db.InRun(ctx, must.Get(db.Timeline(ctx, r.id, store.Now))(t)))(t) {
		t.Error("the fork's run was not left off")
	}
	for range 2 {
		r.must(r.brain.with(r, func(s *sessionAgent) error { return s.continueFork(ctx, false) }))
		if end := r.ends(0, finished, ""); end.Turns != 1 || r.events()[len(r.events())-1].GetAgent().GetRunEnded() == nil {
			t.Errorf("the fork's run ended with %v", end)
		}
	}
	r.told("a", "ab")
}
