package sessioncmd

import (
	"context"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/cmd/glovebox/internal/sessionflags"
	"glovebox/daemon/fault"
	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
)

func newPolicy(a *app.App) *cobra.Command {
	var flags sessionflags.Policy
	cmd := sessionCommand(a, "policy [flags] SESSION", "Print or change a session's policy", 0, 0, func(cmd *cobra.Command, s client.Session, _ []string) error {
		if flags.Replaces() || flags.Extends() {
			updated, err := changePolicy(cmd.Context(), s, &flags)
			if err != nil {
				return err
			}
			return a.Print(cmd, updated.Session, nil)
		}
		document, err := currentPolicy(cmd.Context(), s)
		switch {
		case err != nil:
			return err
		case a.JSON:
			return output.JSON(cmd.OutOrStdout(), map[string]string{"policy": document})
		}
		return output.Document(cmd.OutOrStdout(), document)
	})
	cmd.Long = "With no flag, print the policy. --policy replaces it, and --allow adds to it.\nConnections that the new policy refuses are closed before the command returns."
	cmd.Example = "  glovebox session policy $id --allow example.com\n  glovebox session policy $id --policy strict.yaml"
	flags.Register(cmd)
	return cmd
}

func currentPolicy(ctx context.Context, s client.Session) (string, error) {
	info, err := s.Info(ctx)
	return info.GetSpec().GetPolicy(), err
}

// changePolicy never undoes what another caller changes meanwhile, unless it
// is to replace the whole policy.
func changePolicy(ctx context.Context, s client.Session, flags *sessionflags.Policy) (*v1.UpdatePolicyResponse, error) {
	if flags.Replaces() {
		document, err := flags.Document()
		if err != nil {
			return nil, err
		}
		return s.Sessions.UpdatePolicy(ctx, &v1.UpdatePolicyRequest{SessionId: s.ID, Policy: document})
	}
	for {
		previous, err := currentPolicy(ctx, s)
		if err != nil {
			return nil, err
		}
		document, err := flags.Extend("the session's policy", previous)
		if err != nil {
			return nil, err
		}
		reply, err := s.Sessions.UpdatePolicy(ctx, &v1.UpdatePolicyRequest{SessionId: s.ID, Policy: document, PreviousPolicy: &previous})
		if fault.Of(err) != fault.Conflict {
			return reply, err
		}
	}
}
