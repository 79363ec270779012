package session

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/daemon/fault"
	"glovebox/daemon/quota"
	"glovebox/images"
	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
)

func TestContinuingWorkWaitsWhereNewWorkWakes(t *testing.T) {
	r := newRig(t)
	s := r.create(nil)
	r.write(s, "a")
	waits := func() {
		t.Helper()
		short, cancel := context.WithTimeout(Continuing(r.ctx), 20*time.Millisecond)
		defer cancel()
		if _, err := s.Guest(short); !errors.Is(err, context.DeadlineExceeded) || s.Info().State != apiPaused {
			t.Fatalf("Continuing work got %v, and left the session %s", err, s.record().State)
		}
	}
	must.Do(t, s.Pause(r.ctx))
	waits()
	// Neither a restart nor a resume that failed lifts the pause.
	r.restart()
	s = r.get(s.id)
	r.failStep("prepare the guest")
	r.wantFault(s.Resume(r.ctx, false, nil), fault.HostFailed)
	r.setBefore(nil)
	waits()
	r.wantHolds(s, "a", "a")

	must.Get(r.Drain(r.ctx, true))(t)
	waits()
	_, err := s.Guest(r.ctx)
	r.wantFault(err, fault.HostHeld)
	woken := make(chan error)
	go func() {
		_, err := run(Continuing(r.ctx), s, "", "read")
		woken <- err
	}()
	r.Release()
	must.Do(t, <-woken)
}

func TestAProcessOfALostVMNeverRunsAgain(t *testing.T) {
	r := newRig(t)
	s := r.create(nil)
	must.Get(run(r.ctx, s, "once", "write", "a"))(t)
	lease := must.Get(s.Guest(r.ctx))(t)
	r.killVM(s)
	_, err := lease.renew(r.ctx)
	r.wantFault(err, fault.VMLost)
	r.wantState(s, stopped)
	_, err = run(r.ctx, s, "once", "write", "b")
	r.wantFault(err, fault.VMLost)
	r.wantHolds(s, "", "a")
}

func TestAStallDoesNotWaitForTheStore(t *testing.T) {
	r := newRig(t)
	s := r.create(nil)
	r.write(s, "a")
	r.failStep("save the session")
	r.shortage.Store(int32(quota.NoSpace))
	r.eventually("the stall", func() bool { return s.record().State == stalled })
	_, err := s.Guest(r.ctx)
	r.wantFault(err, fault.DiskFull)
	r.restart()
	s = r.get(s.id)
	r.awaitState(s, stalled)
	r.restart()
	s = r.get(s.id)
	r.wantState(s, stalled)
	r.shortage.Store(int32(quota.NoShortage))
	r.awaitState(s, running)
	r.wantHolds(s, "a", "a")
	if states := r.states(s.id); len(states) != 4 || !states[2].Stalled || states[3].Reason != reasonUnstalled {
		t.Errorf("the journal has %v", states)
	}
}

func TestAVMThatCannotBeTakenOverIsKept(t *testing.T) {
	r := newRig(t)
	kept, dropped := r.create(nil), r.create(nil)
	r.write(kept, "a")
	r.write(dropped, "b")
	must.Do(t, r.Close())
	r.failStep("attach to the VM")
	r.open()
	kept, dropped = r.get(kept.id), r.get(dropped.id)
	_, err := kept.Guest(r.ctx)
	r.wantFault(err, fault.GuestUnreachable)
	r.wantState(kept, unattached)
	must.Do(t, dropped.Resume(r.ctx, true, nil))
	r.wantHolds(dropped, "", "b")
	r.setBefore(nil)
	r.wantHolds(kept, "a", "a")
}

