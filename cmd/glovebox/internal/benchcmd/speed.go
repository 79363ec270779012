package benchcmd

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/interrupt"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/daemon/bench/speed"
	"glovebox/images"
	"glovebox/jailer"
	"glovebox/jailer/firecracker"
)

func newSpeed(a *app.App) *cobra.Command {
	var o speed.Options
	cmd := &cobra.Command{
		Use:   "speed",
		Short: "Compare create, exec, resume, fork, snapshot, rewind and memory with the bare VMM",
		Long: "Compare create, exec, resume, fork, snapshot, pause, rewind and memory with the bare VMM on the same template,\n" +
			"and an agent's run with --snapshot-steps with one without.\n" +
			"It starts daemons of its own, and leaves a running one alone. The guests have the config file's default shape.\n" +
			"Run it on a quiet host. A missed target is reported, and is not an error.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if cmd.Flag("server").Changed {
				return fmt.Errorf("the floor must run beside the daemon, so --server cannot be used: run this on %s's host", a.Server)
			}
			if o.Binary, err = os.Executable(); err != nil {
				return err
			}
			o.Config, o.Progress = a.Settings(), cmd.ErrOrStderr()
			if a.VMM == "auto" {
				o.Config.VMM = jailer.Firecracker
				if why := whyNotFirecracker(a.AssetsDir); why != nil {
					o.Config.VMM = jailer.QEMU
					fmt.Fprintln(o.Progress, "glovebox: measuring emulated QEMU:", why)
				}
			}
			ctx, stop := interrupt.Context(cmd.Context())
			defer stop()
			report, err := speed.Run(ctx, o)
			if err != nil {
				return err
			}
			if a.JSON {
				return output.JSON(cmd.OutOrStdout(), report)
			}
			_, err = io.WriteString(cmd.OutOrStdout(), report.Text())
			return err
		},
	}
	f := cmd.Flags()
	f.BoolVar(&o.Quick, "quick", false, "take fewer samples, and leave out the growth measure")
	f.IntVar(&o.Rounds, "rounds", 0, "samples of each side of a create, resume, snapshot, pause or rewind (default 30, or 7 with --quick)")
	f.IntVar(&o.Sessions, "sessions", 0, "sessions alive for memory and growth, and at most in a fork (default 100, or 20 with --quick)")
	f.IntVar(&o.Steps, "steps", 0, "steps of the runs with and without snapshots (default 50, or 10 with --quick)")
	return cmd
}

func whyNotFirecracker(assetsDir string) error {
	if err := firecracker.CheckKVM(); err != nil {
		return err
	}
	assets, err := images.Open(assetsDir)
	if err == nil {
		_, _, _, err = assets.Firecracker()
	}
	return err
}
