package main

import (
	"fmt"

	"github.com/spf13/cobra"

	v1 "glovebox/proto/glovebox/v1"
)

func init() { commands = append(commands, newDrainCommand) }

func newDrainCommand(a *app) *cobra.Command {
	var request v1.DrainRequest
	cmd := &cobra.Command{
		Use:   "drain [flags]",
		Short: "Pause every session, so that the host can shut down",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			conn, err := a.daemon(cmd.Context())
			if err != nil {
				return err
			}
			defer conn.Close()
			reply, err := v1.NewServerServiceClient(conn).Drain(cmd.Context(), &request)
			if err != nil {
				return err
			}
			if a.json {
				return printReply(cmd, reply)
			}
			if request.Release {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), "sessions can start and wake")
				return err
			}
			if request.Hold {
				defer notef("no session can start or wake until `glovebox drain --release`, or until the daemon exits")
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "sessions paused: %d\n", reply.Paused)
			return err
		},
	}
	cmd.Flags().BoolVar(&request.Hold, "hold", false, "also refuse creates and wakes, until --release or the daemon's exit")
	cmd.Flags().BoolVar(&request.Release, "release", false, "pause nothing: end a hold, and let drained agents go on")
	cmd.MarkFlagsMutuallyExclusive("hold", "release")
	return cmd
}
