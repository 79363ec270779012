package store

import (
	"context"
	"math"
	"slices"

	v1 "glovebox/proto/glovebox/v1"
)

// Now is an offset past the end of every journal.
const Now = math.MaxInt64

var rewoundKind = KindOf(&v1.Event{Kind: &v1.Event_Rewound{}})

// Timeline is the parts of a journal that lead to one moment, oldest first. What
// lies between them was undone by a rewind.
type Timeline struct {
	Session string
	Spans   []Span
}

// Span is the offsets in [From, To).
type Span struct{ From, To uint64 }

// Timeline returns what leads to an offset of a session's journal.
func (s *Store) Timeline(ctx context.Context, session string, before uint64) (Timeline, error) {
	rewinds, err := readEvents(ctx, s.read, math.MaxInt, "SELECT position, body FROM events WHERE session = ? AND "+ofKind(rewoundKind)+" AND position < ? ORDER BY position DESC", session, before)
	t := Timeline{Session: session}
	for _, rewind := range rewinds {
		if rewind.Offset < before {
			t.Spans, before = append(t.Spans, Span{rewind.Offset, before}), rewind.GetRewound().Offset
		}
	}
	t.Spans = append(t.Spans, Span{0, before})
	slices.Reverse(t.Spans)
	return t, err
}

// Passes reports whether the timeline went through the moment before an offset.
func (t Timeline) Passes(offset uint64) bool {
	return slices.ContainsFunc(t.Spans, func(s Span) bool { return s.From < offset && offset <= s.To })
}
