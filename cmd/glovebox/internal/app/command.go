package app

import (
	"fmt"
	"math"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"glovebox/cmd/glovebox/internal/output"
	"glovebox/internal/client"
)

// AnyNumber is the upper bound of a command that takes a list.
const AnyNumber = math.MaxInt

// Group makes a command that only holds others.
func Group(name, short string) *cobra.Command {
	// Without RunE, cobra answers a mistyped subcommand with help and status 0.
	return &cobra.Command{Use: name, Short: short, RunE: func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return fmt.Errorf("`%s` has no command %q; see `%[1]s --help`", cmd.CommandPath(), args[0])
		}
		return cmd.Help()
	}}
}

// TenantGroup is a Group whose commands take --tenant.
func TenantGroup(name, short string) *cobra.Command {
	group := Group(name, short)
	AddTenantFlag(group)
	return group
}

// AddTenantFlag gives --tenant to a command and those under it.
func AddTenantFlag(cmd *cobra.Command) {
	cmd.PersistentFlags().String("tenant", "", "as the operator, act for the tenant of this `NAME` [$GLOVEBOX_TENANT]")
}

// Args counts the arguments. They stay out of its error: one too many may be a secret.
func Args(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("wrong number of arguments: write `%s`", cmd.UseLine())
		}
		return nil
	}
}

// RunFunc is the body of a command that calls the API.
type RunFunc func(cmd *cobra.Command, c *client.Client, args []string) error

// DaemonCommand makes a command that runs in WithDaemon.
func (a *App) DaemonCommand(use, short string, minArgs, maxArgs int, run RunFunc) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, DisableFlagsInUseLine: true, Args: Args(minArgs, maxArgs),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.WithDaemon(cmd, func(c *client.Client) error { return run(cmd, c, args) })
		},
	}
}

// StoreCommand makes a command that runs in WithStore.
func (a *App) StoreCommand(use, short string, args int, run RunFunc) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Args: Args(args, args), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.WithStore(cmd, func(c *client.Client) error { return run(cmd, c, args) })
		},
	}
}

// Print prints a table, or with --json the reply that it came from.
func (a *App) Print(cmd *cobra.Command, reply proto.Message, rows [][]any) error {
	if a.JSON {
		return output.Message(cmd.OutOrStdout(), reply)
	}
	return output.Table(cmd.OutOrStdout(), rows)
}
