package sessioncmd

import (
	"time"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/describe"
	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
)

// Approval makes `glovebox approval`.
func Approval(a *app.App) *cobra.Command {
	group := app.TenantGroup("approval", "Answer the questions that a policy's \"ask\" rules raise")
	group.Example = "  glovebox approval list\n  glovebox approval allow APPROVAL --session-wide"
	list := a.DaemonCommand("list [SESSION]", "List the questions that wait for an answer", 0, 1,
		func(cmd *cobra.Command, c *client.Client, args []string) error {
			request := &v1.ListApprovalsRequest{}
			if len(args) > 0 {
				request.SessionId = args[0]
			}
			reply, err := c.Approvals.ListApprovals(cmd.Context(), request)
			if err != nil {
				return err
			}
			rows := [][]any{{"ID", "SESSION", "EXPIRES IN", "RULE", "WANTS TO"}}
			for _, q := range reply.Approvals {
				rows = append(rows, []any{q.Id, q.SessionId, time.Until(q.ExpireTime.AsTime()).Round(time.Second), q.Rule, describe.Approval(q)})
			}
			return a.Print(cmd, reply, rows)
		})
	list.Aliases = []string{"ls"}
	group.AddCommand(list, newAnswer(a, "allow", "Allow what a question asks", true), newAnswer(a, "deny", "Refuse what a question asks", false))
	return group
}

func newAnswer(a *app.App, name, short string, allow bool) *cobra.Command {
	var sessionWide bool
	cmd := a.DaemonCommand(name+" APPROVAL", short, 1, 1, func(cmd *cobra.Command, c *client.Client, args []string) error {
		request := &v1.AnswerApprovalRequest{ApprovalId: args[0], Allow: allow, Scope: v1.ApprovalScope_APPROVAL_SCOPE_CALL}
		if sessionWide {
			request.Scope = v1.ApprovalScope_APPROVAL_SCOPE_SESSION
		}
		_, err := c.Approvals.AnswerApproval(cmd.Context(), request)
		return err
	})
	cmd.Flags().BoolVar(&sessionWide, "session-wide", false, "hold the answer for the rest of the session, not only for this tool call")
	return cmd
}
