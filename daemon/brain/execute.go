package brain

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/daemon/brain/tools"
	"glovebox/daemon/fault"
	"glovebox/internal/readonly"
	"glovebox/internal/wait"
	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	// grace is how long past a command's limit the guest may take to report it.
	grace = time.Minute
	// guestCallTimeout bounds a kill, a sync or an edit.
	guestCallTimeout = 2 * time.Minute
	// maxRelinks bounds how often one step is tried over a link that drops.
	maxRelinks = 5
)

// withGuest calls fn, and again if the link drops under it. It keeps to the VM of one
// generation, or to the first that it gets for zero, and fails with fault.VMLost once that is gone.
func (s *sessionAgent) withGuest(ctx context.Context, generation uint32, fn func(context.Context, guestLease) error) error {
	for attempt := 1; ; attempt++ {
		g, err := s.sandbox.guest(ctx, generation)
		if err != nil {
			return err
		}
		generation = g.generation
		bounded, cancel := context.WithTimeout(ctx, guestCallTimeout)
		err = fn(bounded, g)
		cancel()
		g.release()
		if status.Code(err) != codes.Unavailable || attempt == maxRelinks {
			return err
		}
		if err := wait.Sleep(ctx, time.Duration(attempt-1)*s.backoff/2); err != nil {
			return context.Cause(ctx)
		}
	}
}

// processID is no other call's, nor that of the same call before a rewind.
func (c *toolCall) processID(generation uint32) string {
	return fmt.Sprintf("tool-%.10x", sha256.Sum256(fmt.Appendf(nil, "%d\x00%s\x00%s\x00%s", generation, c.place, c.GetId(), c.GetInput())))
}

func (s *sessionAgent) runShell(ctx context.Context, c *toolCall, args *tools.Call, limit time.Duration) (tools.Result, error) {
	if c.checkpoint == nil {
		err := s.withGuest(ctx, 0, func(ctx context.Context, g guestLease) error {
			return s.start(ctx, c, &v1.Checkpoint{Generation: g.generation, ProcessId: c.processID(g.generation)})
		})
		if err != nil {
			return tools.Result{}, err
		}
	}
	var output tools.Output
	var exit *v1.ProcessExit
	// The session starts an id once, in whichever VM, so this also picks up a
	// call that is running or has finished.
	request := &v1.AttachProcessRequest{SessionId: s.id, ProcessId: c.checkpoint.GetProcessId(), Spec: s.tools.Spec(args, limit)}
	bounded, cancel := s.commandDeadline(ctx, limit)
	defer cancel()
	live := s.liveOutput(c.GetId())
	err := s.sandbox.Attach(bounded, request, func(r *v1.AttachProcessResponse) error {
		if r.GetOutput() != nil {
			output.Add(r.GetOutput())
			live(v1.LiveKind_LIVE_KIND_OUTPUT, r.GetOutput().GetData())
		} else if r.GetExit() != nil {
			exit = r.GetExit()
		}
		return nil
	})
	if exit != nil {
		saved, err := s.flush(ctx, c, &output)
		if err != nil && ctx.Err() != nil && stopped(ctx) == nil {
			return tools.Result{}, context.Cause(ctx)
		}
		result := output.Result(args, exit, limit, saved)
		if result.Failed && readonly.Refused([]byte(result.Output)) && !s.sandbox.Info().GetSpec().GetWritableRoot() {
			result.Note("The root file system is read-only, even for root, since the session was created without --writable-root. Install into the home directory or /workspace.")
		}
		s.noteUnsynced(&result, err)
		return result, nil
	}
	if ctx.Err() != nil && stopped(ctx) == nil {
		return tools.Result{}, context.Cause(ctx)
	}
	result := output.Result(args, nil, limit, "")
	if status.Code(err) == codes.Aborted {
		result.Note("The VM died during the call, so its outcome is unknown. Its processes are gone. The next call gets a new VM with the same disk.")
		return result, nil
	}
	e, late := stopped(ctx), bounded.Err() != nil
	s.kill(c.checkpoint.GetGeneration(), c.checkpoint.GetProcessId())
	switch {
	case e != nil:
		result.Note("The command was stopped: %s.", e.detail)
	case late:
		result.Note("The VM did not answer in time, so the outcome is unknown.")
	default:
		result.Note("The call failed, and its outcome is unknown: %s.", s.describe(err))
	}
	return result, nil
}

