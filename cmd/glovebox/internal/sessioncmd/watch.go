package sessioncmd

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/describe"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/internal/client"
	"glovebox/internal/termsafe"
	"glovebox/internal/text"
	v1 "glovebox/proto/glovebox/v1"
)

func newWatch(a *app.App) *cobra.Command {
	cmd := a.DaemonCommand("watch", "Print each change of a session's state, and each approval", 0, 0, func(cmd *cobra.Command, c *client.Client, _ []string) error {
		return c.WatchSessions(cmd.Context(), func(change *v1.WatchSessionsResponse) error {
			if a.JSON {
				return output.Message(cmd.OutOrStdout(), change)
			}
			line := text.Clip(describe.Change(change), maxEventLine)
			_, err := fmt.Fprintln(cmd.OutOrStdout(), time.Now().Format(eventTime), termsafe.Line(line))
			return err
		})
	})
	cmd.Long = `Print the sessions that have not ended and the approvals that wait, then "up to
date", and then each change until Ctrl-C. It wakes no session. After a restart of
the daemon it begins again, without the sessions that ended meanwhile.`
	return cmd
}
