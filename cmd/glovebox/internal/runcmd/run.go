// Package runcmd has the commands whose session ends with them: run, agent and mcp.
package runcmd

import (
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/attach"
	"glovebox/cmd/glovebox/internal/console"
	"glovebox/cmd/glovebox/internal/exit"
	"glovebox/cmd/glovebox/internal/follow"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/cmd/glovebox/internal/transfer"
	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
)

// Run makes `glovebox run`.
func Run(a *app.App) *cobra.Command {
	var flags throwawayFlags
	var process attach.Flags
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run one command in a throwaway session",
		Long: `Run one command in a new microVM, and destroy the VM afterwards. The guest
reaches no network and no host file, except as the flags say.

The exit status is the command's. 124 is a timeout, 125 a failure of Glovebox,
126 a program that cannot run, and 127 one that was not found.`,
		Example: `  glovebox run -- uname -a
  glovebox run --allow example.com -- curl -sS https://example.com
  glovebox run --workspace . --patch fix.patch -- sh -c 'make format'
  glovebox run --tty -- bash`,
		RunE: func(cmd *cobra.Command, argv []string) error {
			if len(argv) == 0 {
				return errors.New("no command to run: write it after --, as in `glovebox run -- uname -a`")
			}
			screen := console.Open()
			spec, err := process.Spec(argv, screen)
			if err != nil {
				return err
			}
			return withThrowaway(a, cmd, &flags, screen.Keyboard, func(t *throwaway) error {
				return run(a, t, screen, process, spec)
			})
		},
	}
	// Whatever follows the program's name is the program's.
	cmd.Flags().SetInterspersed(false)
	flags.register(cmd, time.Hour)
	process.Register(cmd)
	return cmd
}

func run(a *app.App, t *throwaway, screen *console.Console, process attach.Flags, spec *v1.ProcessSpec) error {
	t.workspace.NeverCompared = !t.onDaemon && !t.workspace.WantsOut()
	events := follow.Own(t.Session, screen, t.signals.Pipe(screen.Writer(os.Stderr)))
	if err := t.prepare(t.signals.Context); err != nil {
		t.kill()
		events.Finish(t.killed)
		return t.signals.Or(err)
	}
	spec.Timeout = durationpb.New(t.timeout)
	started, outcome := attach.Run(a, t.signals, t.Session, screen, process, spec)
	events.StopAsking()
	var saveErr error
	if started {
		saved, err := t.save(false)
		if saveErr = err; saved != nil && a.JSON {
			follow.PrintResult(os.Stdout, follow.Result{SessionID: t.ID, Workspace: saved})
		}
		if saved != nil && saved.Patch != "" {
			transfer.NoteIgnored(uint64(saved.Changes.Ignored))
		}
		if err == nil && saved != nil && len(saved.Problems) > 0 {
			saveErr = exit.Failure
		}
	}
	t.kill()
	events.Finish(t.killed)
	events.Suggest()
	if saveErr != nil {
		if exit.HasMessage(outcome) {
			output.Notef("%s", client.Message(outcome))
		}
		return saveErr
	}
	return outcome
}
