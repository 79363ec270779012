package sessioncmd

import (
	"context"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/console"
	"glovebox/cmd/glovebox/internal/follow"
	"glovebox/cmd/glovebox/internal/input"
	"glovebox/cmd/glovebox/internal/interrupt"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/cmd/glovebox/internal/sessionflags"
	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
)

func newTask(a *app.App) *cobra.Command {
	var flags sessionflags.Task
	var timeout input.Duration
	var snapshotSteps bool
	cmd := runCommand(a, "task [flags] SESSION TASK", "Start an agent's task in a session", "task",
		func(ctx context.Context, s client.Session, m *v1.SendMessageRequest) (runReply, error) {
			task, err := flags.Task()
			if err != nil {
				return nil, err
			}
			task.Budget.Time, task.SnapshotSteps = timeout.Proto(), snapshotSteps
			return s.Agent.StartTask(ctx, &v1.StartTaskRequest{SessionId: s.ID, Task: task, Prompt: m.Text, Pictures: m.Pictures, RequestId: m.RequestId})
		})
	cmd.Example = `  glovebox session task $id --model anthropic:NAME "Make the tests pass"`
	flags.Register(cmd)
	cmd.Flags().Var(&timeout, "timeout", "time limit of each run (default 2h)")
	cmd.Flags().BoolVar(&snapshotSteps, "snapshot-steps", false, "take a snapshot after each turn's tool calls, for rewind --step and fork --step")
	return cmd
}

func newSend(a *app.App) *cobra.Command {
	var model sessionflags.Model
	cmd := runCommand(a, "send [flags] SESSION MESSAGE", "Send a follow-up to a session's agent", "message",
		func(ctx context.Context, s client.Session, m *v1.SendMessageRequest) (_ runReply, err error) {
			if m.Model, err = model.Change(); err != nil {
				return nil, err
			}
			return s.Agent.SendMessage(ctx, m)
		})
	model.Register(cmd, false)
	cmd.Example = `  glovebox session send $id "Now add a test for it"`
	return cmd
}

type runReply interface {
	proto.Message
	GetOffset() uint64
	GetRunId() string
}

// runCommand makes a command that sets an agent going, and then shows its run.
func runCommand(a *app.App, use, short, what string, start func(context.Context, client.Session, *v1.SendMessageRequest) (runReply, error)) *cobra.Command {
	var pictures sessionflags.Pictures
	var flags runFlags
	cmd := sessionCommand(a, use, short, 1, 1, func(cmd *cobra.Command, s client.Session, args []string) error {
		text, err := input.Argument(cmd.Context(), what, args[0])
		if err != nil {
			return err
		}
		message := &v1.SendMessageRequest{SessionId: s.ID, Text: text, RequestId: flags.requestID}
		if message.Pictures, err = pictures.Read(text); err != nil {
			return err
		}
		reply, err := start(cmd.Context(), s, message)
		if err != nil {
			return err
		}
		return flags.show(a, cmd, s, reply)
	})
	cmd.Long = short + ", and show the run to its end. A " + what + " of - is read\nfrom standard input. The run belongs to the daemon: Ctrl-C only stops showing it."
	flags.register(cmd)
	pictures.Register(cmd)
	return cmd
}

// runFlags are the flags of a command that sets an agent going.
type runFlags struct {
	detach    bool
	requestID string
}

func (f *runFlags) register(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&f.detach, "detach", "d", false, "print the run's id, and return at once")
	cmd.Flags().StringVar(&f.requestID, "request-id", "", "a repeat with this `ID` does nothing again, and gets the same run")
}

// show shows a run to its end, or with --detach prints its id.
func (f *runFlags) show(a *app.App, cmd *cobra.Command, s client.Session, reply runReply) error {
	if f.detach {
		printOpeningNotices(cmd.Context(), s, reply.GetOffset())
		return a.Print(cmd, reply, [][]any{{reply.GetRunId()}})
	}
	in := interrupt.Catch(cmd.Context())
	run := follow.StartRun(a, s, reply.GetOffset(), console.Open(), in)
	if err := run.Wait(in.Context); err != nil {
		run.Close()
		if in.Context.Err() != nil {
			output.Notef("the run goes on: `glovebox session interrupt %s` ends it", s.ID)
		}
		return in.Or(err)
	}
	return run.Conclude(nil, in)
}

// printOpeningNotices prints those that follow the step at offset. The run has begun, so no error here is the command's.
func printOpeningNotices(ctx context.Context, s client.Session, offset uint64) {
	page, _ := s.Events.ListEvents(ctx, &v1.ListEventsRequest{SessionId: s.ID, Offset: offset + 1, PageSize: 3})
	for _, event := range page.GetEvents() {
		if text := event.GetAgent().GetNotice(); text != "" {
			output.Notef("%s", text)
		}
	}
}

func newInterrupt(a *app.App) *cobra.Command {
	return sessionCommand(a, "interrupt SESSION", "End the current run of a session's agent", 0, 0, func(cmd *cobra.Command, s client.Session, _ []string) error {
		_, err := s.Agent.InterruptTask(cmd.Context(), &v1.InterruptTaskRequest{SessionId: s.ID})
		return err
	})
}
