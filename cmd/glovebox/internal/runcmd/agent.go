package runcmd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/attempts"
	"glovebox/cmd/glovebox/internal/console"
	"glovebox/cmd/glovebox/internal/exit"
	"glovebox/cmd/glovebox/internal/follow"
	"glovebox/cmd/glovebox/internal/input"
	"glovebox/cmd/glovebox/internal/sessionflags"
	"glovebox/internal/client"
	"glovebox/internal/workspace"
	v1 "glovebox/proto/glovebox/v1"
)

// Agent makes `glovebox agent`.
func Agent(a *app.App) *cobra.Command {
	var flags throwawayFlags
	var model sessionflags.Task
	var pictures sessionflags.Pictures
	var plan attempts.Plan
	cmd := &cobra.Command{
		Use:   "agent [flags] TASK",
		Short: "Give a model a task, with its tools in a throwaway session",
		Long: `Run a model's loop on the host, and its shell and editor in a new microVM.
The model's key never enters the VM. A TASK of - is read from standard input.

Your directory is never changed. However the run ends, the changed workspace is
saved: in --out, or else under ~/.local/state/glovebox/work.

The exit status is 0 when the model finished, 1 when it refused or used up its
budget, 124 at the timeout, and 125 for a failure. With --check it is 0 when an
attempt passed, and 1 when none did.`,
		Example: `  glovebox agent --model anthropic:NAME --workspace . --patch fix.patch "Make the tests pass"
  glovebox agent --model openai:NAME --policy policy.yaml --setup 'make deps' --workspace . - < task.md
  glovebox agent --model anthropic:NAME --workspace . --attempts 3 --check 'make test' --patch fix.patch "Fix the bug"
  glovebox agent --model replay:steps.yaml --out result "Play it again"`,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if len(args) != 1 {
				return errors.New("give the task as one quoted argument, as in `glovebox agent --model anthropic:NAME \"Fix the tests\"`")
			}
			if plan.Tasks, err = model.Tasks(); err != nil {
				return err
			}
			if err := checkPlan(a, cmd, &plan); err != nil {
				return err
			}
			if plan.Prompt, err = input.Argument(cmd.Context(), "task", args[0]); err != nil {
				return err
			}
			if plan.Pictures, err = pictures.Read(plan.Prompt); err != nil {
				return err
			}
			screen := console.Open()
			return withThrowaway(a, cmd, &flags, screen.Keyboard, func(t *throwaway) error {
				for _, task := range plan.Tasks {
					task.Budget.Time = durationpb.New(t.timeout)
				}
				if plan.Check != "" {
					return bestAttempt(a, t, screen, plan)
				}
				return agent(a, t, screen, plan)
			})
		},
	}
	flags.register(cmd, 2*time.Hour)
	model.Register(cmd)
	pictures.Register(cmd)
	cmd.Flags().IntVar(&plan.Count, "attempts", 0, "run `N` attempts at once, which take each --model in turn (default: one for each)")
	cmd.Flags().StringVar(&plan.Check, "check", "", "hand back only an attempt after which the shell command `CMD` succeeds")
	return cmd
}

func agent(a *app.App, t *throwaway, screen *console.Console, plan attempts.Plan) error {
	in := t.signals
	// The model's first turn overlaps the copy, unless it needs something from it.
	prepared := t.workspace.Has("AGENTS.md")
	if prepared {
		if err := t.prepare(in.Context); err != nil {
			return in.Or(err)
		}
	}
	// Without a check, the last --model counts.
	task := plan.Tasks[len(plan.Tasks)-1]
	_, err := t.Agent.StartTask(in.Context, &v1.StartTaskRequest{SessionId: t.ID, Task: task, Prompt: plan.Prompt, Pictures: plan.Pictures, HoldTools: !prepared})
	if err != nil {
		return in.Or(err)
	}
	run := follow.StartRun(a, t.Session, 0, screen, in)
	defer run.Close()

	// A model that fails at once should not wait for a long copy.
	copyCtx, cancelCopy := context.WithCancel(in.Context)
	defer cancelCopy()
	go func() {
		select {
		case <-run.Over:
			if run.End.GetReason() != v1.RunEndReason_RUN_END_REASON_FINISHED {
				cancelCopy()
			}
		case <-copyCtx.Done():
		}
	}()
	if !prepared {
		err = t.prepare(copyCtx)
	}
	if err != nil {
		// No tool has run, so there is no work to save.
		if copyCtx.Err() != nil && in.Context.Err() == nil {
			return run.Conclude(nil, in)
		}
		return in.Or(err)
	}
	err = t.Retry(in.Context, func() error {
		_, err := t.Agent.ReleaseTools(in.Context, &v1.ReleaseToolsRequest{SessionId: t.ID})
		return err
	})
	if err == nil {
		err = run.Wait(in.Context)
	}
	run.StopAsking()
	if err != nil {
		run.Interrupt(in)
	}
	run.Settle()
	if cause := t.ended(); cause != nil {
		return in.Or(cause)
	}
	saved := &workspace.Saved{Changes: workspace.Changes{Files: []workspace.Change{}}}
	var saveErr error
	if run.Acted || run.End == nil || t.workspace.WantsOut() {
		saved, saveErr = t.save(true)
	}
	t.kill()
	run.Finish(t.killed)
	outcome := run.Conclude(saved, in)
	if err != nil && in.Context.Err() == nil && run.End == nil {
		outcome = err
	}
	switch {
	case saveErr != nil && exit.HasMessage(outcome):
		return fmt.Errorf("%s\nglovebox: %w", client.Message(outcome), saveErr)
	case saveErr != nil:
		return saveErr
	case outcome == nil && len(saved.Problems) > 0:
		return exit.Failure
	}
	return outcome
}