func TestOldMemoryIsNeverRestoredOntoANewerDisk(t *testing.T) {
	r := newRig(t)
	s := r.create(nil)
	r.write(s, "a")
	must.Do(t, s.Pause(r.ctx))
	// The resume fails with its VM left running, which writes only later.
	r.setBefore(func(step string) error {
		if step == "prepare the guest" || step == "destroy the VM" {
			return errInjected
		}
		return nil
	})
	r.wantFault(s.Resume(r.ctx, false, nil), fault.HostFailed)
	r.wantState(s, resuming)
	left := r.world.guest(s.record().ResumingVM)
	must.Do(t, left.execute(r.ctx, func() error { return left.writeLocked("b") }))
	r.setBefore(nil)
	r.wantHolds(s, "", "b")
}

func TestDamagedMemoryIsTheCallersChoice(t *testing.T) {
	r := newRig(t)
	s := r.create(nil)
	r.write(s, "a")
	must.Do(t, s.Pause(r.ctx))
	must.Do(t, os.WriteFile(s.dir().Snapshot(s.record().Snapshot)+"/memory", []byte("damage"), 0o600))
	r.wantFault(s.Resume(r.ctx, false, nil), fault.Damaged)
	r.wantState(s, paused)
	r.wantHolds(s, "", "a")
}

func TestAPolicyReachesTheGatewayBeforeTheReply(t *testing.T) {
	r := newRig(t)
	s := r.create(nil)
	const text = "version: 1\n"
	must.Do(t, s.SetPolicy(r.ctx, operator, text, nil))
	if v, _ := s.attachedVM(); v.vm.(*fakeVM).applied.Load() != text {
		t.Error("the gateway has the old policy")
	}
	must.Do(t, r.Close())
	r.failStep("attach to the VM")
	r.open()
	s = r.get(s.id)
	must.Do(t, s.SetPolicy(r.ctx, operator, text, nil))
	if s.vm.vm.(*fakeVM).applied.Load() != "killed" {
		t.Error("a gateway that cannot be told was left running")
	}
}

func TestTheOperatorsLimitsEndSessions(t *testing.T) {
	r := newRig(t)
	awake, asleep := r.create(nil), r.create(nil)
	must.Do(t, asleep.Pause(r.ctx))
	r.cfg.MaxAge, r.cfg.PausedRetention = 48*time.Hour, time.Hour
	r.restart()
	awake, asleep = r.get(awake.id), r.get(asleep.id)
	must.Do(t, awake.Extend(r.ctx, 100*time.Hour))
	if got, want := awake.Info().Deadline.AsTime(), awake.Info().CreateTime.AsTime().Add(48*time.Hour); !got.Equal(want) {
		t.Errorf("the deadline is %v, want %v", got, want)
	}
	if got, want := asleep.Info().Deadline.AsTime(), asleep.record().PauseTime.Add(time.Hour); !got.Equal(want) {
		t.Errorf("the paused session's deadline is %v, want %v", got, want)
	}
	wantEnded := func(s *Session, reason string) {
		t.Helper()
		if r.awaitState(s, ended); s.Info().Reason != reason {
			t.Errorf("the session ended because %s, want %s", s.Info().Reason, reason)
		}
	}

	// Each limit passes once while no engine runs, and once while one does.
	r.cfg.PausedRetention = time.Nanosecond
	r.restart()
	wantEnded(r.get(asleep.id), reasonAbandoned)
	napper := &v1.SessionSpec{IdleTimeout: durationpb.New(time.Millisecond), PauseWhenIdle: true}
	wantEnded(must.Get(r.Create(r.ctx, operator, &v1.CreateSessionRequest{NoWait: true, Spec: napper}))(t), reasonAbandoned)
	r.wantState(r.get(awake.id), running)

	r.cfg.MaxAge, r.cfg.PausedRetention = time.Nanosecond, 0
	r.restart()
	wantEnded(r.get(awake.id), reasonTooOld)
	wantEnded(must.Get(r.Create(r.ctx, operator, &v1.CreateSessionRequest{NoWait: true}))(t), reasonTooOld)
}

