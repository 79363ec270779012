package sessioncmd

import (
	"testing"

	v1 "glovebox/proto/glovebox/v1"
)

func TestWhatRewindsUndid(t *testing.T) {
	// In a journal, a digit is a rewind to the snapshot with that offset, "+" is an
	// event that stands, and "-" one that is undone.
	for _, journal := range []string{
		"++++",
		"++--2++",
		"----0+",
		"+---3--1+",
		"++--2+-6+",
		"++++2--4+",
		"++-2+-3-5+",
	} {
		var past rewinds
		for offset, c := range journal {
			if c >= '0' {
				past = append(past, &v1.Event{Offset: uint64(offset), Kind: &v1.Event_Rewound{Rewound: &v1.Snapshot{Offset: uint64(c - '0')}}})
			}
		}
		for offset, c := range journal {
			if got := past.undid(uint64(offset)); c < '0' && got != (c == '-') {
				t.Errorf("in %s, undid(%d) is %v", journal, offset, got)
			}
		}
	}
}
