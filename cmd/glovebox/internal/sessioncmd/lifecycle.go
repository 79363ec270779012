package sessioncmd

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/console"
	"glovebox/cmd/glovebox/internal/exit"
	"glovebox/cmd/glovebox/internal/follow"
	"glovebox/cmd/glovebox/internal/input"
	"glovebox/cmd/glovebox/internal/interrupt"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/cmd/glovebox/internal/sessionflags"
	"glovebox/cmd/glovebox/internal/transfer"
	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
)

func newCreate(a *app.App) *cobra.Command {
	var (
		flags   sessionflags.Session
		files   transfer.Flags
		labels  []string
		idle    input.Duration
		from    input.Name
		request v1.CreateSessionRequest
		pause   struct{ idle, expired bool }
	)
	cmd := a.DaemonCommand("create [flags]", "Create a session and print its id", 0, 0, func(cmd *cobra.Command, c *client.Client, _ []string) (err error) {
		if request.Spec, err = flags.Spec(); err != nil {
			return err
		}
		spec := request.Spec
		spec.ProjectDir = files.ProjectDir()
		if !cmd.Flags().Changed("approval-timeout") {
			spec.ApprovalTimeout = nil
		}
		spec.IdleTimeout, spec.PauseWhenIdle, spec.PauseWhenExpired = idle.Proto(), pause.idle, pause.expired
		if spec.Labels, err = input.Pairs("--label", labels); err != nil {
			return err
		}
		if request.IdempotencyKey != "" && files.CopiesIn() {
			return errors.New("a repeated create would copy --workspace over the session's work: drop --idempotency-key, or use `glovebox session cp` afterwards")
		}
		if request.FromSnapshot = string(from); from != "" && files.CopiesIn() {
			return errors.New("--workspace would be copied over the snapshot's files: drop it, and use `glovebox session cp` afterwards")
		}
		source, err := files.Open()
		if err != nil {
			return err
		}
		defer source.Close()
		in := interrupt.Catch(cmd.Context())
		reply, err := c.Sessions.CreateSession(in.Context, &request)
		if err != nil {
			return in.Or(err)
		}
		session := c.Session(reply.Session.Id)
		if err := source.CopyIn(in.Context, session); err != nil {
			return errors.Join(in.Or(err), session.Kill())
		}
		if flags.Service.Wanted() {
			if reply.Session, err = startService(in, session, &flags.Service); err != nil {
				return err
			}
		}
		return printIDs(a, cmd, reply.Session, reply.Session)
	})
	cmd.Example = "  glovebox session create --workspace . --allow example.com --timeout 8h --label team=web\n  glovebox session create --from deps-installed"
	flags.Register(cmd, 0)
	files.Register(cmd)
	cmd.Flags().Lookup("timeout").Usage = "the session's lifetime, such as 30m or 8h"
	cmd.Flags().Var(&from, "from", "start with the machine, memory, disk and conversation of this `SNAPSHOT`")
	cmd.Flags().StringArrayVarP(&labels, "label", "l", nil, "label the session with `K=V`; can be repeated")
	cmd.Flags().Var(&idle, "idle-timeout", "end the session after this long without a call")
	cmd.Flags().BoolVar(&pause.idle, "pause-when-idle", false, "pause at --idle-timeout instead, and wake on the next call")
	cmd.Flags().BoolVar(&pause.expired, "pause-when-expired", false, "pause at --timeout instead of ending")
	cmd.Flags().StringVar(&request.IdempotencyKey, "idempotency-key", "", "a repeat with this `KEY` prints the same session")
	return cmd
}

// startService shows what the service is denied meanwhile, and ends the session if it fails.
func startService(in *interrupt.Signals, s client.Session, service *sessionflags.Service) (*v1.Session, error) {
	screen := console.Open()
	events := follow.Own(s, screen, screen.Writer(os.Stderr))
	info, err := service.Start(in.Context, s)
	if err == nil {
		events.Finish(false)
		return info, nil
	}
	notKilled := s.Kill()
	events.Finish(notKilled == nil)
	return nil, errors.Join(in.Or(err), notKilled)
}

func printIDs[T interface{ GetId() string }](a *app.App, cmd *cobra.Command, reply proto.Message, items ...T) error {
	var rows [][]any
	for _, item := range items {
		rows = append(rows, []any{item.GetId()})
	}
	return a.Print(cmd, reply, rows)
}

// changeCommand makes a command that is silent, but for the session with --json.
func changeCommand(a *app.App, use, short string, args int, change func(context.Context, client.Session, []string) (*v1.Session, error)) *cobra.Command {
	return sessionCommand(a, use, short, args, args, func(cmd *cobra.Command, s client.Session, args []string) error {
		session, err := change(cmd.Context(), s, args)
		if err != nil {
			return err
		}
		return a.Print(cmd, session, nil)
	})
}

func newExtend(a *app.App) *cobra.Command {
	cmd := changeCommand(a, "extend SESSION TIME", "Set the end of a session's life, counted from now", 1,
		func(ctx context.Context, s client.Session, args []string) (*v1.Session, error) {
			var lifetime input.Duration
			if err := lifetime.Set(args[0]); err != nil {
				return nil, fmt.Errorf("%q is not a time: %w", args[0], err)
			}
			reply, err := s.Sessions.ExtendSession(ctx, &v1.ExtendSessionRequest{SessionId: s.ID, Lifetime: lifetime.Proto()})
			return reply.GetSession(), err
		})
	cmd.Example = "  glovebox session extend $id 2h"
	return cmd
}

func newPause(a *app.App) *cobra.Command {
	return changeCommand(a, "pause SESSION", "Store a session's memory and disk, and free its VM", 0,
		func(ctx context.Context, s client.Session, _ []string) (*v1.Session, error) {
			reply, err := s.Sessions.PauseSession(ctx, &v1.PauseSessionRequest{SessionId: s.ID})
			return reply.GetSession(), err
		})
}

func newResume(a *app.App) *cobra.Command {
	var cold bool
	var lifetime input.Duration
	cmd := changeCommand(a, "resume [flags] SESSION", "Carry on a paused session", 0,
		func(ctx context.Context, s client.Session, _ []string) (*v1.Session, error) {
			reply, err := s.Sessions.ResumeSession(ctx, &v1.ResumeSessionRequest{SessionId: s.ID, Cold: cold, Lifetime: lifetime.Proto()})
			return reply.GetSession(), err
		})
	cmd.Flags().BoolVar(&cold, "cold", false, "boot the disk and drop the stored memory: files stay, processes are lost")
	cmd.Flags().Var(&lifetime, "timeout", "a new lifetime (default: what was left at the pause)")
	return cmd
}

func newKill(a *app.App) *cobra.Command {
	return sessionCommand(a, "kill SESSION...", "Destroy sessions and their disks; their journals and named snapshots stay", 0, app.AnyNumber,
		func(cmd *cobra.Command, s client.Session, more []string) error {
			return forEach(append([]string{s.ID}, more...), func(id string) error {
				reply, err := s.Sessions.KillSession(cmd.Context(), &v1.KillSessionRequest{SessionId: id})
				if err != nil {
					return err
				}
				return a.Print(cmd, reply.Session, nil)
			})
		})
}

// forEach reports each failure, and goes on with the rest.
func forEach(ids []string, do func(id string) error) (failure error) {
	for _, id := range ids {
		if err := do(id); err != nil {
			output.Notef("%s", client.Message(err))
			failure = exit.Failure
		}
	}
	return failure
}
