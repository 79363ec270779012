// Package hostfault keeps the host's paths and diagnostics from tenants.
package hostfault

import (
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Error has two texts. Its gRPC status is for any caller, and its Error method,
// which adds the cause, is for the operator and the log.
type Error struct {
	public *status.Status
	cause  error
}

// New returns an Error whose public text is made from format.
func New(code codes.Code, cause error, format string, args ...any) error {
	return &Error{status.Newf(code, format, args...), cause}
}

func (e *Error) Error() string {
	return strings.ToValidUTF8(fmt.Sprintf("%s (%v)", e.public.Message(), e.cause), "\uFFFD")
}

func (e *Error) Unwrap() error { return e.cause }

// GRPCStatus returns the public part.
func (e *Error) GRPCStatus() *status.Status { return e.public }

// Status is an error that has a status of its own.
type Status interface {
	error
	GRPCStatus() *status.Status
}
