package runcmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/exit"
	"glovebox/cmd/glovebox/internal/input"
	"glovebox/cmd/glovebox/internal/interrupt"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/daemon/front/mcp"
	"glovebox/internal/client"
)

// MCP makes `glovebox mcp`.
func MCP(a *app.App) *cobra.Command {
	var flags throwawayFlags
	var existing string
	var commandTimeout input.Duration
	cmd := &cobra.Command{
		Use:   "mcp [flags]",
		Short: "Offer a session's shell and editor to an MCP client, over standard input and output",
		Long: `Offer a shell and a text editor in a new microVM to the MCP client that runs
this command. The flags fix the policy, and the client cannot change it. When
the client leaves, a changed workspace is saved and the VM is destroyed.

With --session the tools work in a daemon's session, which outlives the client.`,
		Example: `  glovebox mcp --workspace . --patch changes.patch --allow example.com
  glovebox mcp --session $id`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			stdio := mcp.Stdio{In: os.Stdin, Out: os.Stdout, CommandTime: commandTimeout.Proto()}
			if cmd.Flags().Changed("session") {
				return serveSession(a, cmd, existing, stdio)
			}
			if os.Getenv(detachedVariable) == "" {
				return reexecDetached()
			}
			// The terminal is the client's, so only a daemon's users can be asked.
			return withThrowaway(a, cmd, &flags, nil, func(t *throwaway) error { return serveThrowaway(t, stdio) })
		},
	}
	flags.register(cmd, 12*time.Hour)
	cmd.Flags().StringVar(&existing, "session", "", "use the daemon's session `ID`, and leave it running")
	cmd.Flags().Var(&commandTimeout, "command-timeout", "time limit of one shell command (default 10m)")
	return cmd
}

func serveSession(a *app.App, cmd *cobra.Command, id string, stdio mcp.Stdio) (err error) {
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		if f.Changed && f.Name != "session" && f.Name != "command-timeout" {
			err = fmt.Errorf("--%s describes a new session, and --session names one that exists: drop one of them", f.Name)
		}
	})
	if err != nil {
		return err
	}
	in := interrupt.Catch(cmd.Context())
	cmd.SetContext(in.Context)
	return a.WithDaemon(cmd, func(c *client.Client) error {
		info, err := c.Session(id).Info(in.Context)
		if err != nil {
			return err
		}
		stdio.ProjectDir = info.Spec.GetProjectDir()
		stdio.Agent, stdio.Session = c.Agent, func(context.Context) (string, error) { return id, nil }
		return in.Or(mcp.ServeStdio(in.Context, stdio))
	})
}

func serveThrowaway(t *throwaway, stdio mcp.Stdio) error {
	ctx, cancel := context.WithTimeout(t.signals.Context, t.timeout)
	defer cancel()
	// Clients wait only seconds for a handshake, so it does not wait for the copy.
	var copyErr error
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		if copyErr = t.prepare(ctx); copyErr != nil && ctx.Err() == nil {
			output.Notef("%s", client.Message(copyErr))
		}
	}()
	var used atomic.Bool
	stdio.Agent, stdio.ProjectDir = t.Agent, t.info.Spec.GetProjectDir()
	stdio.Session = func(ctx context.Context) (string, error) {
		select {
		case <-copied:
			used.Store(copyErr == nil)
			return t.ID, copyErr
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
	err := mcp.ServeStdio(ctx, stdio)
	timedOut := errors.Is(ctx.Err(), context.DeadlineExceeded)
	cancel()
	<-copied
	if used.Load() {
		if saved, err := t.save(true); err != nil {
			return err
		} else if len(saved.Problems) > 0 {
			return exit.Failure
		}
	}
	if timedOut {
		output.Notef("timed out after %v: raise --timeout", t.timeout)
		return exit.Timeout
	}
	return t.signals.Or(err)
}
