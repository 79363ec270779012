package sessioncmd

import (
	"encoding/json"
	"time"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/internal/client"
	"glovebox/internal/units"
	v1 "glovebox/proto/glovebox/v1"
)

func newStats(a *app.App) *cobra.Command {
	cmd := a.DaemonCommand("stats [SESSION...]", "Show what sessions have used, as the host measures it", 0, app.AnyNumber, func(cmd *cobra.Command, c *client.Client, ids []string) error {
		if len(ids) == 0 {
			sessions, err := c.ListSessions(cmd.Context(), &v1.ListSessionsRequest{})
			if err != nil {
				return err
			}
			for _, s := range sessions {
				ids = append(ids, s.Id)
			}
		}
		rows, byID := [][]any{{"ID", "VM TIME", "CPU TIME", "MEMORY", "DISK", "SENT", "RECEIVED"}}, map[string]json.RawMessage{}
		for _, id := range ids {
			reply, err := c.Sessions.GetSessionStats(cmd.Context(), &v1.GetSessionStatsRequest{SessionId: id})
			if err != nil {
				return err
			}
			s := reply.Stats
			byID[id] = output.MessageJSON(s)
			rows = append(rows, []any{
				id, s.VmTime.AsDuration().Round(time.Second), s.CpuTime.AsDuration().Round(10 * time.Millisecond),
				units.Bytes(s.MemoryBytes), units.Bytes(s.DiskBytes), units.Bytes(s.SentBytes), units.Bytes(s.ReceivedBytes),
			})
		}
		if a.JSON {
			return output.JSON(cmd.OutOrStdout(), map[string]any{"stats": byID})
		}
		return output.Table(cmd.OutOrStdout(), rows)
	})
	cmd.Long = "Show what these sessions, or all that have not ended, have used. Memory and disk are as they are now,\nand the rest are totals over the session's life."
	return cmd
}
