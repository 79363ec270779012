package admincmd

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/describe"
	"glovebox/internal/client"
	"glovebox/internal/units"
	v1 "glovebox/proto/glovebox/v1"
)

// Host makes `glovebox host`.
func Host(a *app.App) *cobra.Command {
	group := app.Group("host", "Manage a fleet's hosts")

	list := a.DaemonCommand("list", "List the hosts", 0, 0, func(cmd *cobra.Command, c *client.Client, _ []string) error {
		reply, err := c.Hosts.ListHosts(cmd.Context(), &v1.ListHostsRequest{})
		if err != nil {
			return err
		}
		rows := [][]any{{"NAME", "STATE", "SESSIONS", "VCPUS", "MEMORY", "TYPE", "VERSION", "SEEN"}}
		for _, h := range reply.Hosts {
			state := describe.Enum(h.State)
			if h.CordonedBy != "" {
				state += ", cordoned by " + h.CordonedBy
			}
			rows = append(rows, []any{
				h.Name, state, h.Sessions, fmt.Sprintf("%d of %d", h.Reserved.GetVcpus(), h.Limit.GetVcpus()),
				units.Bytes(h.Reserved.GetMemoryBytes()) + " of " + units.Bytes(h.Limit.GetMemoryBytes()),
				fmt.Sprintf("%s %.8s", h.Vmm, h.MachineType), h.Version, max(time.Since(h.SeenTime.AsTime()), 0).Round(time.Second).String() + " ago",
			})
		}
		return a.Print(cmd, reply, rows)
	})
	list.Aliases = []string{"ls"}

	cordon := a.DaemonCommand("cordon HOST", "Keep new sessions off a host", 1, 1, func(cmd *cobra.Command, c *client.Client, args []string) error {
		_, err := c.Hosts.CordonHost(cmd.Context(), &v1.CordonHostRequest{Host: args[0]})
		return err
	})
	uncordon := a.DaemonCommand("uncordon HOST", "Let a host take sessions again", 1, 1, func(cmd *cobra.Command, c *client.Client, args []string) error {
		_, err := c.Hosts.UncordonHost(cmd.Context(), &v1.UncordonHostRequest{Host: args[0]})
		return err
	})
	drain := a.DaemonCommand("drain HOST", "Cordon a host, and move its sessions to others", 1, 1, func(cmd *cobra.Command, c *client.Client, args []string) error {
		reply, err := c.Hosts.DrainHost(cmd.Context(), &v1.DrainHostRequest{Host: args[0]})
		if err != nil {
			return err
		}
		return a.Print(cmd, reply, [][]any{{fmt.Sprint("sessions moved: ", reply.Moved)}})
	})

	group.AddCommand(list, cordon, uncordon, drain)
	return group
}