func (s *sessionAgent) noteUnsynced(result *tools.Result, err error) {
	if errors.Is(err, fault.VMLost) {
		result.Note("The VM died as the command ended, so its last writes may be lost.")
	} else if err != nil {
		result.Note("The disk was not synced after the command, so its last writes may be lost: %s.", s.describe(err))
	}
}

// commandDeadline ends once a guest has had limit and grace to finish a command. Time
// in which the session is paused or stalled does not count.
func (s *sessionAgent) commandDeadline(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	const tick = 5 * time.Second
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		for waited := -grace; waited < limit && wait.Sleep(ctx, tick) == nil; {
			if info := s.sandbox.Info(); info.GetState() != v1.SessionState_SESSION_STATE_PAUSED && !info.GetStalled() {
				waited += tick
			}
		}
	}()
	return ctx, cancel
}

// flush saves a long output, and puts the command's writes on the disk before
// the journal says that it finished.
func (s *sessionAgent) flush(ctx context.Context, c *toolCall, output *tools.Output) (saved string, err error) {
	err = s.withGuest(ctx, c.checkpoint.GetGeneration(), func(ctx context.Context, g guestLease) error {
		if path := s.tools.OutputPath(c.checkpoint.GetProcessId()); output.Long() && tools.WriteFile(ctx, g.files, path, output.Bytes()) == nil {
			saved = path
		}
		_, err := g.control.Sync(ctx, &guestv1.SyncRequest{})
		return err
	})
	return saved, err
}

func (s *sessionAgent) kill(generation uint32, processID string) {
	if s.sandbox.Context().Err() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(s.life, 30*time.Second)
	defer cancel()
	err := s.withGuest(ctx, generation, func(ctx context.Context, g guestLease) error {
		_, err := g.processes.SignalProcess(ctx, &v1.SignalProcessRequest{ProcessId: processID, Signal: int32(syscall.SIGKILL), Tree: true})
		return err
	})
	if err != nil && status.Code(err) != codes.NotFound && !errors.Is(err, fault.VMLost) {
		s.Logger.Warn("cannot kill a tool call", "session", s.id, "error", err)
	}
}

func (s *sessionAgent) runEditor(ctx context.Context, c *toolCall, args *tools.Call) (result tools.Result, err error) {
	sameVM := true
	run := func(ctx context.Context, g guestLease) (err error) {
		if c.checkpoint != nil {
			result, err = tools.Settle(ctx, g.files, args, c.checkpoint.GetOldDigest(), c.checkpoint.GetNewDigest(), sameVM)
			if !sameVM {
				result.Note(processesGone)
			}
			return err
		}
		edit, err := tools.Plan(ctx, g.files, args)
		if err != nil {
			return err
		}
		if err := s.start(ctx, c, &v1.Checkpoint{Generation: g.generation, OldDigest: edit.Old, NewDigest: edit.New}); err != nil {
			return err
		}
		result, err = edit.Apply(ctx, g.files)
		return err
	}
	if err = s.withGuest(ctx, c.checkpoint.GetGeneration(), run); errors.Is(err, fault.VMLost) {
		sameVM = c.checkpoint == nil
		err = s.withGuest(ctx, 0, run)
	}
	if err != nil && ctx.Err() != nil && (stopped(ctx) == nil || c.checkpoint == nil) {
		return result, context.Cause(ctx)
	}
	if state := s.sandbox.Info().GetState(); err != nil && (c.checkpoint != nil || state == v1.SessionState_SESSION_STATE_RUNNING) {
		return tools.Failure("the editor failed, and its outcome is unknown: %s. View the file before you try again.", s.describe(err)), nil
	}
	return result, err
}
