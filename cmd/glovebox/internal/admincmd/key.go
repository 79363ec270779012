package admincmd

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/daemon/access"
	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
)

// Key makes `glovebox key`.
func Key(a *app.App) *cobra.Command {
	keys := app.TenantGroup("key", "Manage API keys")

	var scopeName, label string
	create := a.StoreCommand("create", "Print a new key, which is never shown again", 0, func(cmd *cobra.Command, c *client.Client, _ []string) error {
		scope, err := access.ParseScope(scopeName)
		if err != nil {
			return err
		}
		reply, err := c.Keys.CreateKey(cmd.Context(), &v1.CreateKeyRequest{Scope: scope, Label: label})
		if err != nil {
			return err
		}
		if a.JSON {
			return output.Message(cmd.OutOrStdout(), reply)
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), reply.Token)
		return err
	})
	create.Flags().StringVar(&scopeName, "scope", "use", "use, approve or administer")
	create.Flags().StringVar(&label, "label", "", "a note on what the key is for")
	_ = create.RegisterFlagCompletionFunc("scope", cobra.FixedCompletions([]string{"use", "approve", "administer"}, cobra.ShellCompDirectiveNoFileComp))

	list := a.StoreCommand("list", "List a tenant's keys", 0, func(cmd *cobra.Command, c *client.Client, _ []string) error {
		reply, err := c.Keys.ListKeys(cmd.Context(), &v1.ListKeysRequest{})
		if err != nil {
			return err
		}
		rows := [][]any{{"ID", "TENANT", "SCOPE", "CREATED", "LABEL"}}
		for _, k := range reply.Keys {
			rows = append(rows, []any{k.Id, k.Tenant, access.ScopeName(k.Scope), k.CreateTime.AsTime().Format(time.RFC3339), k.Label})
		}
		return a.Print(cmd, reply, rows)
	})
	list.Aliases = []string{"ls"}

	revoke := a.StoreCommand("revoke ID|KEY", "Revoke a key and end its open calls", 1, func(cmd *cobra.Command, c *client.Client, args []string) error {
		_, err := c.Keys.RevokeKey(cmd.Context(), &v1.RevokeKeyRequest{Id: args[0]})
		return err
	})

	keys.AddCommand(create, list, revoke)
	return keys
}
