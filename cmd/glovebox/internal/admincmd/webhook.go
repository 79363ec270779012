package admincmd

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
)

// Webhook makes `glovebox webhook`.
func Webhook(a *app.App) *cobra.Command {
	group := app.TenantGroup("webhook", "Tell other systems of runs' ends, approvals and sessions' ends")

	var types []string
	create := a.StoreCommand("create [flags] URL", "Add a webhook, and print its signing secret", 1, func(cmd *cobra.Command, c *client.Client, args []string) error {
		reply, err := c.Webhooks.CreateWebhook(cmd.Context(), &v1.CreateWebhookRequest{Url: args[0], Types: types})
		if err != nil {
			return err
		}
		output.Notef("made %s; its secret is shown only now", reply.Webhook.Id)
		return a.Print(cmd, reply, [][]any{{reply.Secret}})
	})
	create.Flags().StringSliceVar(&types, "type", nil, "only this `TYPE`: run.ended, approval.requested or session.ended; can be repeated")

	list := a.StoreCommand("list", "List webhooks, and how their deliveries stand", 0, func(cmd *cobra.Command, c *client.Client, _ []string) error {
		reply, err := c.Webhooks.ListWebhooks(cmd.Context(), &v1.ListWebhooksRequest{})
		if err != nil {
			return err
		}
		rows := [][]any{{"ID", "URL", "TYPES", "WAITING", "DROPPED", "LAST ERROR"}}
		for _, h := range reply.Webhooks {
			rows = append(rows, []any{h.Id, h.Url, strings.Join(h.Types, ","), h.Waiting, h.Dropped, cmp.Or(h.LastError, "-")})
		}
		return a.Print(cmd, reply, rows)
	})
	list.Aliases = []string{"ls"}

	remove := a.StoreCommand("rm ID", "Remove a webhook, and what waits for it", 1, func(cmd *cobra.Command, c *client.Client, args []string) error {
		_, err := c.Webhooks.DeleteWebhook(cmd.Context(), &v1.DeleteWebhookRequest{Id: args[0]})
		return err
	})

	group.AddCommand(create, list, remove)
	return group
}
