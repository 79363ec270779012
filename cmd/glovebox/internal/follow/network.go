package follow

import (
	"context"
	"io"
	"slices"
	"time"

	"glovebox/cmd/glovebox/internal/console"
	"glovebox/cmd/glovebox/internal/describe"
	"glovebox/cmd/glovebox/internal/output"
	"glovebox/internal/client"
	v1 "glovebox/proto/glovebox/v1"
)

// networkDenials holds the first distinct ones, and counts the rest.
type networkDenials struct {
	denials     []string
	moreDenials uint64
}

// note returns the explanation of an event that is a new denial, or "".
func (d *networkDenials) note(event *v1.Event) string {
	d.moreDenials += event.GetNetworkSummary().GetDenied()
	switch denial := describe.Denial(event.GetNetwork()); {
	case denial == "" || slices.Contains(d.denials, denial):
	case len(d.denials) == output.MaxListed:
		d.moreDenials++
	default:
		d.denials = append(d.denials, denial)
		return denial
	}
	return ""
}

func (d *networkDenials) suggest(session string) {
	if d.moreDenials > 0 {
		output.Notef("%d more network requests were denied", d.moreDenials)
	}
	if len(d.denials) > 0 {
		output.Notef("`glovebox policy suggest %s` prints the rules that would allow what was denied", session)
	}
}

// lastEventsTimeout bounds the wait for a daemon that has gone since the command ended.
const lastEventsTimeout = 10 * time.Second

// Denials prints the session's network denials from now on. finish prints those that are
// still due. It shows none to a caller that cannot read the journal.
func Denials(ctx context.Context, s client.Session, screen *console.Console, stderr io.Writer) (finish func()) {
	offset, err := s.JournalEnd(ctx)
	if err != nil {
		return func() {}
	}
	var seen networkDenials
	show := func(event *v1.Event) error {
		offset = event.Offset + 1
		if denial := seen.note(event); denial != "" {
			screen.Linef(stderr, "glovebox: %s", denial)
		}
		return nil
	}
	kinds := []string{"network", "network_summary"}
	following, stop := context.WithCancel(context.WithoutCancel(ctx))
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = s.Follow(following, offset, show, kinds...)
	}()
	return func() {
		stop()
		<-done
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastEventsTimeout)
		defer cancel()
		_ = s.History(ctx, offset, show, kinds...)
		seen.suggest(s.ID)
	}
}
