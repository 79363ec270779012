package session

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"glovebox/daemon/fault"
	"glovebox/daemon/quota"
	"glovebox/daemon/snapshot"
	"glovebox/daemon/store"
	"glovebox/images"
	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
)

func (r *rig) snapshot(s *Session, name string) *v1.Snapshot {
	r.t.Helper()
	return must.Get(s.Snapshot(r.ctx, name))(r.t)
}

// say journals a step, and returns the offset after it.
func (r *rig) say(s *Session, step *v1.AgentEvent) uint64 {
	event := &v1.Event{Kind: &v1.Event_Agent{Agent: step}}
	must.Do(r.t, r.cfg.Journal.Append(r.ctx, s.id, event))
	return event.Offset + 1
}

var taskStep = &v1.AgentEvent{Step: &v1.AgentEvent_TaskStarted{TaskStarted: &v1.TaskStarted{}}}

func (r *rig) takeStep(s *Session, number uint32, value string) {
	r.t.Helper()
	r.write(s, value)
	offset := r.say(s, &v1.AgentEvent{Step: &v1.AgentEvent_Notice{Notice: value}})
	// The second is a restarted daemon's.
	for range 2 {
		must.Do(r.t, s.SnapshotStep(r.ctx, number, offset))
	}
}

func (r *rig) rewindToStep(s *Session, number uint32, want string) (id string) {
	r.t.Helper()
	id = must.Get(s.FindSnapshot(r.ctx, Target{Step: number}))(r.t).Info.Id
	must.Do(r.t, r.rewind(s, id))
	r.wantHolds(s, want, want)
	return id
}

func TestAStepIsTheOneThatLedHere(t *testing.T) {
	r := newRig(t)
	s := r.create(nil)
	_, err := s.FindSnapshot(r.ctx, Target{})
	r.wantFault(err, fault.SnapshotNotFound)
	r.say(s, taskStep)
	for i, value := range []string{"0", "1", "2", "3"} {
		r.takeStep(s, uint32(i), value)
	}
	r.rewindToStep(s, 1, "1")
	r.takeStep(s, 2, "other 2")
	r.rewindToStep(s, 0, "0")
	r.rewindToStep(s, 2, "other 2")
	r.rewindToStep(s, 3, "3")
	r.rewindToStep(s, 2, "2")
	if got := len(r.listSnapshots()); got != 5 {
		t.Errorf("five steps made %d snapshots", got)
	}
	r.say(s, taskStep)
	_, err = s.FindSnapshot(r.ctx, Target{Step: 1})
	r.wantFault(err, fault.SnapshotNotFound)
}

func TestASessionKeepsItsNewestSteps(t *testing.T) {
	r := newRig(t)
	s := r.create(nil)
	r.say(s, taskStep)
	asked := r.snapshot(s, "")
	for i := range uint32(102) {
		r.takeStep(s, i, fmt.Sprint(i))
	}
	if all := r.listSnapshots(); len(all) != 101 || all[0].Id != asked.Id || all[1].GetStep() != 2 {
		t.Errorf("%d snapshots are left, from %v", len(all), all[:2])
	}
}

func TestARewindRestoresNoRightAndRunsNoProcessAgain(t *testing.T) {
	r := newRig(t)
	s := r.create(&v1.SessionSpec{Policy: "version: 1\nnetwork: {allow: [example.com]}"})
	must.Get(run(r.ctx, s, "before", "write", "a"))(t)
	first := r.snapshot(s, "")
	must.Get(run(r.ctx, s, "after", "write", "b"))(t)
	must.Do(t, s.SetPolicy(r.ctx, operator, "version: 1", nil))
	events := len(r.events(s.id))

	must.Do(t, r.rewind(s, first.Id))
	if applied := s.vm.vm.(*fakeVM).applied.Load(); applied != "version: 1" || len(r.events(s.id)) <= events {
		t.Errorf("the gateway has the policy %q", applied)
	}
	must.Get(run(r.ctx, s, "before", "write", "again"))(t)
	_, err := run(r.ctx, s, "after", "write", "again")
	r.wantFault(err, fault.VMLost)
	r.wantHolds(s, "a", "a")
	fork := must.Get(s.Fork(r.ctx, ForkOptions{From: &Target{Snapshot: first.Id}, Labels: map[string]string{"try": "2"}}))(t)[0].Info()
	if fork.Spec.Policy != "version: 1" || fork.Spec.Labels["try"] != "2" || fork.SnapshotId != first.Id || len(s.Info().Spec.Labels) != 0 {
		t.Errorf("the fork is %v", fork)
	}
}

func TestARewindBringsItsBaseline(t *testing.T) {
	r := newRig(t)
	s := r.create(nil)
	without := r.snapshot(s, "")
	archive := must.Get(s.BeginBaselineImport(r.ctx, &v1.ImportArchiveRequest{Path: workspaceDir, Baseline: new(true)}))(t)
	must.Do(t, archive.Commit(nil))
	archive.Close()
	size, with := s.record().baselineBytes, r.snapshot(s, "")
	for id, want := range map[string]uint64{without.Id: 0, with.Id: size} {
		must.Do(t, r.rewind(s, id))
		if got := must.Get(s.baseline.Size())(t); got != want || size == 0 || r.Usage("").BaselineBytes != want {
			t.Errorf("the baseline has %d bytes, want %d", got, want)
		}
	}
}

