package sessioncmd

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/input"
	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
)

func newRewind(a *app.App) *cobra.Command {
	var (
		run     runFlags
		step    uint32
		message string
		hold    bool
	)
	cmd := sessionCommand(a, "rewind [flags] SESSION [SNAPSHOT]", "Take a session to one of its snapshots, earlier or later", 0, 1,
		func(cmd *cobra.Command, s client.Session, args []string) (err error) {
			request := &v1.RewindSessionRequest{SessionId: s.ID, Hold: hold, RequestId: run.requestID}
			switch byStep := cmd.Flags().Changed("step"); {
			case byStep == (len(args) == 1):
				return errors.New("give either a snapshot or --step: `glovebox session snapshots SESSION` lists both")
			case byStep:
				request.To = &v1.RewindSessionRequest_Step{Step: step}
			default:
				request.To = &v1.RewindSessionRequest_Snapshot{Snapshot: args[0]}
			}
			if cmd.Flags().Changed("message") {
				if request.Message, err = input.Argument(cmd.Context(), "message", message); err != nil {
					return err
				}
			}
			reply, err := s.Snapshots.RewindSession(cmd.Context(), request)
			switch {
			case err != nil:
				return err
			case reply.RunId == "":
				return a.Print(cmd, reply, nil)
			}
			return run.show(a, cmd, s, reply)
		})
	cmd.Long = `Give a session the memory, disk and conversation of one of its snapshots, earlier
or later. What it has now is lost unless a snapshot holds it. What has left through
the gateway is not undone, and the policy stays as it is now.

If the snapshot was taken in a run, or with --message, the agent goes on and the
run is shown to its end. Ctrl-C only stops showing it.`
	cmd.Example = "  glovebox session rewind $id $before\n" + `  glovebox session rewind $id --step 4 -m "Keep the database running"`
	run.register(cmd)
	cmd.Flags().Uint32Var(&step, "step", 0, "go to step `N` of a task that has --snapshot-steps")
	cmd.Flags().StringVarP(&message, "message", "m", "", "give the model's next turn this `TEXT`; - reads standard input")
	cmd.Flags().BoolVar(&hold, "hold", false, "do not go on with a run until a message is sent")
	cmd.MarkFlagsMutuallyExclusive("message", "hold")
	completeSessions := cmd.ValidArgsFunction
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) == 1 {
			return completeSnapshots(a, cmd, args[0])
		}
		return completeSessions(cmd, args, prefix)
	}
	return cmd
}

// rewinds are a journal's rewound events, oldest first.
type rewinds []*v1.Event

func readRewinds(ctx context.Context, s client.Session) (all rewinds, _ error) {
	err := s.History(ctx, 0, func(event *v1.Event) error {
		if event.GetRewound() != nil {
			all = append(all, event)
		}
		return nil
	}, "rewound")
	return all, err
}

// undid reports whether the event at offset is undone. A rewind that was itself undone counts for nothing.
func (r rewinds) undid(offset uint64) bool {
	end := uint64(math.MaxUint64)
	for _, rewind := range slices.Backward(r) {
		if offset < rewind.Offset && rewind.Offset < end {
			end = rewind.GetRewound().Offset
		}
	}
	return offset >= end
}
