// Package sessioncmd has `glovebox session`, `glovebox snapshot` and `glovebox approval`.
package sessioncmd

import (
	"strings"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
)

// Session makes `glovebox session`.
func Session(a *app.App) *cobra.Command {
	group := app.TenantGroup("session", "Create and use sessions on the daemon")
	group.Long = "A session is a policy, a disk and a journal, with a microVM while it runs.\nThese commands need `glovebox serve`."
	group.Example = `  id=$(glovebox session create --workspace .)
  glovebox session exec $id -- make test
  glovebox session diff $id > work.patch
  glovebox session cp $id:/workspace/report.html .
  glovebox session kill $id`
	group.AddCommand(newCreate(a), newList(a), newShow(a), newStats(a), newWatch(a), newExec(a), newShell(a), newProcesses(a), newLogs(a),
		newCopy(a), newDiff(a), newForward(a), newExpose(a), newTask(a), newSend(a), newAnswerCall(a), newInterrupt(a), newEvents(a),
		newPolicy(a), newExtend(a), newPause(a), newResume(a), newSnapshot(a), newSnapshots(a), newRewind(a), newFork(a), newKill(a))
	return group
}

// sessionCommand makes a command whose first argument is a session. Its bounds count the rest.
func sessionCommand(a *app.App, use, short string, minArgs, maxArgs int, run func(*cobra.Command, client.Session, []string) error) *cobra.Command {
	cmd := a.DaemonCommand(use, short, minArgs+1, max(maxArgs, maxArgs+1), func(cmd *cobra.Command, c *client.Client, args []string) error {
		return run(cmd, c.Session(args[0]), args[1:])
	})
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, _ string) (ids []string, _ cobra.ShellCompDirective) {
		// What follows a session is never a host file.
		if len(args) > 0 && !strings.HasSuffix(use, "SESSION...") {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		_ = a.WithDaemon(cmd, func(c *client.Client) error {
			sessions, err := c.ListSessions(cmd.Context(), &v1.ListSessionsRequest{})
			for _, s := range sessions {
				ids = append(ids, s.Id)
			}
			return err
		})
		return ids, cobra.ShellCompDirectiveNoFileComp
	}
	return cmd
}
