package runcmd

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/attempts"
	"glovebox/cmd/glovebox/internal/console"
	"glovebox/cmd/glovebox/internal/exit"
	"glovebox/cmd/glovebox/internal/follow"
	"glovebox/internal/workspace"
)

// checkPlan also fills in the count.
func checkPlan(a *app.App, cmd *cobra.Command, plan *attempts.Plan) error {
	if !cmd.Flags().Changed("attempts") {
		plan.Count = len(plan.Tasks)
	}
	switch {
	case len(plan.Tasks[0].Tools) > 0 && a.Server == "":
		return errors.New("only a daemon can take the answers to your own tools: add --server, or keep only mcp_servers in --tools")
	case strings.TrimSpace(plan.Check) == "" && (cmd.Flags().Changed("attempts") || cmd.Flags().Changed("check")):
		return errors.New("attempts need a way to tell which passed: add --check CMD, such as --check 'make test'")
	case plan.Count < len(plan.Tasks) || plan.Count > attempts.Max:
		return fmt.Errorf("--attempts takes from %d, one for each --model, to %d", len(plan.Tasks), attempts.Max)
	}
	return nil
}

// bestAttempt prepares t once, and hands back the work of the best of its forks.
func bestAttempt(a *app.App, t *throwaway, screen *console.Console, plan attempts.Plan) error {
	in := t.signals
	all := &attempts.Attempts{Plan: plan, Workspace: t.workspace, Screen: screen, Signals: in}
	setUp := follow.Own(t.Session, screen, in.Pipe(screen.Writer(os.Stderr)))
	err := t.prepare(in.Context)
	if err == nil {
		err = all.Start(t.Session)
	}
	t.kill()
	if setUp.Finish(true); err != nil {
		setUp.Suggest()
		all.Close(nil)
		return in.Or(err)
	}
	chosen := all.Run()
	all.Close(chosen)
	var saved *workspace.Saved
	var outcome error = exit.Code(1)
	if chosen != nil {
		t.Session, t.killed = chosen.Session, false
		if saved, outcome = t.save(true); outcome == nil && len(saved.Problems) > 0 {
			outcome = exit.Failure
		}
	} else if all.Failed() {
		outcome = exit.Failure
	}
	all.Report(a.JSON, chosen, saved)
	return in.Or(outcome)
}
