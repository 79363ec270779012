package jail

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"glovebox/internal/termsafe"
	"glovebox/internal/text"
)

// ErrNotRunning means that the VMM's process is gone.
var ErrNotRunning = errors.New("VM is not running")

const (
	causeOOM         = "the host killed the VMM for lack of memory"
	causeWriteFailed = "a write to its disk failed, because the host's disk was full or faulty"
)

// ExitError is an ErrNotRunning whose cause is known, in the words of VM.Cause.
type ExitError struct{ Cause string }

func (e ExitError) Error() string { return ErrNotRunning.Error() + ": " + e.Cause }
func (e ExitError) Unwrap() error { return ErrNotRunning }

// LinkError is a failure to talk to the VMM, as opposed to a refusal by it.
type LinkError struct{ Err error }

func (e LinkError) Error() string { return e.Err.Error() }
func (e LinkError) Unwrap() error { return e.Err }

// WithExitCause replaces a broken connection to the VMM with the reason for it.
func (v *VM) WithExitCause(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if v.process == nil || !errors.As(err, new(LinkError)) {
		return err
	}
	// A dying process closes its sockets a moment before it can be waited for.
	select {
	case <-v.done:
		return ExitError{v.cause}
	case <-time.After(5 * time.Second):
	case <-ctx.Done():
	}
	return err
}

// describeExit prefers what the host knows to the console, which the guest writes.
// The status is nil when the VMM was not a child of this process.
func describeExit(status *syscall.WaitStatus, oom bool, console []byte) string {
	if oom {
		return causeOOM
	}
	if status != nil && status.Signaled() {
		return "the VMM was killed by " + unix.SignalName(status.Signal())
	}
	if i := bytes.LastIndex(console, []byte("Kernel panic - ")); i >= 0 {
		line, _, _ := bytes.Cut(console[i+len("Kernel panic - "):], []byte("\n"))
		// After an oops, the panic's own line does not say where it was.
		if _, at, oops := bytes.Cut(console[:i], []byte(" RIP: ")); oops && bytes.Contains(line, []byte("Fatal exception")) {
			at, _, _ = bytes.Cut(at, []byte("\n"))
			line = bytes.Join([][]byte{bytes.TrimSpace(line), at}, []byte(" at "))
		}
		return "guest kernel panic: " + Quote(strings.TrimPrefix(string(line), "not syncing: "))
	}
	switch {
	case status != nil && status.ExitStatus() != 0:
		return fmt.Sprintf("the VMM exited with status %d: %s", status.ExitStatus(), LastLines(console))
	case status != nil, bytes.Contains(console, []byte("reboot: ")), bytes.Contains(console, []byte("exit_code=0")):
		return "the guest shut down"
	case bytes.Contains(console, []byte("exit_code=")), bytes.Contains(console, []byte("Shutting down VM")):
		return "the VMM failed: " + LastLines(console)
	}
	return "the VMM was killed"
}

// LastLines is the end of a console, fit for an error message.
func LastLines(console []byte) string {
	lines := bytes.FieldsFunc(console, func(r rune) bool { return r == '\r' || r == '\n' })
	return Quote(string(bytes.Join(lines[max(0, len(lines)-3):], []byte("; "))))
}

// Quote makes text from a VMM or a guest fit for an error message.
func Quote(said string) string { return termsafe.Line(strings.TrimSpace(text.Clip(said, 600))) }
