package sessioncmd

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/app"
	"glovebox/cmd/glovebox/internal/describe"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/daemon/brain/replay"
	"glovebox/internal/client"
	"glovebox/internal/termsafe"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	eventTime    = time.DateTime + ".000"
	eventColumns = 400
)

func newEvents(a *app.App) *cobra.Command {
	var follow, asReplay bool
	var offset uint64
	cmd := a.StoreCommand("events [flags] SESSION", "Print a session's journal", 1, func(cmd *cobra.Command, c *client.Client, args []string) error {
		s := c.Session(args[0])
		switch {
		case asReplay:
			return printReplay(cmd, s)
		case follow:
			return s.Follow(cmd.Context(), offset, eventPrinter(a, cmd))
		}
		return s.History(cmd.Context(), offset, eventPrinter(a, cmd))
	})
	cmd.Long = "Print a session's journal, during its life or after it. Root can also read, with\nno daemon, the journal of a finished `glovebox run` or `glovebox agent`."
	cmd.Example = "  glovebox session events --follow $id\n  glovebox session events --replay $id > steps.yaml"
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on until the session ends")
	cmd.Flags().Uint64Var(&offset, "offset", 0, "start at this event")
	cmd.Flags().BoolVar(&asReplay, "replay", false, "print a file for --model replay:FILE")
	cmd.MarkFlagsMutuallyExclusive("replay", "follow")
	cmd.MarkFlagsMutuallyExclusive("replay", "offset")
	return cmd
}

func printReplay(cmd *cobra.Command, s client.Session) error {
	var events []*v1.Event
	err := s.History(cmd.Context(), 0, func(event *v1.Event) error {
		if event.GetNetwork() == nil && event.GetNetworkOpened() == nil {
			events = append(events, event)
		}
		return nil
	})
	if err != nil {
		return err
	}
	file, err := replay.Export(events)
	if err != nil {
		return err
	}
	_, err = cmd.OutOrStdout().Write(file)
	return err
}

func eventPrinter(a *app.App, cmd *cobra.Command) func(*v1.Event) error {
	return func(event *v1.Event) error {
		if a.JSON {
			return output.Message(cmd.OutOrStdout(), event)
		}
		text := output.Clip(describe.Event(event), eventColumns)
		if cmp.Or(event.GetNetwork(), event.GetNetworkOpened()) != nil && len(event.CallIds) > 0 {
			text += " [" + strings.Join(event.CallIds, " ") + "]"
		}
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "%-4d %s %s\n", event.Offset, event.Time.AsTime().Local().Format(eventTime), termsafe.Line(text))
		return err
	}
}
