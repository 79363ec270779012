package admincmd

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/daemon/access"
	"glovebox/internal/client"
	"glovebox/internal/units"
	v1 "glovebox/proto/glovebox/v1"
)

// Key makes `glovebox key`.
func Key(a *app.App) *cobra.Command {
	keys := app.TenantGroup("key", "Manage API keys")

	var scopeName, label, session string
	var lifetime units.Duration
	create := a.StoreCommand("create", "Print a new key, which is never shown again", 0, func(cmd *cobra.Command, c *client.Client, _ []string) error {
		scope, err := access.ParseScope(scopeName)
		if err != nil {
			return err
		}
		req := &v1.CreateKeyRequest{Scope: scope, Label: label, SessionId: session}
		if cmd.Flags().Changed("lifetime") {
			req.Lifetime = durationpb.New(time.Duration(lifetime))
		}
		// An empty variable in a script must not give a key for the whole tenant.
		if cmd.Flags().Changed("session") && session == "" {
			return errors.New("--session is empty: give a session's id")
		}
		reply, err := c.Keys.CreateKey(cmd.Context(), req)
		if err != nil {
			return err
		}
		if a.JSON {
			return output.Message(cmd.OutOrStdout(), reply)
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), reply.Token)
		return err
	})
	create.Flags().StringVar(&scopeName, "scope", "use", "read, use, approve or administer")
	create.Flags().StringVar(&label, "label", "", "a note on what the key is for")
	create.Flags().StringVar(&session, "session", "", "the one session that the key is for")
	addLifetimeFlag(create, &lifetime, "until it is revoked")
	completeScopes(create)

	list := a.StoreCommand("list", "List a tenant's keys", 0, func(cmd *cobra.Command, c *client.Client, _ []string) error {
		reply, err := c.Keys.ListKeys(cmd.Context(), &v1.ListKeysRequest{SessionId: session})
		if err != nil {
			return err
		}
		rows := [][]any{{"ID", "TENANT", "SCOPE", "CREATED", "EXPIRES", "LABEL"}}
		for _, k := range reply.Keys {
			expires := "never"
			if k.ExpireTime != nil {
				expires = k.ExpireTime.AsTime().Format(time.RFC3339)
			}
			rows = append(rows, []any{k.Id, k.Tenant, access.ScopeName(k.Scope), k.CreateTime.AsTime().Format(time.RFC3339), expires, k.Label})
		}
		return a.Print(cmd, reply, rows)
	})
	list.Flags().StringVar(&session, "session", "", "list this session's keys, in place of the tenant's own")
	list.Aliases = []string{"ls"}

	revoke := a.StoreCommand("revoke ID|KEY", "Revoke a key and end its open calls", 1, func(cmd *cobra.Command, c *client.Client, args []string) error {
		_, err := c.Keys.RevokeKey(cmd.Context(), &v1.RevokeKeyRequest{Id: args[0]})
		return err
	})

	keys.AddCommand(create, list, revoke)
	return keys
}

func completeScopes(cmd *cobra.Command) {
	_ = cmd.RegisterFlagCompletionFunc("scope", cobra.FixedCompletions([]string{"read", "use", "approve", "administer"}, cobra.ShellCompDirectiveNoFileComp))
}

func addLifetimeFlag(cmd *cobra.Command, lifetime *units.Duration, unset string) {
	cmd.Flags().TextVar(lifetime, "lifetime", units.Duration(0), "the `TIME` that the new key works for, such as 15m or 30d (default: "+unset+")")
	cmd.Flag("lifetime").DefValue = "" // or the help would give zero as a second default
}
