package admincmd

import (
	"fmt"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
)

// Drain makes `glovebox drain`.
func Drain(a *app.App) *cobra.Command {
	var request v1.DrainRequest
	cmd := a.DaemonCommand("drain [flags]", "Pause every session, so that the host can shut down", 0, 0, func(cmd *cobra.Command, c *client.Client, _ []string) error {
		reply, err := c.Server.Drain(cmd.Context(), &request)
		if err != nil {
			return err
		}
		if a.JSON {
			return output.Message(cmd.OutOrStdout(), reply)
		}
		if request.Release {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "sessions can start and wake")
			return err
		}
		if request.Hold {
			defer output.Notef("no session can start or wake until `glovebox drain --release`, or until the daemon exits")
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "sessions paused: %d\n", reply.Paused)
		return err
	})
	cmd.Flags().BoolVar(&request.Hold, "hold", false, "also refuse creates and wakes, until --release or the daemon's exit")
	cmd.Flags().BoolVar(&request.Release, "release", false, "pause nothing: end a hold, and let drained agents go on")
	cmd.MarkFlagsMutuallyExclusive("hold", "release")
	return cmd
}
