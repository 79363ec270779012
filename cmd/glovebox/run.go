package main

import (
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	v1 "glovebox/proto/glovebox/v1"
)

func init() { commands = append(commands, newRunCommand) }

func newRunCommand(a *app) *cobra.Command {
	var flags throwawayFlags
	var process processFlags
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
			screen := openConsole()
			spec, err := process.spec(argv, screen)
			if err != nil {
				return err
			}
			return a.withThrowaway(cmd.Context(), &flags, screen.keyboard, func(t *throwaway) error {
				return a.run(t, screen, process, spec)
			})
		},
	}
	// Whatever follows the program's name is the program's.
	cmd.Flags().SetInterspersed(false)
	flags.register(cmd, time.Hour)
	process.register(cmd)
	return cmd
}

func (a *app) run(t *throwaway, screen *console, process processFlags, spec *v1.ProcessSpec) error {
	t.workspace.neverCompared = !t.onDaemon && !t.workspace.wantsOut()
	if err := t.workspace.copyIn(t.interrupts.ctx, t.Session); err != nil {
		return t.interrupts.or(err)
	}
	stderr := t.interrupts.pipe(screen.writer(os.Stderr))
	watch := startWatch(t.Session, 0, screen, func(event *v1.Event, denial string) {
		if denial != "" {
			screen.linef(stderr, "glovebox: %s", denial)
		}
	})
	spec.Timeout = durationpb.New(t.timeout)
	started, outcome := a.execute(t.interrupts, t.Session, screen, process, spec)
	watch.stopAsking()
	var saveErr error
	if started {
		saved, err := t.save(false)
		if saveErr = err; saved != nil && a.json {
			printResult(os.Stdout, runResult{SessionID: t.ID, Workspace: saved})
		}
		if saved != nil && saved.Patch != "" {
			noteIgnored(uint64(saved.Changes.Ignored))
		}
		if err == nil && saved != nil && len(saved.Problems) > 0 {
			saveErr = exitCode(exitFailure)
		}
	}
	t.kill()
	watch.finish(t.killed)
	watch.suggest()
	if saveErr != nil {
		if outcome != nil && !errors.As(outcome, new(exitCode)) {
			notef("%s", message(outcome))
		}
		return saveErr
	}
	return outcome
}
