package follow

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/console"
	"glovebox/cmd/glovebox/internal/interrupt"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/internal/client"
	"glovebox/internal/terminal"
	v1 "glovebox/proto/glovebox/v1"
)

// A Run shows a run's steps as they happen. It learns of the run's end on
// a second stream, so that a stalled output cannot delay saving the work.
type Run struct {
	*Follower
	json bool
	// shown is closed when the run's end has been shown. Read id, replay and refused after Finish.
	shown   chan struct{}
	id      string
	replay  bool
	refused refusedCalls

	// Over is closed at the run's end, or when that can no longer be learned.
	// Read the fields below it only then.
	Over     chan struct{}
	End      *v1.RunEnded
	Acted    bool
	lost     error
	stopWait context.CancelFunc
}

// StartRun follows the run that begins at offset.
func StartRun(a *app.App, s client.Session, offset uint64, screen *console.Console, in *interrupt.Signals) *Run {
	var live func(*v1.LiveOutput)
	if !a.JSON && screen.Keyboard != nil && terminal.Is(os.Stderr) {
		var line liveLine
		live = func(piece *v1.LiveOutput) { screen.Passing(line.add(piece)) }
	}
	return startRun(s, offset, screen, in, a.JSON, in.Pipe(screen.Writer(os.Stderr)), live)
}

// StartAttempt follows one of several runs, with its number before each line.
func StartAttempt(s client.Session, offset uint64, screen *console.Console, in *interrupt.Signals, number int) *Run {
	stderr := in.Pipe(screen.Writer(os.Stderr))
	return startRun(s, offset, screen, in, false, output.WriterFunc(func(p []byte) (int, error) {
		var numbered []byte
		for line := range bytes.Lines(p) {
			if len(bytes.TrimSpace(line)) > 0 {
				numbered = fmt.Appendf(numbered, "[%d] %s", number, line)
			}
		}
		_, err := stderr.Write(numbered)
		return len(p), err
	}), nil)
}

func startRun(s client.Session, offset uint64, screen *console.Console, in *interrupt.Signals, asJSON bool, stderr io.Writer, live func(*v1.LiveOutput)) *Run {
	run := &Run{json: asJSON, shown: make(chan struct{}), Over: make(chan struct{})}
	stdout := in.Pipe(screen.Writer(os.Stdout))
	markShown := sync.OnceFunc(func() { close(run.shown) })
	run.Follower = Start(s, offset, screen, live, func(event *v1.Event, denial string) {
		if event.GetAgent() != nil {
			screen.Erase()
		}
		switch {
		case asJSON:
			_ = output.Message(stdout, event)
		case denial != "":
			screen.Linef(stderr, "glovebox: %s", denial)
		default:
			printStep(stderr, s.ID, event)
		}
		run.refused.observe(event.GetAgent())
		if started := event.GetAgent().GetTaskStarted(); started != nil {
			run.replay = strings.HasPrefix(started.Task.GetModel(), "replay:")
		} else if changed := event.GetAgent().GetModelChanged(); changed != nil {
			run.replay = strings.HasPrefix(changed.Model, "replay:")
		}
		if event.GetAgent().GetRunEnded() != nil {
			run.id = event.GetAgent().RunId
			markShown()
		}
	})
	var ctx context.Context
	ctx, run.stopWait = context.WithCancel(context.Background())
	go func() {
		defer close(run.Over)
		run.lost = s.Follow(ctx, offset, func(event *v1.Event) error {
			run.Acted = run.Acted || event.GetAgent().GetToolStarted() != nil
			if run.End = event.GetAgent().GetRunEnded(); run.End != nil {
				return io.EOF
			}
			return nil
		}, "agent")
	}()
	return run
}

// Wait returns nil once the run has ended.
func (r *Run) Wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-r.Over:
	}
	if r.End != nil {
		return nil
	}
	return cmp.Or(r.lost, errors.New("the session ended before the run did"))
}

// Interrupt ends the run and its tool call, so that the files hold still.
func (r *Run) Interrupt(in *interrupt.Signals) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(in.Context), 30*time.Second)
	defer cancel()
	if in.Context.Err() != nil {
		go output.Notef("stopping the agent")
	}
	if _, err := r.session.Agent.InterruptTask(ctx, &v1.InterruptTaskRequest{SessionId: r.session.ID}); err == nil {
		_ = r.Wait(ctx)
	}
}

// Settle makes the fields behind Over readable.
func (r *Run) Settle() {
	r.stopWait()
	<-r.Over
}

// Close stops following, once a run that ended has been shown whole.
func (r *Run) Close() {
	r.Settle()
	r.StopAsking()
	if r.End != nil {
		select {
		case <-r.shown:
		case <-r.done:
		}
	}
	r.Finish(false)
}
