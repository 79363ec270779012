package client

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"google.golang.org/grpc/status"

	"glovebox/daemon/fault"
)

func TestMessage(t *testing.T) {
	full := fault.DiskFull.Wrap(errors.New("/state"), "no room")
	for want, err := range map[string]error{
		"open: no room (/state)": full,
		"open: no room":          status.Convert(full).Err(),
		"open: EOF":              io.EOF,
	} {
		if got := Message(fmt.Errorf("open: %w", err)); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
