package sessioncmd

import (
	"cmp"
	"errors"
	"strconv"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/input"
	"glovebox/internal/client"
	"glovebox/internal/units"
	v1 "glovebox/proto/glovebox/v1"
)

// Snapshot makes `glovebox snapshot`.
func Snapshot(a *app.App) *cobra.Command {
	group := app.TenantGroup("snapshot", "List and remove the snapshots of sessions")
	group.Long = "A snapshot is a session's memory, disk and conversation at one moment.\n`glovebox session snapshot` takes one."
	group.Example = "  glovebox snapshot list --named\n  glovebox snapshot rm deps-installed"

	var flags snapshotListFlags
	list := a.StoreCommand("list", "List snapshots, oldest first", 0, func(cmd *cobra.Command, c *client.Client, _ []string) error {
		return flags.list(a, cmd, c.Session(""), nil)
	})
	list.Aliases = []string{"ls"}
	flags.register(list)

	remove := a.StoreCommand("rm SNAPSHOT...", "Remove snapshots, by id or by name; what came from them stays", 1,
		func(cmd *cobra.Command, c *client.Client, snapshots []string) error {
			return forEach(snapshots, func(snapshot string) error {
				_, err := c.Snapshots.DeleteSnapshot(cmd.Context(), &v1.DeleteSnapshotRequest{Snapshot: snapshot})
				return err
			})
		})
	remove.Args = app.Args(1, app.AnyNumber)
	remove.ValidArgsFunction = func(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
		return completeSnapshots(a, cmd, "")
	}
	group.AddCommand(list, remove)
	return group
}

func newSnapshot(a *app.App) *cobra.Command {
	var name input.Name
	cmd := sessionCommand(a, "snapshot [flags] SESSION", "Save a session's memory, disk and conversation, and print the snapshot's id", 0, 0,
		func(cmd *cobra.Command, s client.Session, _ []string) error {
			reply, err := s.Snapshots.CreateSnapshot(cmd.Context(), &v1.CreateSnapshotRequest{SessionId: s.ID, Name: string(name)})
			if err != nil {
				return err
			}
			return printIDs(a, cmd, reply.Snapshot, reply.Snapshot)
		})
	cmd.Example = "  before=$(glovebox session snapshot $id)\n  glovebox session snapshot $id --name deps-installed"
	cmd.Flags().Var(&name, "name", "keep the snapshot under this name, after the session has ended too")
	return cmd
}

func newSnapshots(a *app.App) *cobra.Command {
	var flags snapshotListFlags
	cmd := sessionCommand(a, "snapshots [flags] SESSION", "List a session's snapshots, oldest first", 0, 0, func(cmd *cobra.Command, s client.Session, _ []string) error {
		// The API would take it for every session, and this list may go on to `snapshot rm`.
		if s.ID == "" {
			return errors.New("the session's id is empty: `glovebox snapshot list` has the snapshots of all sessions")
		}
		past, err := readRewinds(cmd.Context(), s)
		if err != nil {
			return err
		}
		return flags.list(a, cmd, s, past)
	})
	flags.register(cmd)
	return cmd
}

type snapshotListFlags struct{ named, quiet bool }

func (f *snapshotListFlags) register(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.named, "named", false, "only snapshots that have a name")
	cmd.Flags().BoolVarP(&f.quiet, "quiet", "q", false, "only the ids")
}

// list prints a session's snapshots, or for an empty id all of the tenant's. It marks the steps that past undid.
func (f *snapshotListFlags) list(a *app.App, cmd *cobra.Command, of client.Session, past rewinds) error {
	snapshots, err := of.ListSnapshots(cmd.Context(), &v1.ListSnapshotsRequest{SessionId: of.ID, Named: f.named})
	if err != nil {
		return err
	}
	reply := &v1.ListSnapshotsResponse{Snapshots: snapshots}
	if f.quiet {
		return printIDs(a, cmd, reply, snapshots...)
	}
	rows := [][]any{{"ID", "NAME", "SESSION", "STEP", "CREATED", "SIZE", "HOLDS"}}
	for _, s := range snapshots {
		step, holds := "-", "disk"
		if s.Step != nil {
			if step = strconv.Itoa(int(*s.Step)); past.undid(s.Offset - 1) {
				step += " (undone)"
			}
		}
		if s.HasMemory {
			holds += ", memory"
		}
		if s.InRun {
			holds += ", a run"
		}
		rows = append(rows, []any{s.Id, cmp.Or(s.Name, "-"), s.SessionId, step, humanize.Time(s.CreateTime.AsTime()), units.Bytes(s.SizeBytes), holds})
	}
	return a.Print(cmd, reply, rows)
}

func completeSnapshots(a *app.App, cmd *cobra.Command, session string) (names []string, _ cobra.ShellCompDirective) {
	_ = a.WithDaemon(cmd, func(c *client.Client) error {
		snapshots, err := c.ListSnapshots(cmd.Context(), &v1.ListSnapshotsRequest{SessionId: session})
		for _, s := range snapshots {
			names = append(names, cmp.Or(s.Name, s.Id))
		}
		return err
	})
	return names, cobra.ShellCompDirectiveNoFileComp
}
