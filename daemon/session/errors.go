package session

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/daemon/hostfault"
	"glovebox/images"
	"glovebox/jailer"
)

var errClosing = status.Error(codes.Unavailable, "Glovebox is shutting down")

// stepError is the failure of a named step, such as "copy the disk".
type stepError struct {
	name  string
	cause error
}

func (e stepError) Error() string { return e.name + ": " + e.cause.Error() }
func (e stepError) Unwrap() error { return e.cause }

// noAnswerError says that a guest did not come up. Its text is the guest's own
// and so safe for its tenant.
type noAnswerError string

func noAnswer(format string, args ...any) error {
	return noAnswerError("the guest did not answer" + fmt.Sprintf(format, args...))
}

func isNoAnswer(err error) bool { return errors.As(err, new(noAnswerError)) }

func (e noAnswerError) Error() string              { return string(e) }
func (e noAnswerError) GRPCStatus() *status.Status { return status.New(codes.Internal, string(e)) }

// explain turns a failure into an error whose status a tenant may see.
func explain(err error) error {
	var known hostfault.Status
	switch {
	case err == nil:
		return nil
	case errors.As(err, &known):
		return known
	case isDiskFull(err):
		return hostfault.New(codes.ResourceExhausted, fmt.Errorf("%w; --state-dir and --assets-dir say which disks are used", err),
			"the host's disk is full: free some space, or end a session")
	case errors.Is(err, images.ErrNotFound):
		return status.Error(codes.NotFound, err.Error())
	case errors.Is(err, jailer.ErrBadSnapshot):
		return hostfault.New(codes.DataLoss, err, "%s: `glovebox session resume --cold` boots the disk, with its files", whyUnloadable(err))
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return status.FromContextError(err).Err()
	}
	text := "the host failed"
	if step, ok := errors.AsType[stepError](err); ok {
		text += " to " + step.name
	}
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		text += ": " + errno.Error()
	}
	return hostfault.New(codes.Internal, err, "%s", text)
}

// isDiskFull also reads the text, which is all that SQLite and the VMMs give.
func isDiskFull(err error) bool {
	return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) ||
		err != nil && (strings.Contains(err.Error(), "disk is full") || strings.Contains(err.Error(), "No space left on device"))
}

func whyUnloadable(err error) string {
	if errors.Is(err, jailer.ErrForeignSnapshot) {
		return "its stored memory was made with another VMM, CPU or host kernel"
	}
	return "its stored memory is damaged"
}

// describe words an error for the session's reason, which its tenant reads. The
// host's part goes to the log. Only the operator uses an engine that is no daemon.
func (s *Session) describe(err error) string {
	err = explain(err)
	text := status.Convert(err).Message()
	if errors.As(err, new(*hostfault.Error)) {
		s.engine.cfg.Logger.Warn("the host failed a session", "session", s.id, "error", err)
		if !s.engine.cfg.Daemon {
			text = err.Error()
		}
	}
	return clip(text, 2048)
}

// clip cuts text to valid UTF-8 of about limit bytes.
func clip(text string, limit int) string {
	return strings.ToValidUTF8(text[:min(len(text), limit)], "\uFFFD")
}

func invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}
