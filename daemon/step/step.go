// Package step runs the named steps that change the host or the store, and
// words their failures for a tenant.
package step

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"glovebox/daemon/fault"
)

// Runner runs steps.
type Runner struct {
	// Before, when set, is called before each step. Its error fails that step.
	Before func(name string) error
	Logger hclog.Logger
}

// Do runs a step whose name completes "the host failed to", such as "copy the disk".
func (r Runner) Do(name string, do func() error) (err error) {
	if r.Before != nil {
		err = r.Before(name)
	}
	if err == nil {
		defer r.Time(name)()
		err = do()
	}
	if err != nil {
		return failure{name, err}
	}
	return nil
}

// Time logs the time from now until done is called, for the speed benchmark.
func (r Runner) Time(name string) (done func()) {
	if !r.Logger.IsDebug() {
		return func() {}
	}
	began := time.Now()
	return func() { r.Logger.Debug("step", "step", name, "took", time.Since(began)) }
}

type failure struct {
	step  string
	cause error
}

func (f failure) Error() string { return f.step + ": " + f.cause.Error() }
func (f failure) Unwrap() error { return f.cause }

// Explain returns a context's bare error, or an error whose status a tenant may see.
func Explain(err error) error {
	if known, ok := errors.AsType[fault.Public](err); ok {
		return known
	}
	switch {
	case err == nil:
		return nil
	case IsDiskFull(err):
		return fault.DiskFull.Wrap(fmt.Errorf("%w; --state-dir and --assets-dir say which disks are used", err),
			"the host's disk is full: free some space, or end a session")
	case errors.Is(err, context.Canceled):
		return context.Canceled
	case errors.Is(err, context.DeadlineExceeded):
		return context.DeadlineExceeded
	}
	text := "the host failed"
	if f, ok := errors.AsType[failure](err); ok {
		text += " to " + f.step
	}
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		text += ": " + errno.Error()
	}
	return fault.HostFailed.Wrap(err, "%s", text)
}

// IsDiskFull also reads the text, which is all that the VMMs give.
func IsDiskFull(err error) bool {
	return errors.Is(err, fault.DiskFull) || errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) ||
		err != nil && strings.Contains(err.Error(), "No space left on device")
}
