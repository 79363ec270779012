package machine

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/daemon/fault"
	"glovebox/daemon/guest"
	"glovebox/internal/termsafe"
	"glovebox/internal/text"
	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

// errNoAnswer marks a guest that did not come up.
var errNoAnswer = errors.New("the guest did not answer")

// noAnswerError is a fault whose text is the guest's own, and so is safe for its tenant.
type noAnswerError struct{ fault error }

func noAnswer(format string, args ...any) error {
	return noAnswerError{fault.GuestFailed.New("%v%s", errNoAnswer, fmt.Sprintf(format, args...))}
}

func (e noAnswerError) Error() string   { return e.fault.Error() }
func (e noAnswerError) Unwrap() []error { return []error{e.fault, errNoAnswer} }

// NeedsPrepare reports whether the guest's clock has stood still since its last Prepare.
func (v *VM) NeedsPrepare() bool { return v.stoodStill.Load() }

// Prepare gives the guest entropy and the time, with whatever req holds. It is
// also the round trip that proves the VM ready.
func (v *VM) Prepare(ctx context.Context, req *guestv1.PrepareRequest) error {
	return v.host.cfg.Steps.Do("prepare the guest", func() error {
		bounded, done := v.bound(ctx)
		defer done()
		switch err := v.prepareWhenReady(bounded, req); {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil:
			v.stoodStill.Store(false)
			return nil
		case v.ctx.Err() != nil:
			return noAnswer(": its VM ended (%s); check --kernel, --image and --memory, or run `glovebox doctor`%s", v.Cause(), v.consoleTail())
		case bounded.Err() != nil:
			return noAnswer(" within %s. A slow or busy host needs longer, most of all for an image's first boot: raise boot_timeout in the config file. "+
				"If that does not help, run `glovebox doctor`%s", v.host.cfg.BootTimeout, v.consoleTail())
		default:
			return err
		}
	})
}

func (v *VM) prepareWhenReady(ctx context.Context, req *guestv1.PrepareRequest) error {
	req.Entropy = make([]byte, 64)
	for {
		_, _ = rand.Read(req.Entropy) // it cannot fail
		req.Time = timestamppb.Now()
		_, err := v.client.Control.Prepare(ctx, req)
		if code := status.Code(err); code != codes.Unavailable && code != codes.DeadlineExceeded {
			return err
		}
		if err := v.client.WaitReady(ctx); err != nil {
			return err
		}
	}
}

// warm prepares a VM that has no session, and runs commands in it. An image may lack them.
func (v *VM) warm(ctx context.Context, req *guestv1.PrepareRequest, commands ...[]string) error {
	if err := v.Prepare(ctx, req); err != nil {
		return err
	}
	bounded, done := v.bound(ctx)
	defer done()
	for _, argv := range commands {
		_, err := guest.RunUnlisted(bounded, v.client.Processes, &v1.ProcessSpec{Argv: argv}, io.Discard)
		// The guest may report the deadline before the context does.
		if bounded.Err() != nil && err != nil || status.Code(err) == codes.DeadlineExceeded {
			// A caller that gave up is no sign of a damaged template.
			return cmp.Or(ctx.Err(), noAnswer(": the image's %q did not end", argv[0]))
		}
	}
	return nil
}

// bound returns a context that also ends with the VM, and after the time that a guest has to answer.
func (v *VM) bound(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithTimeout(ctx, v.host.cfg.BootTimeout)
	stop := context.AfterFunc(v.ctx, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// consoleTail is the end of the console, for an error.
func (v *VM) consoleTail() string {
	lines := strings.FieldsFunc(string(v.vmm.Console()), func(r rune) bool { return r == '\n' || r == '\r' })
	if len(lines) == 0 {
		return ""
	}
	tail := "\nThe console ends with:"
	// An oops says what and where in its first lines, and ends with registers.
	oops := slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, " RIP: ") })
	for i, line := range lines {
		if i >= len(lines)-4 || i >= oops-5 && i <= oops {
			tail += "\n  " + termsafe.Line(text.Clip(line, 200))
		}
	}
	return tail
}
