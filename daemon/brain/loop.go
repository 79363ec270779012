package brain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"glovebox/daemon/brain/provider"
	"glovebox/daemon/brain/tools"
	"glovebox/daemon/fault"
	"glovebox/internal/wait"
	v1 "glovebox/proto/glovebox/v1"
)

// maxCutOff is how many unusable replies in a row end a run.
const maxCutOff = 3

// loop is the goroutine that drives one run.
type loop struct {
	stop     context.CancelCauseFunc
	released chan struct{}
	done     chan struct{}
	model    modelFacts
	// saving is the latest step's snapshot, or nil.
	saving *stepSnapshot
	// idle ends the loop's hold on its session.
	idle        func()
	servers     map[string]mcpServer
	projectRead bool
}

// awaitRelease returns once the guest may be used.
func (l *loop) awaitRelease(ctx context.Context) error {
	select {
	case <-l.released:
		l.saving.finish()
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

func (l *loop) close() {
	for _, server := range l.servers {
		server.Close()
	}
	l.idle()
}

// ending is an error that ends a run for a reason.
type ending struct {
	reason v1.RunEndReason
	detail string
	// fault is set if one caused it.
	fault *fault.Reason
}

func (e *ending) Error() string { return e.detail }

func endWith(reason v1.RunEndReason, format string, args ...any) *ending {
	return &ending{reason: reason, detail: fmt.Sprintf(format, args...)}
}

func failure(format string, args ...any) *ending {
	return endWith(v1.RunEndReason_RUN_END_REASON_FAILED, format, args...)
}

func (s *sessionAgent) endingFor(reason v1.RunEndReason, err error) *ending {
	return &ending{reason, s.describe(err), fault.Of(err)}
}

var (
	errInterrupted  = endWith(v1.RunEndReason_RUN_END_REASON_INTERRUPTED, "the run was interrupted")
	errSessionEnded = failure("the session ended")
	// errSuspended stops a loop as a closing daemon does: its run stays open, and its call running.
	errSuspended = errors.New("the run is suspended")
)

// resume starts a loop if the transcript has a run of this session's own that
// lacks one. The caller holds mu.
func (s *sessionAgent) resume() {
	if s.loop != nil || s.transcript.run == nil || s.transcript.run.session != s.id {
		return
	}
	if _, err := s.acquire(s.sandbox); err != nil {
		return // the next daemon finds the run in the journal
	}
	ctx, stop := context.WithCancelCause(s.life)
	l := &loop{stop: stop, released: make(chan struct{}), done: make(chan struct{}), idle: s.sandbox.Busy(), servers: map[string]mcpServer{}}
	if s.loop = l; !s.transcript.held {
		close(l.released)
	}
	limit := s.transcript.task.GetTask().GetBudget().GetTime().AsDuration()
	ctx, cancel := context.WithDeadlineCause(ctx, s.transcript.run.start.Add(limit),
		endWith(v1.RunEndReason_RUN_END_REASON_TIME_BUDGET, "the run reached its time budget of %s", limit))
	go func() {
		defer s.release()
		defer close(l.done)
		defer l.close()
		defer stop(nil)
		defer cancel()
		defer context.AfterFunc(s.sandbox.Context(), func() {
			if !hasMoved(s.sandbox) {
				stop(errSessionEnded)
			}
		})()
		for {
			if err := s.step(ctx, l); err != nil {
				if l.saving.wait(); errors.Is(context.Cause(ctx), errSuspended) || s.end(ctx, err) {
					return
				}
			}
		}
	}()
}

// step does the one thing that the transcript calls for.
func (s *sessionAgent) step(ctx context.Context, l *loop) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
		}
	}()
	// Only this goroutine changes the calls and the task while it runs, but for a caller's answer.
	s.mu.Lock()
	run, pending, task := *s.transcript.run, s.transcript.pending, s.transcript.task.GetTask()
	unseen := len(s.transcript.asked) > s.transcript.seen
	s.mu.Unlock()
	budget := task.GetBudget()

	switch {
	case run.setupFailed != "":
		return failure("%s", run.setupFailed)
	case len(pending) > 0 && pending[0].asked != nil:
		return s.awaitCaller(ctx, l, pending[0])
	case len(pending) > 0:
		// A call that has started is seen to even now, so that it is killed.
		if pending[0].checkpoint == nil {
			if err := l.awaitRelease(ctx); err != nil {
				return err
			}
			if err := s.Journal.CheckRoom(ctx, s.tenant); err != nil {
				return err
			}
		}
		if _, err := s.call(ctx, pending[0], budget.GetCommandTime().AsDuration()); !errors.Is(err, errAsked) {
			return err
		}
		return nil
	case run.answer != "" && !unseen:
		return endWith(v1.RunEndReason_RUN_END_REASON_FINISHED, "")
	case run.cutOff >= maxCutOff && run.last.GetStopReason() == provider.StopEndTurn:
		return failure("the model ended %d turns in a row without an answer in the task's schema", run.cutOff)
	case run.cutOff >= maxCutOff:
		return failure("the model's reply was empty, cut off or malformed %d times in a row", run.cutOff)
	}
	if run.last != nil {
		switch stop := run.last.GetStopReason(); stop {
		case provider.StopEndTurn, provider.StopSequence:
			if !unseen && task.GetAnswerSchema() == "" {
				return endWith(v1.RunEndReason_RUN_END_REASON_FINISHED, "")
			}
		case provider.StopRefusal:
			return endWith(v1.RunEndReason_RUN_END_REASON_REFUSED, "the model refused to go on: %s", cmp.Or(run.last.GetRefusal(), "it gave no reason"))
		case provider.StopContextFull:
			return s.summarize(ctx, nil)
		case provider.StopToolUse, provider.StopPause, provider.StopMaxTokens, provider.StopBadSchema, provider.StopEmpty:
		default:
			return failure("the model stopped for a reason that Glovebox does not know: %.100q", stop)
		}
	}
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case run.turns >= budget.GetTurns():
		return endWith(v1.RunEndReason_RUN_END_REASON_TURN_BUDGET, "the run reached its budget of %d turns", budget.GetTurns())
	}
	if err := s.Journal.CheckRoom(ctx, s.tenant); err != nil {
		return err
	}
	if err := s.prepare(ctx, l, task); err != nil {
		return err
	}
	if task.GetSnapshotSteps() {
		if err := s.snapshotStep(ctx, l); err != nil {
			return err
		}
	}
	return s.think(ctx, &l.model, task, run)
}

