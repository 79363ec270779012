// Package attempts runs one task in several forks of a session, checks each, and picks the best.
package attempts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/cmd/glovebox/internal/console"
	"glovebox/cmd/glovebox/internal/follow"
	"glovebox/cmd/glovebox/internal/interrupt"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/cmd/glovebox/internal/transfer"
	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
)

// Max is the most attempts of one command.
const Max = 32

// Plan is what to attempt.
type Plan struct {
	Count int
	// Tasks differ only in their models, which the attempts take in turn.
	Tasks    []*v1.Task
	Prompt   string
	Pictures []*v1.Picture
	Check    string
}

// Attempts are the forks of one prepared session.
type Attempts struct {
	Plan
	Workspace *transfer.Workspace
	Screen    *console.Console
	Signals   *interrupt.Signals

	all   []*Attempt
	check *v1.ProcessSpec
	// patches is the directory that has each attempt's.
	patches string
	// judging admits one attempt at a time to its patch and its check, so no check slows another.
	judging sync.Mutex
}

// Start runs the set-up in source, and forks it. Close ends the forks.
func (a *Attempts) Start(source client.Session) (err error) {
	ctx := a.Signals.Context
	if a.check, err = setUp(ctx, source, a.Tasks[0], a.Check); err != nil {
		return err
	}
	if a.patches, err = a.Workspace.NewDir(source.ID + "-attempts"); err != nil {
		return fmt.Errorf("make a directory for the attempts' patches: %w", err)
	}
	forks, err := fork(ctx, source, a.Count)
	for i, s := range forks {
		a.all = append(a.all, &Attempt{Number: i + 1, SessionID: s.ID, Model: a.Tasks[i%len(a.Tasks)].Model, TestFiles: []string{}, Session: s})
	}
	return err
}

// fork goes on through a signal, or there could be copies whose ids never arrive.
func fork(ctx context.Context, source client.Session, count int) (forks []client.Session, _ error) {
	ctx = context.WithoutCancel(ctx)
	request := &v1.ForkSessionRequest{SessionId: source.ID, Count: uint32(count), Hold: true, RequestId: "attempts"}
	err := source.Retry(ctx, func() error {
		reply, err := source.Sessions.ForkSession(ctx, request)
		for _, s := range reply.GetSessions() {
			forks = append(forks, source.Session(s.Id))
		}
		return err
	})
	return forks, err
}

// Run returns the best attempt that passed, or nil. After a signal each still has its patch.
func (a *Attempts) Run() *Attempt {
	var running sync.WaitGroup
	for i, attempt := range a.all {
		running.Go(func() {
			if err := a.attempt(attempt, a.Tasks[i%len(a.Tasks)]); err != nil && a.Signals.Context.Err() == nil {
				attempt.Error = client.Message(err)
				output.Notef("attempt %d: %s", attempt.Number, attempt.Error)
			}
		})
	}
	running.Wait()
	return best(a.all)
}

func (a *Attempts) attempt(at *Attempt, task *v1.Task) error {
	ctx, s := a.Signals.Context, at.Session
	task = proto.CloneOf(task)
	task.Instructions, task.Setup = instructions(task), nil
	var started *v1.StartTaskResponse
	err := s.Retry(ctx, func() (err error) {
		started, err = s.Agent.StartTask(ctx, &v1.StartTaskRequest{SessionId: s.ID, Task: task, Prompt: a.Prompt, Pictures: a.Pictures, RequestId: "attempt"})
		return err
	})
	if err != nil {
		return err
	}
	run := follow.StartAttempt(s, started.Offset, a.Screen, a.Signals, at.Number)
	lost := run.Wait(ctx)
	if run.StopAsking(); lost != nil {
		run.Interrupt(a.Signals)
	}
	run.Close()
	if at.end = run.End; at.end != nil {
		at.Run = output.MessageJSON(at.end)
	}
	// It may have to wait for the slowest, and for every check. If it cannot, its patch stays.
	life := task.Budget.Time.AsDuration() + time.Duration(a.Count+1)*a.check.Timeout.AsDuration()
	_, _ = s.Sessions.ExtendSession(ctx, &v1.ExtendSessionRequest{SessionId: s.ID, Lifetime: durationpb.New(life)})

	a.judging.Lock()
	defer a.judging.Unlock()
	if err := cmp.Or(a.savePatch(at), lost, ctx.Err()); err != nil {
		return err
	}
	output.Notef("checking attempt %d", at.Number)
	return at.runCheck(ctx, a.check)
}

func (a *Attempts) savePatch(at *Attempt) error {
	ctx, cancel := a.Signals.Shield()
	defer cancel()
	path := filepath.Join(a.patches, fmt.Sprintf("attempt-%d.patch", at.Number))
	diff, err := a.Workspace.WritePatch(ctx, at.Session, path)
	if err != nil {
		return errors.New("its patch could not be saved: " + client.Message(err))
	}
	at.Patch, at.Files = path, len(diff.Files)
	for _, file := range diff.Files {
		at.Added, at.Deleted = at.Added+file.AddedLines, at.Deleted+file.DeletedLines
		if isTest(file.Path, a.Check) {
			at.TestFiles = append(at.TestFiles, file.Path)
		}
	}
	return nil
}

// Close ends every fork but the one that its caller has taken over, which may be nil.
func (a *Attempts) Close(taken *Attempt) {
	for _, at := range a.all {
		if at != taken {
			end(at.Session)
		}
	}
}

func end(s client.Session) {
	if err := s.Kill(); err != nil {
		output.Notef("could not end session %s: %s", s.ID, client.Message(err))
	}
}
