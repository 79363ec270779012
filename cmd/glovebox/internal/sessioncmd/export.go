package sessioncmd

import (
	"context"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/output"
	"glovebox/daemon/brain/atif"
	"glovebox/daemon/brain/replay"
	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
)

// eachThatStands reads the events that led to what the session has now.
func eachThatStands(ctx context.Context, s client.Session, each func(*v1.Event) error, kinds ...string) error {
	past, err := readRewinds(ctx, s)
	if err != nil {
		return err
	}
	return s.History(ctx, 0, func(event *v1.Event) error {
		if past.undid(event.Offset) {
			return nil
		}
		return each(event)
	}, kinds...)
}

func printReplay(cmd *cobra.Command, s client.Session) error {
	exporter := replay.NewExporter(cmd.OutOrStdout())
	if err := eachThatStands(cmd.Context(), s, exporter.Add, replay.Kinds...); err != nil {
		return err
	}
	return exporter.Close()
}

func printATIF(cmd *cobra.Command, s client.Session) error {
	var exporter atif.Exporter
	err := eachThatStands(cmd.Context(), s, func(event *v1.Event) error {
		exporter.Add(event)
		return nil
	}, "agent")
	if err != nil {
		return err
	}
	trajectory, err := exporter.Trajectory(s.ID)
	if err != nil {
		return err
	}
	return output.JSON(cmd.OutOrStdout(), trajectory)
}