// end closes the run for cause, and reports whether the loop is over. Every
// open call gets a result, so that the conversation can go on later.
func (s *sessionAgent) end(ctx context.Context, cause error) bool {
	var e *ending
	if !errors.As(cause, &e) && !errors.As(context.Cause(ctx), &e) && s.life.Err() == nil {
		e = s.endingFor(v1.RunEndReason_RUN_END_REASON_FAILED, cause)
	}
	if reason := s.sandbox.Info().GetReason(); errors.Is(e, errSessionEnded) && reason != "" {
		e = failure("the session ended: %s", reason)
	}
	for s.life.Err() == nil {
		over, err := s.writeEnd(ctx, e)
		if err == nil || errors.Is(err, fault.Moved) {
			return over || err != nil
		}
		// Followers wait for this event, so a full disk only delays it.
		s.Logger.Error("cannot record the end of a run", "session", s.id, "error", err)
		_ = wait.Sleep(s.life, 5*time.Second)
	}
	return true
}

func (s *sessionAgent) writeEnd(ctx context.Context, e *ending) (over bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.reason == v1.RunEndReason_RUN_END_REASON_FINISHED && len(s.transcript.asked) > s.transcript.seen {
		return false, nil
	}
	if _, err := s.writeLocked(ctx, s.transcript.closing(e)...); err != nil {
		return false, err
	}
	s.loop, s.transcript = nil, nil
	return true, nil
}

// closing returns the steps that end the run.
func (t *transcript) closing(e *ending) (steps []*v1.AgentEvent) {
	for _, call := range t.pending {
		result := tools.Failure("the call was not run, because the run ended.")
		if call.checkpoint != nil {
			result = tools.Failure("the run ended during the call, and its outcome is unknown.")
		}
		steps = append(steps, call.closing(result)...)
	}
	ended := &v1.RunEnded{Reason: e.reason, Detail: e.detail, Answer: t.run.last.GetText(), Usage: t.run.usage, Turns: t.run.turns}
	if t.task.GetTask().GetAnswerSchema() != "" {
		if ended.Answer = ""; e.reason == v1.RunEndReason_RUN_END_REASON_FINISHED {
			ended.Answer = t.run.answer
		}
	}
	if e.fault != nil {
		ended.ErrorReason = e.fault.Error()
	}
	return append(steps, &v1.AgentEvent{Step: &v1.AgentEvent_RunEnded{RunEnded: ended}})
}
