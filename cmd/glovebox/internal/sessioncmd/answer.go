package sessioncmd

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/input"
	"glovebox/cmd/glovebox/internal/sessionflags"
	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
)

func newAnswerCall(a *app.App) *cobra.Command {
	var isError bool
	var pictures sessionflags.Pictures
	cmd := sessionCommand(a, "answer [flags] SESSION [CALL_ID TEXT]", "Answer the agent's call of one of your tools", 0, 2, func(cmd *cobra.Command, s client.Session, args []string) (err error) {
		if len(args) == 0 {
			return printWaitingCall(a, cmd, s)
		} else if len(args) == 1 {
			return errors.New("the answer is missing: give it as one quoted argument after the call's id")
		}
		answer := &v1.AnswerCallRequest{SessionId: s.ID, CallId: args[0], IsError: isError}
		if answer.Output, err = input.MaybeEmpty(cmd.Context(), "answer", args[1]); err != nil {
			return err
		}
		if answer.Pictures, err = pictures.Read(answer.Output); err == nil {
			_, err = s.Agent.AnswerCall(cmd.Context(), answer)
		}
		return err
	})
	cmd.Long = "Answer the agent's call of a tool from --tools. A TEXT of - is read from standard\ninput. With only a SESSION, show the call that waits."
	cmd.Example = "  glovebox session answer $id\n  glovebox session answer $id call_1 'Ticket 7 is about the login page'"
	cmd.Flags().BoolVar(&isError, "error", false, "tell the model that the call failed")
	pictures.Register(cmd)
	return cmd
}

func printWaitingCall(a *app.App, cmd *cobra.Command, s client.Session) error {
	reply, err := s.Agent.GetWaitingCall(cmd.Context(), &v1.GetWaitingCallRequest{SessionId: s.ID})
	if err != nil {
		return err
	}
	rows := [][]any{{"CALL", "TOOL", "EXPIRES", "ARGUMENTS"}}
	if call := reply.Call; call != nil {
		rows = append(rows, []any{call.Id, call.Tool, call.ExpireTime.AsTime().Format(time.RFC3339), call.Input})
	}
	return a.Print(cmd, reply, rows)
}
