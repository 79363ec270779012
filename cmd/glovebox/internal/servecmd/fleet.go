package servecmd

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/daemon"
	"glovebox/daemon/config"
	"glovebox/daemon/fleet"
)

// Fleet makes `glovebox fleet`.
func Fleet(a *app.App) *cobra.Command {
	group := app.Group("fleet", "Set up a fleet of hosts")
	group.AddCommand(fleetKeys(a), fleetSecrets(), fleetImport(a), fleetHold(a))
	return group
}

func fleetKeys(a *app.App) *cobra.Command {
	var fromState bool
	cmd := &cobra.Command{
		Use: "keys [flags] DIR", Short: "Make a fleet's keys and certificates, and keep those that DIR has", Args: app.Args(1, 1), DisableFlagsInUseLine: true,
		RunE: func(_ *cobra.Command, args []string) error {
			var stateDir string
			if fromState {
				stateDir = a.StateDir
			}
			if err := fleet.Keys(args[0]).Generate(stateDir); err != nil {
				return fmt.Errorf("make the keys: %w", err)
			}
			output.Notef("back %s up: without it the fleet's secrets and stored sessions cannot be read", args[0])
			return nil
		},
	}
	cmd.Flags().BoolVar(&fromState, "from-state", false, "take over this host's gateway authority and keys, for an import that its sessions do not notice")
	return cmd
}

func fleetSecrets() *cobra.Command {
	var prefix string
	cmd := &cobra.Command{
		Use: "secrets [flags] DIR", Short: "Print a fleet's keys as one Kubernetes Secret for each role, for `kubectl apply -f -`", Args: app.Args(1, 1), DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			list, err := fleet.Keys(args[0]).Secrets(prefix)
			if err != nil {
				return err
			}
			return output.JSON(cmd.OutOrStdout(), list)
		},
	}
	cmd.Flags().StringVar(&prefix, "name", "glovebox-keys", "the Secrets are `NAME`-api, NAME-host and NAME-holder")
	return cmd
}

func fleetImport(a *app.App) *cobra.Command {
	return &cobra.Command{
		Use: "import", Short: "Give the fleet that the config file names all of this host's state, with its sessions", Args: app.Args(0, 0),
		Long: "Give the fleet that the config file names all of this host's state, with its sessions. Stop the daemon first.\n" +
			"Running sessions are paused, and go on at the fleet's hosts. This state directory can then serve only as one of those.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			settings := a.Settings()
			settings.Log.Level = "warn"
			added, err := daemon.Import(cmd.Context(), daemon.Options{Config: settings, Logger: newLogger(settings)})
			switch {
			case err != nil:
			case a.JSON:
				err = output.JSON(cmd.OutOrStdout(), added)
			default:
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "imported sessions: %d, images: %d\n", added.Sessions, added.Images)
			}
			return err
		},
	}
}

func fleetHold(a *app.App) *cobra.Command {
	return &cobra.Command{
		Use: "hold NODE HOST:PORT", Short: "Run as a holder pod, which follows its node's cordon and ends once its host is empty", Args: app.Args(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			if os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
				return errors.New("this runs in the chart's holder pods: outside Kubernetes, use `glovebox host drain`")
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, os.Interrupt)
			defer stop()
			settings := a.Settings()
			return fleet.Hold(ctx, fleet.Keys(cmp.Or(settings.Fleet.KeysDir, config.DefaultKeysDir)), args[1], args[0], newLogger(settings))
		},
	}
}
