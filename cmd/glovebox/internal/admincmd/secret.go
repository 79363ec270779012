package admincmd

import (
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/input"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/internal/client"
	"glovebox/internal/terminal"
	"glovebox/internal/termsafe"
	"glovebox/internal/transport"
	v1 "glovebox/proto/glovebox/v1"
)

// Secret makes `glovebox secret`.
func Secret(a *app.App) *cobra.Command {
	group := app.TenantGroup("secret", "Manage the credentials that the gateway adds to requests")

	set := a.StoreCommand("set NAME < VALUE", "Store a secret, read from standard input", 1, func(cmd *cobra.Command, c *client.Client, args []string) error {
		value, err := readSecret(cmd, args[0])
		if err != nil {
			return fmt.Errorf("read the value from standard input: %w", err)
		}
		reply, err := c.Secrets.SetSecret(cmd.Context(), &v1.SetSecretRequest{Name: args[0], Value: value})
		if err != nil || !a.JSON {
			return err
		}
		return output.Message(cmd.OutOrStdout(), reply)
	})

	list := a.StoreCommand("list", "List secrets, without their values", 0, func(cmd *cobra.Command, c *client.Client, _ []string) error {
		reply, err := c.Secrets.ListSecrets(cmd.Context(), &v1.ListSecretsRequest{})
		if err != nil {
			return err
		}
		rows := [][]any{{"NAME", "VERSION", "UPDATED"}}
		for _, s := range reply.Secrets {
			rows = append(rows, []any{s.Name, s.Version, s.UpdateTime.AsTime().Format(time.RFC3339)})
		}
		return a.Print(cmd, reply, rows)
	})
	list.Aliases = []string{"ls"}

	remove := a.StoreCommand("rm NAME", "Remove a secret", 1, func(cmd *cobra.Command, c *client.Client, args []string) error {
		_, err := c.Secrets.DeleteSecret(cmd.Context(), &v1.DeleteSecretRequest{Name: args[0]})
		return err
	})

	group.AddCommand(set, list, remove)
	return group
}

func readSecret(cmd *cobra.Command, name string) (string, error) {
	if f, ok := cmd.InOrStdin().(*os.File); ok && terminal.Is(f) {
		fmt.Fprintf(cmd.ErrOrStderr(), "Value of %s (not shown): ", termsafe.Line(name))
		defer fmt.Fprintln(cmd.ErrOrStderr())
		value, err := term.ReadPassword(int(f.Fd()))
		return string(value), err
	}
	// The server has the limit, which counts UTF-8 without the space around it.
	return input.Text(cmd.InOrStdin(), transport.MaxRequest/4)
}
