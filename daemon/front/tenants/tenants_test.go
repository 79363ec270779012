package tenants

import (
	"errors"
	"io"
	"strings"
	"testing"
)

func TestATenantsOpenRequestsAreBounded(t *testing.T) {
	var busy Tenant
	var release func()
	var all error
	for range maxOpen {
		var err error
		release, err = busy.Reserve()
		all = errors.Join(all, err)
	}
	if _, err := busy.Reserve(); all != nil || err == nil {
		t.Fatalf("up to the limit: %v; past it: %v", all, err)
	}
	release()
	if _, err := busy.Reserve(); err != nil {
		t.Error(err)
	}
}

func TestATenantsCallsShareOneBudget(t *testing.T) {
	var busy Tenant
	large, small := busy.NewHold(), busy.NewHold()
	read := func() error {
		defer small.Release()
		_, err := io.ReadAll(small.Body(io.NopCloser(strings.NewReader("{}"))))
		return err
	}
	if err := errors.Join(large.Add(maxHeld-2), read(), read(), large.Add(1)); err != nil {
		t.Fatal(err)
	}
	if !errors.Is(read(), ErrFull) {
		t.Error("a body was read past the budget")
	}
	if large.Release(); busy.held.Load() != 0 {
		t.Errorf("%d bytes are still held", busy.held.Load())
	}
}
