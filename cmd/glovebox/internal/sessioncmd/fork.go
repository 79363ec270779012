package sessioncmd

import (
	"errors"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/input"
	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
)

func newFork(a *app.App) *cobra.Command {
	var (
		request v1.ForkSessionRequest
		from    input.Name
		step    uint32
		labels  []string
	)
	cmd := sessionCommand(a, "fork [flags] SESSION", "Copy a session's memory, disk and conversation, and print the new ids", 0, 0,
		func(cmd *cobra.Command, s client.Session, _ []string) (err error) {
			if request.Count == 0 {
				return errors.New("--count 0 makes no copy: give 1 or more")
			}
			request.SessionId = s.ID
			if from != "" {
				request.From = &v1.ForkSessionRequest_Snapshot{Snapshot: string(from)}
			} else if cmd.Flags().Changed("step") {
				request.From = &v1.ForkSessionRequest_Step{Step: step}
			}
			if request.Labels, err = input.Pairs("--label", labels); err != nil {
				return err
			}
			reply, err := s.Sessions.ForkSession(cmd.Context(), &request)
			if err != nil {
				return err
			}
			return printIDs(a, cmd, reply, reply.Sessions...)
		})
	cmd.Long = cmd.Short + ".\nA run that was under way goes on in each copy, unless you give --hold."
	cmd.Example = "  glovebox session fork $id --count 3\n  glovebox session fork $id --step 4 --hold --label try=second"
	cmd.Flags().Uint32Var(&request.Count, "count", 1, "how many copies")
	cmd.Flags().Var(&from, "from", "copy this `SNAPSHOT` of the session, and not what it has now")
	cmd.Flags().Uint32Var(&step, "step", 0, "copy step `N` of a task that has --snapshot-steps")
	cmd.Flags().StringArrayVarP(&labels, "label", "l", nil, "add the label `K=V` to each copy; can be repeated")
	cmd.Flags().BoolVar(&request.Hold, "hold", false, "a copy does not go on with a run until it is sent a message")
	cmd.Flags().StringVar(&request.RequestId, "request-id", "", "a repeat with this `ID` prints the same copies")
	cmd.MarkFlagsMutuallyExclusive("from", "step")
	return cmd
}
