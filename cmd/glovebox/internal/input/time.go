package input

import (
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/internal/units"
)

// Time is a flag that takes a moment, or how long ago that was.
type Time struct {
	// Value is nil until the flag is given.
	Value *timestamppb.Timestamp
}

// TimeHelp says what a Time takes.
const TimeHelp = "2026-01-31 (UTC), 2026-01-31T09:00:00+01:00, or 2h for that long ago"

// Set implements pflag.Value.
func (t *Time) Set(text string) error {
	for _, layout := range []string{time.DateOnly, time.RFC3339} {
		if at, err := time.Parse(layout, text); err == nil {
			t.Value = timestamppb.New(at)
			return nil
		}
	}
	var ago units.Duration
	if ago.UnmarshalText([]byte(text)) != nil {
		return errors.New("it is not a time: write " + TimeHelp)
	}
	t.Value = timestamppb.New(time.Now().Add(-time.Duration(ago)))
	return nil
}

// Type implements pflag.Value.
func (t *Time) Type() string { return "TIME" }

func (t *Time) String() string {
	if t.Value == nil {
		return ""
	}
	return t.Value.AsTime().Format(time.RFC3339)
}
