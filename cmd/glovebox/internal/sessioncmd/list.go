package sessioncmd

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/describe"
	"glovebox/cmd/glovebox/internal/input"
	"glovebox/internal/client"
	"glovebox/internal/text"
	"glovebox/internal/units"
	v1 "glovebox/proto/glovebox/v1"
)

const taskWidth = 40

func newList(a *app.App) *cobra.Command {
	var labels []string
	var since input.Time
	var all, quiet, allTenants bool
	cmd := a.DaemonCommand("list [flags]", "List sessions, oldest first", 0, 0, func(cmd *cobra.Command, c *client.Client, _ []string) (err error) {
		request := &v1.ListSessionsRequest{AllTenants: allTenants, Since: since.Value, WithTasks: !quiet}
		if request.Labels, err = input.Pairs("--label", labels); err != nil {
			return err
		}
		for state := range v1.SessionState_name {
			if (all || since.Value != nil) && state != 0 {
				request.States = append(request.States, v1.SessionState(state))
			}
		}
		sessions, err := c.ListSessions(cmd.Context(), request)
		if err != nil {
			return err
		}
		reply := &v1.ListSessionsResponse{Sessions: sessions}
		if quiet {
			return printIDs(a, cmd, reply, sessions...)
		}
		rows := [][]any{{"ID", "TENANT", "STATE", "IMAGE", "CREATED", "BY", "EXPIRES", "OUTCOME", "TASK", "LABELS"}}
		for _, s := range sessions {
			expires := "-"
			if s.ExpireTime != nil && s.State != v1.SessionState_SESSION_STATE_ENDED && s.State != v1.SessionState_SESSION_STATE_PAUSED {
				expires = humanize.Time(s.ExpireTime.AsTime())
			}
			rows = append(rows, []any{
				s.Id, s.Tenant, describe.State(s.State, s.Stalled), s.Spec.GetImage(), humanize.Time(s.CreateTime.AsTime()), cmp.Or(s.Creator, "-"), expires,
				outcome(s), cmp.Or(text.Clip(strings.Join(strings.Fields(s.Task.GetPrompt()), " "), taskWidth), "-"), joinPairs(s.Spec.GetLabels()),
			})
		}
		return a.Print(cmd, reply, rows)
	})
	cmd.Aliases = []string{"ls"}
	cmd.Flags().StringArrayVarP(&labels, "label", "l", nil, "only sessions with the label `K=V`; can be repeated")
	cmd.Flags().BoolVarP(&all, "all", "a", false, "ended sessions too")
	cmd.Flags().Var(&since, "since", "sessions made from this time on, ended ones too: "+input.TimeHelp)
	cmd.Flags().BoolVar(&allTenants, "all-tenants", false, "as the operator, every tenant's sessions")
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "only the ids")
	return cmd
}

func outcome(s *v1.Session) string {
	switch {
	case s.Task == nil:
		return "-"
	case s.Task.Outcome != v1.RunEndReason_RUN_END_REASON_UNSPECIFIED:
		return describe.Enum(s.Task.Outcome)
	case s.State == v1.SessionState_SESSION_STATE_ENDED:
		return "cut short"
	}
	return "under way"
}

func newShow(a *app.App) *cobra.Command {
	return sessionCommand(a, "show SESSION", "Describe a session", 0, 0, func(cmd *cobra.Command, s client.Session, _ []string) error {
		info, err := s.Info(cmd.Context())
		if err != nil {
			return err
		}
		spec := info.GetSpec()
		when := func(t *timestamppb.Timestamp) string {
			if t == nil {
				return ""
			}
			return t.AsTime().Local().Format(time.RFC3339)
		}
		var features []string
		for _, feature := range info.AgentFeatures {
			features = append(features, describe.Enum(feature))
		}
		rows := [][]any{
			{"ID", info.Id}, {"Tenant", info.Tenant}, {"State", describe.State(info.State, info.Stalled)}, {"Reason", info.Reason},
			{"Image", strings.TrimSpace(spec.GetImage() + " " + info.ImageDigest)}, {"VMM", info.Vmm},
			{"Machine", fmt.Sprintf("%d vCPU, %s memory, %s disk", spec.GetVcpus(), units.Bytes(spec.GetMemoryBytes()), units.Bytes(spec.GetDiskBytes()))},
			{"Writable root", spec.GetWritableRoot()}, {"User", spec.GetUser()}, {"Generation", info.Generation}, {"Host", info.Host},
			{"Created", when(info.CreateTime)}, {"By", info.Creator}, {"Expires", when(info.ExpireTime)}, {"Deadline", when(info.Deadline)}, {"Ended", when(info.EndTime)},
			{"Guest agent", strings.Join(features, ", ")}, {"Forked from", info.ParentId}, {"From snapshot", info.SnapshotId}, {"Labels", joinPairs(spec.GetLabels())},
		}
		return a.Print(cmd, info, slices.DeleteFunc(rows, func(row []any) bool { return row[1] == "" }))
	})
}

func joinPairs(pairs map[string]string) string {
	var list []string
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		list = append(list, key+"="+pairs[key])
	}
	return strings.Join(list, ",")
}