func TestDamagedMemoryCostsARewindNothing(t *testing.T) {
	r := newRig(t)
	s := r.create(nil)
	r.write(s, "old")
	saved := r.snapshot(s, "")
	r.write(s, "new")
	must.Do(t, os.Truncate(filepath.Join(r.Snapshots().Dir(saved.Id).Snapshot(snapshot.MemoryName), "memory"), 1))
	r.wantFault(r.rewind(s, saved.Id), fault.Damaged)
	r.wantHolds(s, "new", "new")
	fork := must.Get(s.Fork(r.ctx, ForkOptions{From: &Target{Snapshot: saved.Id}}))(t)[0]
	if r.wantHolds(fork, "", "old"); !strings.Contains(fork.Info().Reason, "damaged") || fork.Info().Generation != 2 {
		t.Errorf("the fork is %v", fork.Info())
	}
}

func TestSnapshotsCountAgainstTheTenantsDisk(t *testing.T) {
	r := newRig(t)
	s := r.create(nil)
	must.Do(t, s.Pause(r.ctx))
	// The second shares its memory with the first, until that is removed.
	first, second := r.snapshot(s, ""), r.snapshot(s, "kept")
	if r.wantState(s, paused); second.SizeBytes >= first.SizeBytes {
		t.Errorf("the snapshots are charged %d and %d", first.SizeBytes, second.SizeBytes)
	}
	must.Do(t, r.removeSnapshot(first.Id))
	r.restart()
	s = r.get(s.id)
	measured := must.Get(quota.Measure(r.ctx, r.cfg.Store, must.Get(images.Open(t.TempDir()))(t), DefaultTenant))(t)
	if want := defaultDisk + first.SizeBytes; r.Usage(DefaultTenant).DiskBytes != want || measured.DiskBytes != want || measured.SnapshotBytes != first.SizeBytes {
		t.Errorf("the ledger has %+v and the store %v, want a disk of %d", r.Usage(DefaultTenant), measured, want)
	}
	for _, limit := range []*v1.Quota{{DiskBytes: measured.DiskBytes}, {SnapshotBytes: first.SizeBytes}} {
		r.quota.Store(limit)
		_, err := s.Snapshot(r.ctx, "refused")
		r.wantFault(err, fault.OverQuota)
	}
	r.quota.Store(nil)
	r.snapshot(s, "refused")
}

func TestANamedSnapshotOutlivesItsSession(t *testing.T) {
	r := newRig(t, func(c *Config) { c.Retention = time.Nanosecond })
	s := r.create(&v1.SessionSpec{Vcpus: 2, Env: map[string]string{"A": "1", "B": "1"}, Policy: "version: 1\nnetwork: {allow: [example.com]}"})
	r.write(s, "a")
	r.say(s, taskStep)
	r.snapshot(s, "ready")
	for name, want := range map[string]*fault.Reason{"ready": fault.AlreadyExists, "snap-" + strings.Repeat("a", 20): fault.Invalid, "../x": fault.Invalid, strings.Repeat("n", 64): fault.Invalid} {
		_, err := s.Snapshot(r.ctx, name)
		r.wantFault(err, want)
	}
	must.Do(t, s.Kill(r.ctx, "done"))
	time.Sleep(2 * time.Millisecond) // the store has its end in milliseconds
	must.Do(t, r.expire(r.ctx))

	from := func(tenant string, spec *v1.SessionSpec) (*Session, error) {
		return r.Create(r.ctx, Caller{Tenant: tenant}, &v1.CreateSessionRequest{FromSnapshot: "ready", Spec: spec})
	}
	_, err := from("other", nil)
	r.wantFault(err, fault.SnapshotNotFound)
	for _, other := range []*v1.SessionSpec{{Vcpus: 1}, {Image: "x"}, {MemoryBytes: 1 << 30}, {DiskBytes: 1 << 30}, {WritableRoot: true}, {ProjectDir: "/app"}} {
		_, err = from(DefaultTenant, other)
		r.wantFault(err, fault.Invalid)
	}
	created := must.Get(from(DefaultTenant, &v1.SessionSpec{Env: map[string]string{"B": "2"}}))(t)
	r.wantFault(r.rewind(created, "ready"), fault.SnapshotNotFound)
	must.Do(t, r.removeSnapshot("ready"))
	r.wantHolds(created, "a", "a")
	if got := created.record(); got.info.Spec.Vcpus != 2 || got.info.Spec.Policy != "" || got.Env["A"]+got.Env["B"] != "12" {
		t.Errorf("the new session is %v, with %v", got.info, got.Env)
	}
	must.Get(r.cfg.Store.TaskOffset(r.ctx, must.Get(r.cfg.Store.Timeline(r.ctx, created.id, store.Now))(t)))(t)
	must.Do(t, r.expire(r.ctx))
	_, err = r.Get(r.ctx, "", s.id)
	r.wantFault(err, fault.SessionNotFound)
}
