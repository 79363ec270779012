package admincmd

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/cmd/glovebox/internal/app"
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
	usage.AddCommand(newTokenUsage(a))
	return usage
}

func newTokenUsage(a *app.App) *cobra.Command {
	var since, until string
	cmd := a.StoreCommand("tokens", "List model tokens by session and model", 0, func(cmd *cobra.Command, c *client.Client, _ []string) (err error) {
		req, all := &v1.ListTokenUsageRequest{PageSize: 1000}, &v1.ListTokenUsageResponse{}
		if req.StartTime, err = usageTime("since", since); err != nil {
			return err
		}
		if req.EndTime, err = usageTime("until", until); err != nil {
			return err
		}
		for more := true; more; more = req.PageToken != "" {
			page, err := c.Server.ListTokenUsage(cmd.Context(), req)
			if err != nil {
				return err
			}
			all.Usage, req.PageToken = append(all.Usage, page.Usage...), page.NextPageToken
		}
		rows := [][]any{{"SESSION", "MODEL", "INPUT", "OUTPUT", "CACHE READ", "CACHE WRITE"}}
		for _, u := range all.Usage {
			t := u.Tokens
			rows = append(rows, []any{u.SessionId, u.Model, t.GetInputTokens(), t.GetOutputTokens(), t.GetCacheReadTokens(), t.GetCacheWriteTokens()})
		}
		return a.Print(cmd, all, rows)
	})
	cmd.Flags().StringVar(&since, "since", "", "from this `TIME`: 2026-01-31 (UTC) or 2026-01-31T09:00:00+01:00")
	cmd.Flags().StringVar(&until, "until", "", "up to this `TIME`, which is left out")
	return cmd
}

func usageTime(flag, text string) (*timestamppb.Timestamp, error) {
	if text == "" {
		return nil, nil
	}
	for _, layout := range []string{time.DateOnly, time.RFC3339} {
		if t, err := time.Parse(layout, text); err == nil {
			return timestamppb.New(t), nil
		}
	}
	return nil, fmt.Errorf("--%s %q is not a time: write 2026-01-31 or 2026-01-31T09:00:00Z", flag, text)
}
