package sessioncmd

import (
	"math"
	"slices"

	"github.com/spf13/cobra"

	"glovebox/daemon/brain/replay"
	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
)

// printReplay prints the calls that led to what the session has now.
func printReplay(cmd *cobra.Command, s client.Session) error {
	var rewinds []*v1.Event
	err := s.History(cmd.Context(), 0, func(event *v1.Event) error {
		if event.GetRewound() != nil {
			rewinds = append(rewinds, event)
		}
		return nil
	}, "rewound")
	if err != nil {
		return err
	}
	exporter := replay.NewExporter(cmd.OutOrStdout())
	err = s.History(cmd.Context(), 0, func(event *v1.Event) error {
		if undone(event.Offset, rewinds) {
			return nil
		}
		return exporter.Add(event)
	}, replay.Kinds...)
	if err != nil {
		return err
	}
	return exporter.Close()
}

// undone reports whether a journal's rewound events, oldest first, have undone the
// event at offset. A rewind that was itself undone counts for nothing.
func undone(offset uint64, rewinds []*v1.Event) bool {
	end := uint64(math.MaxUint64)
	for _, rewind := range slices.Backward(rewinds) {
		if offset < rewind.Offset && rewind.Offset < end {
			end = rewind.GetRewound().Offset
		}
	}
	return offset >= end
}
