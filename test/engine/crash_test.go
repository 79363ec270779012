package engine_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"

	"glovebox/daemon/session"
	"glovebox/images"
	v1 "glovebox/proto/glovebox/v1"
)

const crashVariable = "GLOVEBOX_TEST_CRASH"

func operate(h *host, op, id string) (err error) {
	ctx := context.Background()
	switch op {
	case "create":
		_, err = h.Create(ctx, operator, &v1.CreateSessionRequest{})
	case "destroy":
		err = h.get(id).Kill(ctx, "the test killed it")
	case "pause":
		err = h.get(id).Pause(ctx)
	case "resume":
		err = h.get(id).Resume(ctx, false, nil)
	case "fork":
		_, err = h.get(id).Fork(ctx, session.ForkOptions{})
	}
	return err
}

// sabotage runs op with fault in place of its nth step, and returns that
// step's name, or "" when op has fewer steps.
func sabotage(h *host, op, id string, n int, fault func(step string) error) (hit string, err error) {
	var left atomic.Int32
	left.Store(-1)
	h.Step = func(step string) error {
		if left.Add(-1) != 0 {
			return nil
		}
		hit = step
		return fault(step)
	}
	h.start()
	left.Store(int32(n))
	err = operate(h, op, id)
	left.Store(-1)
	h.stop()
	h.Step = nil
	return hit, err
}

// crashingChild is a daemon that dies of SIGKILL at a step, which it prints.
func crashingChild() {
	h := &host{Config: config(os.Args[1])}
	_, err := sabotage(h, os.Args[2], os.Args[3], must(strconv.Atoi(os.Getenv(crashVariable))), func(step string) error {
		fmt.Print(step)
		check(syscall.Kill(os.Getpid(), syscall.SIGKILL))
		select {}
	})
	check(err)
	os.Exit(0)
}

var faults = map[string]func(h *host, op, id string, n int) string{
	"SIGKILL": func(h *host, op, id string, n int) string {
		child := exec.Command(must(os.Executable()), h.StateDir, op, id)
		child.Env, child.Stderr = append(os.Environ(), crashVariable+"="+strconv.Itoa(n), "GLOVEBOX_TEST_ASSETS_DIR="+h.Images.Dir()), os.Stderr
		step, err := child.Output()
		if killed := child.ProcessState.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL; killed != (len(step) > 0) || !killed && err != nil {
			h.t.Fatalf("%s, step %d: %v", op, n, err)
		}
		return string(step)
	},
	"error": func(h *host, op, id string, n int) string {
		step, err := sabotage(h, op, id, n, func(string) error { return errors.New("injected") })
		if step == "" && err != nil {
			h.t.Fatalf("%s with no fault: %v", op, err)
		}
		return step
	},
}

// everyStep breaks op at each of its steps in turn, restarts the daemon, and
// calls verify. subject returns the session to work on.
func everyStep(h *host, op string, subject func() string, verify func(id string)) {
	for kind, fault := range faults {
		for n := 1; ; n++ {
			id := subject()
			h.stop()
			step := fault(h, op, id, n)
			h.start()
			h.t.Logf("%s: %s at step %d, %q", op, kind, n, step)
			h.wantOnly()
			verify(id)
			if h.t.Failed() {
				h.t.FailNow()
			}
			if step == "" {
				if n < 5 {
					h.t.Fatalf("%s has only %d steps", op, n-1)
				}
				break
			}
		}
	}
}

// killAllBut checks that each other live session is whole, and kills it.
func (h *host) killAllBut(keep string) {
	for _, s := range h.Live() {
		if s.ID() != keep {
			sh(h.t, s, "true")
			check(s.Kill(context.Background(), "the test is done with it"))
		}
	}
}

func TestCrashAtEveryStepOfCreate(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	check(h.create(nil).Kill(t.Context(), "it only built the template"))
	everyStep(h, "create", func() string { return "" }, func(string) { h.killAllBut("") })
}

func TestCrashAtEveryStepOfDestroy(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	everyStep(h, "destroy", func() string {
		s := h.create(nil)
		acknowledged := &v1.AgentEvent{Step: &v1.AgentEvent_Notice{Notice: "acknowledged"}}
		check(h.Journal.Append(t.Context(), s.ID(), &v1.Event{Kind: &v1.Event_Agent{Agent: acknowledged}}))
		return s.ID()
	}, func(id string) {
		h.killAllBut("")
		events := must(h.Journal.Read(t.Context(), id, 0, 100))
		if steps := h.steps(id); len(steps) != 1 || events[len(events)-1].GetStateChanged().GetState() != v1.SessionState_SESSION_STATE_ENDED {
			t.Errorf("the journal is %v", events)
		}
	})
}

func TestCrashAtEveryStepOfPauseResumeAndFork(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	s := h.create(nil)
	id := s.ID()
	// Only memory holds this file, and only the disk the other.
	const plant, read = "echo memory > /run/m; echo disk > /workspace/d; sync", "cat /run/m /workspace/d"
	sh(t, s, plant)
	for _, op := range []string{"pause", "resume", "fork"} {
		everyStep(h, op, func() string {
			if op == "resume" {
				check(h.get(id).Pause(t.Context()))
			}
			return id
		}, func(string) {
			s := h.get(id)
			if op == "resume" && s.Info().State == v1.SessionState_SESSION_STATE_STOPPED {
				// The VM wrote to the disk before the resume failed.
				if got := sh(t, s, "cat /workspace/d; "+plant); got != "disk" {
					t.Errorf("the disk holds %q", got)
				}
			} else if op != "resume" || s.Info().State == v1.SessionState_SESSION_STATE_RUNNING {
				if got := sh(t, s, read); got != "memory\ndisk" {
					t.Errorf("the session holds %q", got)
				}
			}
			h.killAllBut(id)
		})
	}
}

func TestCrashWhileBuildingATemplate(t *testing.T) {
	assets := ownAssets(t)
	t.Parallel()
	h := newHost(t, assets)
	h.stop()
	// The eighth step comes after the memory is stored, and before the seal.
	if step := faults["SIGKILL"](h, "create", "", 8); step != "store the template" {
		t.Fatalf("killed at %q", step)
	}
	h.start()
	h.wantOnly()
	sh(t, h.create(nil), "true")
}

func TestOnlyADaemonTakesADaemonsSessions(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	id := h.create(nil).ID()
	h.stop()
	h.Daemon = false
	h.start()
	if len(h.Live()) != 0 || len(h.vmms()) != 1 {
		t.Fatalf("a throwaway engine has %d sessions, and left %d VMs", len(h.Live()), len(h.vmms()))
	}
	if _, err := h.get(id).Guest(t.Context()); err == nil {
		t.Error("it could use the daemon's session")
	}
	h.create(nil)
	h.stop()
	h.Daemon = true
	h.start()
	h.wantOnly()
	if live := h.Live(); len(live) != 1 || sh(t, live[0], "hostname") != id {
		t.Errorf("the daemon has %v", live)
	}
}

// ownAssets gives a host an assets directory without templates. Call it before
// t.Parallel, while no other test changes the shared one.
func ownAssets(t *testing.T) func(*session.Config) {
	shared, dir := config("").Images.Dir(), t.TempDir()
	for _, entry := range must(os.ReadDir(shared)) {
		if name := entry.Name(); name != "templates" {
			from := shared + "/" + name
			if exec.Command("cp", "-al", from, dir).Run() != nil {
				check(exec.Command("cp", "-a", "--remove-destination", from, dir).Run())
			}
		}
	}
	return func(c *session.Config) { c.Images = must(images.Open(dir)) }
}
