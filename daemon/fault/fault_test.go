package fault

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestTheCauseIsNotInTheStatus(t *testing.T) {
	err := DiskFull.Wrap(&fs.PathError{Op: "write", Path: "/var/lib/secret\xff", Err: fs.ErrClosed}, "the disk is %s", "full")
	if s := status.Convert(err); s.Code() != codes.ResourceExhausted || s.Message() != "the disk is full" {
		t.Errorf("the status is %v", s)
	}
	if !strings.Contains(err.Error(), "/var/lib/secret\uFFFD") || !errors.Is(err, fs.ErrClosed) {
		t.Errorf("the operator's error lacks its cause: %v", err)
	}
}

func TestAReasonIsFoundOnBothSidesOfTheAPI(t *testing.T) {
	err := fmt.Errorf("fork: %w", JournalFull.New("no room"))
	if !errors.Is(err, JournalFull) || errors.Is(err, DiskFull) || Of(err) != JournalFull {
		t.Errorf("a wrapped fault has the reason %v", Of(err))
	}
	for name, reason := range reasons {
		if got := Of(status.ErrorProto(reason.Status("text").Proto())); got != reason {
			t.Errorf("%s arrived as %v", name, got)
		}
	}
	for _, other := range []error{nil, fs.ErrClosed, status.Error(codes.ResourceExhausted, "JOURNAL_FULL")} {
		if got := Of(other); got != nil {
			t.Errorf("%v has the reason %v", other, got)
		}
	}
}
