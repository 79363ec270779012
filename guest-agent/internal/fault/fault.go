// Package fault turns the agent's errors into gRPC statuses.
package fault

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	v1 "glovebox/proto/glovebox/v1"
)

const maxText = 2048

// New returns a status whose ErrorInfo names errno.
func New(code codes.Code, errno unix.Errno, format string, args ...any) error {
	text := fmt.Sprintf(format, args...)
	// The cause is at the end, after a path that may be long.
	if len(text) > maxText/2 {
		text = text[:maxText/4] + "…" + text[len(text)-maxText/8:]
	}
	s := status.New(code, strings.ToValidUTF8(text, "\uFFFD"))
	if detailed, err := s.WithDetails(&errdetails.ErrorInfo{Reason: unix.ErrnoName(errno), Domain: "glovebox"}); err == nil {
		s = detailed
	}
	return s.Err()
}

// Invalid refuses a request that could never succeed.
func Invalid(format string, args ...any) error {
	return New(codes.InvalidArgument, unix.EINVAL, format, args...)
}

// UnknownUser is Invalid for a user or group that the guest lacks, with the API's reason for that.
func UnknownUser(format string, args ...any) error {
	s, _ := status.Convert(Invalid(format, args...)).WithDetails(&v1.ErrorDetail{Reason: "UNKNOWN_USER"}) // fails only for OK
	return s.Err()
}

// From returns err as a status, with the code that suits its errno.
func From(err error) error {
	if s, ok := status.FromError(err); ok {
		return s.Err()
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return status.FromContextError(err).Err()
	}
	errno := unix.EIO
	errors.As(err, &errno)
	if errno == unix.EROFS {
		return New(codes.PermissionDenied, errno, "%v (write under /workspace, the home directory or /tmp, or use --writable-root)", err)
	}
	return New(codeOf(errno), errno, "%v", err)
}

func codeOf(errno unix.Errno) codes.Code {
	switch errno {
	case unix.ENOENT, unix.ESRCH:
		return codes.NotFound
	case unix.EEXIST:
		return codes.AlreadyExists
	case unix.EACCES, unix.EPERM:
		return codes.PermissionDenied
	case unix.ENOSPC, unix.EDQUOT, unix.ENOMEM, unix.EMFILE, unix.ENFILE, unix.EAGAIN, unix.EFBIG, unix.EMLINK:
		return codes.ResourceExhausted
	case unix.EINVAL, unix.ENAMETOOLONG, unix.E2BIG, unix.ENOEXEC:
		return codes.InvalidArgument
	case unix.EIO:
		return codes.Internal
	default:
		return codes.FailedPrecondition
	}
}