func (r *rig) importBaseline(s *Session, size int) error {
	b, err := s.BeginBaselineImport(r.ctx, &v1.ImportArchiveRequest{Path: workspaceDir, Baseline: new(true)})
	if err != nil {
		return err
	}
	defer b.Close()
	if _, err := b.Write(make([]byte, size)); err != nil {
		return err
	}
	return b.Commit(&v1.ImportArchiveResponse{})
}

func TestPausedMemoryAndBaselinesAreCharged(t *testing.T) {
	r := newRig(t)
	measure := func() *v1.Usage {
		return must.Get(quota.Measure(r.ctx, r.cfg.Store, must.Get(images.Open(t.TempDir()))(t), DefaultTenant))(t)
	}
	r.quota.Store(&v1.Quota{PausedMemoryBytes: DefaultMemory, BaselineBytes: 25_000})
	first, second := r.create(nil), r.create(nil)
	must.Do(t, r.importBaseline(first, 10_000))
	r.wantFault(r.importBaseline(second, 20_000), fault.OverQuota)
	_, err := first.Fork(r.ctx, ForkOptions{Count: 2})
	r.wantFault(err, fault.OverQuota)
	fork := must.Get(first.Fork(r.ctx, ForkOptions{}))(t)[0]

	must.Do(t, first.Pause(r.ctx))
	r.wantFault(second.Pause(r.ctx), fault.OverQuota)
	r.wantState(second, running)
	one := measure()
	if one.PausedMemoryBytes == 0 || one.BaselineBytes/1000 != 20 || one.Sessions != 3 || one.Vcpus != 2 {
		t.Errorf("the usage is %v", one)
	}
	if n, err := r.Drain(r.ctx, false); n != 2 || measure().PausedMemoryBytes != 3*one.PausedMemoryBytes {
		t.Errorf("the drain paused %d, which use %v: %v", n, measure(), err)
	}

	// The rows of an earlier release have neither number.
	before := r.Usage(DefaultTenant)
	must.Do(t, r.Close())
	for _, s := range []*Session{first, second, fork} {
		must.Do(t, s.update(func(r *record) error {
			r.pausedMemoryBytes, r.baselineBytes = 0, 0
			return nil
		}))
	}
	if r.open(); r.Usage(DefaultTenant) != before || measure().BaselineBytes != one.BaselineBytes {
		t.Errorf("after a restart the usage is %+v, want %+v", r.Usage(DefaultTenant), before)
	}
	for _, s := range r.Live() {
		must.Do(t, s.Kill(r.ctx, "done"))
	}
	if used := measure(); used.PausedMemoryBytes+used.BaselineBytes != 0 || r.Usage("") != (quota.Usage{}) {
		t.Errorf("with no sessions the usage is %v, and the ledger's %+v", used, r.Usage(""))
	}
}

func idsOf(sessions []*Session) (ids []string) {
	for _, s := range sessions {
		ids = append(ids, s.id)
	}
	return ids
}

func TestAForkWithARequestIDHappensOnce(t *testing.T) {
	r := newRig(t)
	id := r.create(nil).id
	r.write(r.get(id), "a")
	var made []*Session
	// Each try crashes one step later than the one before, until one succeeds.
	for n := 1; made == nil; n++ {
		r.failAt(n, true)
		made, _ = r.get(id).Fork(r.ctx, ForkOptions{Count: 2, RequestID: "r"})
		r.restart()
	}
	if len(r.Live()) != 3 {
		t.Fatalf("the sessions are %v, and the forks %v", idsOf(r.Live()), idsOf(made))
	}
	for _, fork := range made {
		r.wantHolds(r.get(fork.id), "a", "a")
	}
	_, err := r.get(id).Fork(r.ctx, ForkOptions{Count: 3, RequestID: "r"})
	r.wantFault(err, fault.RequestReused)
	_, err = r.get(id).Fork(r.ctx, ForkOptions{RequestID: strings.Repeat("r", 257)})
	r.wantFault(err, fault.Invalid)
	if other := must.Get(r.get(made[0].id).Fork(r.ctx, ForkOptions{Count: 2, RequestID: "r"}))(t); slices.Equal(idsOf(other), idsOf(made)) {
		t.Error("another session's request was taken for a repeat")
	}
	must.Do(t, errors.Join(r.get(id).Kill(r.ctx, "done"), r.get(made[1].id).Kill(r.ctx, "done")))
	if again := must.Get(r.get(id).Fork(r.ctx, ForkOptions{Count: 2, RequestID: "r"}))(t); !slices.Equal(idsOf(again), idsOf(made)) {
		t.Errorf("the repeat gave %v, want %v", idsOf(again), idsOf(made))
	}
}

