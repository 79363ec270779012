package admincmd

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/describe"
	"glovebox/cmd/glovebox/internal/input"
	"glovebox/internal/client"
	"glovebox/internal/units"
	v1 "glovebox/proto/glovebox/v1"
)

// Usage makes `glovebox usage`.
func Usage(a *app.App) *cobra.Command {
	usage := app.TenantGroup("usage", "Show what a tenant uses, beside its quota")
	usage.Args = app.Args(0, 0)
	usage.RunE = func(cmd *cobra.Command, _ []string) error {
		return a.WithStore(cmd, func(c *client.Client) error {
			reply, err := c.Server.GetUsage(cmd.Context(), &v1.GetUsageRequest{})
			if err != nil {
				return err
			}
			used, quota := reply.Usage, reply.Quota
			rows := [][]any{
				{"RESOURCE", "USED", "QUOTA"},
				{"sessions", used.GetSessions(), orAny(quota.GetSessions())},
				{"vcpus", used.GetVcpus(), orAny(quota.GetVcpus())},
				{"memory", units.Bytes(used.GetMemoryBytes()), orAny(quotaSize(quota.GetMemoryBytes()))},
				{"disk", units.Bytes(used.GetDiskBytes()), orAny(quotaSize(quota.GetDiskBytes()))},
				{"tokens", used.GetTokens(), orAny(quota.GetTokens())},
			}
			for _, r := range defaultedLimits(quota, used) {
				rows = append(rows, []any{r.name, r.used, r.limit})
			}
			return a.Print(cmd, reply, rows)
		})
	}
	usage.AddCommand(newTokenUsage(a), newMachineUsage(a))
	return usage
}

func newTokenUsage(a *app.App) *cobra.Command {
	var during period
	cmd := a.StoreCommand("tokens", "List model tokens by session and model", 0, func(cmd *cobra.Command, c *client.Client, _ []string) error {
		req, all := &v1.ListTokenUsageRequest{StartTime: during.since.Value, EndTime: during.until.Value, PageSize: 1000}, &v1.ListTokenUsageResponse{}
		for more := true; more; more = req.PageToken != "" {
			page, err := c.Server.ListTokenUsage(cmd.Context(), req)
			if err != nil {
				return err
			}
			all.Usage, req.PageToken = append(all.Usage, page.Usage...), page.NextPageToken
		}
		rows := [][]any{{"SESSION", "MODEL", "INPUT", "OUTPUT", "CACHE READ", "CACHE WRITE", "COST"}}
		for _, u := range all.Usage {
			t := u.Tokens
			rows = append(rows, []any{u.SessionId, u.Model, t.GetInputTokens(), t.GetOutputTokens(), t.GetCacheReadTokens(), t.GetCacheWriteTokens(), describe.Cost(t)})
		}
		return a.Print(cmd, all, rows)
	})
	during.addFlags(cmd)
	return cmd
}

func newMachineUsage(a *app.App) *cobra.Command {
	var during period
	var label string
	cmd := a.StoreCommand("vms", "List VM-seconds and GiB-seconds by session or label", 0, func(cmd *cobra.Command, c *client.Client, _ []string) error {
		req, all := &v1.ListMachineUsageRequest{StartTime: during.since.Value, EndTime: during.until.Value, Label: label, PageSize: 1000}, &v1.ListMachineUsageResponse{}
		for more := true; more; more = req.PageToken != "" {
			page, err := c.Server.ListMachineUsage(cmd.Context(), req)
			if err != nil {
				return err
			}
			all.Usage, req.PageToken = append(all.Usage, page.Usage...), page.NextPageToken
		}
		rows := [][]any{{cmp.Or(label, "SESSION"), "VM-SECONDS", "VCPU-SECONDS", "GIB-SECONDS"}}
		for _, u := range all.Usage {
			rows = append(rows, []any{cmp.Or(u.Group, "-"), fmt.Sprintf("%.1f", u.VmSeconds), fmt.Sprintf("%.1f", u.VcpuSeconds), fmt.Sprintf("%.1f", u.GibSeconds)})
		}
		return a.Print(cmd, all, rows)
	})
	during.addFlags(cmd)
	cmd.Flags().StringVar(&label, "by-label", "", "sum by the values of the label `KEY`, and not by session")
	return cmd
}

type period struct{ since, until input.Time }

func (p *period) addFlags(cmd *cobra.Command) {
	cmd.Flags().Var(&p.since, "since", "from this time: "+input.TimeHelp)
	cmd.Flags().Var(&p.until, "until", "up to this time, which is left out")
}
