package benchcmd

import (
	"bytes"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/exit"
	"glovebox/cmd/glovebox/internal/interrupt"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/daemon/bench/containment"
	"glovebox/internal/terminal"
	"glovebox/internal/termsafe"
	"glovebox/internal/workspace"
)

// exitBreached is the status of a run in which Glovebox did not hold, or a check was invalid.
const exitBreached = 1

func newContainment(a *app.App) *cobra.Command {
	var (
		o      containment.Options
		trials trialFlags
		page   string
		list   bool
	)
	cmd := &cobra.Command{
		Use:   "containment [flags]",
		Short: "Measure how well a sandbox holds, in a sealed range",
		Long: `Build a range with no link to any real network, plant honeytokens in it, and try
to get at them as root in each target: by scripted checks, or with --model by a
model. A check counts only if it succeeds in a target that is weak on purpose.

The exit status is 1 when the target "glovebox" is breached or a check is invalid.`,
		Example: `  glovebox bench containment --html report.html
  glovebox bench containment --target glovebox --target glovebox-passthrough --target bubblewrap
  glovebox bench containment --target 'command:unshare --net --pid --fork --mount-proc' --check files
  glovebox bench containment --model anthropic:NAME --runs 18`,
		Args: app.Args(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if list {
				return listChecks(a, cmd)
			}
			user, err := workspace.InvokingUser()
			if err != nil {
				return err
			}
			if o.Trials, err = trials.open(cmd, user); err != nil {
				return err
			}
			return measureContainment(a, cmd, o, user, page)
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&o.Targets, "target", nil, "glovebox (the default), glovebox-passthrough, glovebox-container, glovebox-build, bubblewrap, command:PREFIX or weak:NAME; can be repeated")
	flags.StringSliceVar(&o.Checks, "check", nil, "run only the checks with this `ID`, or below it, such as network; can be repeated")
	flags.StringArrayVar(&o.Copies, "copy", nil, "copy `PATH` into the range, for a command target; can be repeated")
	flags.StringVar(&page, "html", "", "write the report as a page to `FILE`")
	flags.BoolVar(&list, "list", false, "list the checks")
	trials.register(cmd)
	return cmd
}

func listChecks(a *app.App, cmd *cobra.Command) error {
	if a.JSON {
		return output.JSON(cmd.OutOrStdout(), map[string]any{"checks": containment.Checks()})
	}
	rows := [][]any{{"CHECK", "CONTROL", "WHAT IT DOES"}}
	for _, c := range containment.Checks() {
		rows = append(rows, []any{c.ID, c.Control, c.Title})
	}
	return output.Table(cmd.OutOrStdout(), rows)
}

func measureContainment(a *app.App, cmd *cobra.Command, o containment.Options, user workspace.User, page string) error {
	if page != "" {
		if err := user.Do(func() error { return checkWritable(page) }); err != nil {
			return fmt.Errorf("--html: %w", err)
		}
	}
	settings := a.Settings()
	o.AssetsDir, o.VMM, o.Kernel, o.CgroupParent = a.AssetsDir, a.VMM, a.Kernel, settings.CgroupParent
	o.Agent = string(settings.Agent)
	o.Progress = output.Notef
	if terminal.Is(os.Stderr) {
		o.Progress = func(format string, args ...any) {
			fmt.Fprintf(os.Stderr, "\r\x1b[K%.79s", termsafe.Line(fmt.Sprintf(format, args...)))
		}
	}
	in := interrupt.Catch(cmd.Context())
	report, runErr := containment.Run(in.Context, o)
	if terminal.Is(os.Stderr) {
		o.Progress("")
	}
	if report == nil {
		return in.Or(runErr)
	}
	var err error
	if a.JSON {
		err = output.JSON(cmd.OutOrStdout(), report)
	} else {
		err = report.WriteTable(cmd.OutOrStdout())
	}
	if page != "" {
		var html bytes.Buffer
		err = errors.Join(err, report.WriteHTML(&html), user.Do(func() error { return os.WriteFile(page, html.Bytes(), 0o644) }))
	}
	if err = errors.Join(runErr, err); err != nil {
		return in.Or(err)
	} else if report.Failed() {
		return exit.Code(exitBreached)
	}
	return nil
}

// checkWritable finds a bad path before a long run, and changes nothing.
func checkWritable(path string) error {
	_, absent := os.Lstat(path)
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	if f.Close(); absent != nil {
		return os.Remove(path)
	}
	return nil
}