func TestAnOldAgentRefusesANewField(t *testing.T) {
	r := newRig(t)
	r.world.agentVersion.Store(1)
	s := r.create(nil)
	export := func(exact bool) error {
		lease := must.Get(s.Guest(r.ctx))(t)
		defer lease.Release()
		stream, err := lease.Files.ExportArchive(r.ctx, &v1.ExportArchiveRequest{Exact: exact})
		if err == nil {
			_, err = stream.Recv()
		}
		return err
	}
	r.world.agentVersion.Store(2)
	r.restart()
	s = r.get(s.id)
	r.wantFault(export(true), fault.AgentTooOld)
	if err := export(false); !errors.Is(err, io.EOF) || len(s.Info().AgentFeatures) != 0 {
		t.Errorf("the old agent lists %v, and its plain export gave %v", s.Info().AgentFeatures, err)
	}
	must.Do(t, errors.Join(s.Pause(r.ctx), s.Resume(r.ctx, true, nil)))
	if err := export(true); !errors.Is(err, io.EOF) || !slices.Contains(s.Info().AgentFeatures, v1.AgentFeature_AGENT_FEATURE_EXACT_EXPORT) {
		t.Errorf("after a boot the agent lists %v, and its exact export gave %v", s.Info().AgentFeatures, err)
	}
}

func TestAPauseThatFailsAtItsTimeoutWaitsForItsRetry(t *testing.T) {
	r := newRig(t)
	s := r.create(&v1.SessionSpec{PauseWhenExpired: true})
	var tries atomic.Int32
	r.setBefore(func(step string) error {
		if step != "store the memory" {
			return nil
		}
		tries.Add(1)
		return errInjected
	})
	must.Do(t, s.Extend(r.ctx, time.Nanosecond))
	r.eventually("the first try", func() bool { return tries.Load() > 0 })
	// The freeze and the thaw have each set the timer, which was due.
	if s.onTimer(); tries.Load() != 1 {
		t.Errorf("the memory was stored %d times", tries.Load())
	}
}

func TestASessionIsNeverIdleDuringWork(t *testing.T) {
	r := newRig(t)
	held := make(chan struct{})
	r.setBefore(func(step string) error {
		if step == "prepare the guest" {
			<-held
		}
		return nil
	})
	s := must.Get(r.Create(r.ctx, operator, &v1.CreateSessionRequest{NoWait: true, Spec: &v1.SessionSpec{IdleTimeout: durationpb.New(time.Nanosecond)}}))(t)
	release := s.Busy()
	close(held)
	r.write(s, "a")
	s.onTimer()
	r.wantState(s, running)
	release()
	r.awaitState(s, ended)
}

func TestARepeatedCreateDuringAShutdownKillsNothing(t *testing.T) {
	r := newRig(t)
	req := &v1.CreateSessionRequest{IdempotencyKey: "k"}
	id := must.Get(r.Create(r.ctx, operator, req))(t).id
	must.Do(t, r.Close())
	_, err := r.Create(r.ctx, operator, req)
	r.wantFault(err, fault.Stopping)
	r.open()
	r.wantState(r.get(id), running)
}
