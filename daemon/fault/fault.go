// Package fault is the daemon's typed error. A fault has a stable reason, a text
// that any caller may read, and perhaps a cause that only the operator may.
package fault

import (
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	v1 "glovebox/proto/glovebox/v1"
)

// Reason is a kind of fault, and a target for errors.Is.
type Reason struct {
	name string
	code codes.Code
}

func (r *Reason) Error() string { return r.name }

// New returns a fault whose whole text is public.
func (r *Reason) New(format string, args ...any) error { return r.Wrap(nil, format, args...) }

// Wrap is New with a cause, which may name the host's files and so is kept from tenants.
func (r *Reason) Wrap(cause error, format string, args ...any) error {
	return &Error{Reason: r, Public: validUTF8(fmt.Sprintf(format, args...)), Cause: cause}
}

// Error is a fault. Its Error method adds the cause, and is for the operator and the log.
type Error struct {
	Reason *Reason
	Public string
	Cause  error
}

func (e *Error) Error() string {
	if e.Cause == nil {
		return e.Public
	}
	return validUTF8(fmt.Sprintf("%s (%v)", e.Public, e.Cause))
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Cause }

// Is matches the fault's reason.
func (e *Error) Is(target error) bool { return target == e.Reason }

// GRPCStatus is the fault as a tenant sees it.
func (e *Error) GRPCStatus() *status.Status { return e.Reason.Status(e.Public) }

// Status returns a status that carries the reason.
func (r *Reason) Status(message string) *status.Status {
	s, _ := status.New(r.code, message).WithDetails(&v1.ErrorDetail{Reason: r.name}) // fails only for OK
	return s
}

// Public is an error with a status that any caller may read: a fault, or a guest's answer.
type Public interface {
	error
	GRPCStatus() *status.Status
}

// Of returns the reason of a fault or of a status that came over the API. It
// returns nil for any other error, and for a reason that this build does not know.
func Of(err error) *Reason {
	if fault, ok := errors.AsType[*Error](err); ok {
		return fault.Reason
	}
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*v1.ErrorDetail); ok {
			return reasons[info.Reason]
		}
	}
	return nil
}

// HasReason reports whether a status has one, which this build need not know.
func HasReason(err error) bool { return Of(err) != nil || len(status.Convert(err).Details()) > 0 }

// validUTF8 is needed because protobuf refuses any other text.
func validUTF8(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
