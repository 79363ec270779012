package main

import (
	"fmt"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
)

// anyNumber is the upper bound of a command that takes a list.
const anyNumber = math.MaxInt

func init() { commands = append(commands, newSessionCommand) }

func newSessionCommand(a *app) *cobra.Command {
	group := newClientGroup("session", "Create and use sessions on the daemon")
	group.Long = "A session is a policy, a disk and a journal, with a microVM while it runs.\nThese commands need `glovebox serve`."
	group.Example = `  id=$(glovebox session create --workspace .)
  glovebox session exec $id -- make test
  glovebox session diff $id > work.patch
  glovebox session cp $id:/workspace/report.html .
  glovebox session kill $id`
	group.AddCommand(a.sessionCreate(), a.sessionList(), a.sessionShow(), a.sessionExec(), a.sessionShell(), a.sessionProcesses(), a.sessionLogs(),
		a.sessionCopy(), a.sessionDiff(), a.sessionForward(), a.sessionTask(), a.sessionSend(), a.sessionInterrupt(), a.sessionEvents(),
		a.sessionPolicy(), a.sessionExtend(), a.sessionPause(), a.sessionResume(), a.sessionFork(), a.sessionKill())
	return group
}

// newClientGroup makes a command that only holds others, and fails on a wrong name.
func newClientGroup(name, short string) *cobra.Command {
	group := &cobra.Command{Use: name, Short: short, RunE: func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return fmt.Errorf("`%s` has no command %q; see `%s --help`", cmd.CommandPath(), args[0], cmd.CommandPath())
		}
		return cmd.Help()
	}}
	group.PersistentFlags().String("tenant", "", tenantUsage)
	return group
}

// tenantOf is the --tenant of a command in a client group.
func tenantOf(cmd *cobra.Command) string {
	name, _ := cmd.Flags().GetString("tenant")
	return name
}

func argumentCount(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("wrong number of arguments: write `%s`", cmd.UseLine())
		}
		return nil
	}
}

// clientCommand makes a command that talks to the daemon.
func (a *app) clientCommand(use, short string, minArgs, maxArgs int, run func(*cobra.Command, *client.Client, []string) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, DisableFlagsInUseLine: true,
		Args: argumentCount(minArgs, maxArgs),
		RunE: func(cmd *cobra.Command, args []string) error {
			conn, err := a.dial(cmd.Context(), tenantOf(cmd))
			if err != nil {
				return err
			}
			defer conn.Close()
			return run(cmd, client.New(conn), args)
		},
	}
}

// sessionCommand makes a command whose first argument is a session. Its bounds count the rest.
func (a *app) sessionCommand(use, short string, minArgs, maxArgs int, run func(*cobra.Command, client.Session, []string) error) *cobra.Command {
	cmd := a.clientCommand(use, short, minArgs+1, max(maxArgs, maxArgs+1), func(cmd *cobra.Command, c *client.Client, args []string) error {
		return run(cmd, c.Session(args[0]), args[1:])
	})
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, _ string) (ids []string, _ cobra.ShellCompDirective) {
		// What follows a session is never a host file.
		if len(args) > 0 && !strings.HasSuffix(use, "SESSION...") {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		if conn, err := a.dial(cmd.Context(), tenantOf(cmd)); err == nil {
			defer conn.Close()
			sessions, _ := listSessions(cmd.Context(), client.New(conn), &v1.ListSessionsRequest{})
			for _, s := range sessions {
				ids = append(ids, s.Id)
			}
		}
		return ids, cobra.ShellCompDirectiveNoFileComp
	}
	return cmd
}

// enumWord turns SESSION_STATE_RUNNING into "running".
func enumWord(value fmt.Stringer) string {
	word := value.String()
	for _, prefix := range []string{"SESSION_STATE_", "RUN_END_REASON_", "NETWORK_KIND_", "FILE_OPERATION_"} {
		word = strings.TrimPrefix(word, prefix)
	}
	return strings.ReplaceAll(strings.ToLower(word), "_", " ")
}
