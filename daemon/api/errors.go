package api

import (
	"context"
	"errors"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/daemon/fault"
)

// guestReasons are for the statuses that come with no reason: those of a guest
// and of the link to it.
var guestReasons = map[codes.Code]*fault.Reason{
	codes.InvalidArgument: fault.Invalid, codes.NotFound: fault.NotFound, codes.AlreadyExists: fault.AlreadyExists,
	codes.PermissionDenied: fault.NotAllowed, codes.FailedPrecondition: fault.WrongState, codes.ResourceExhausted: fault.OverLimit,
	codes.Unimplemented: fault.Unsupported, codes.DeadlineExceeded: fault.Timeout, codes.Aborted: fault.VMLost,
	codes.Unavailable: fault.GuestUnreachable, codes.Internal: fault.GuestFailed,
}

// statusOf is the one place where an error becomes a status. A fault's cause,
// and any other error's text, may name the host's files, so only the operator
// reads them. level is that at which to log what the caller was not told.
func statusOf(err error, operator bool) (_ *status.Status, level hclog.Level) {
	known, ok := errors.AsType[fault.Public](err)
	switch {
	case ok:
	case errors.Is(err, context.Canceled):
		return status.FromContextError(err), hclog.Off
	case errors.Is(err, context.DeadlineExceeded):
		return fault.Timeout.Status(context.DeadlineExceeded.Error()), hclog.Off
	case operator:
		return status.Convert(fault.HostFailed.New("%v", err)), hclog.Error
	default:
		return fault.HostFailed.Status("the daemon failed at this call: its log has the cause"), hclog.Error
	}
	reply, hasCause := known.GRPCStatus().Proto(), errors.Unwrap(known) != nil
	code := codes.Code(reply.Code)
	if reason := guestReasons[code]; reason != nil && fault.Of(known) == nil {
		reply.Details = append(reply.Details, reason.Status("").Proto().Details...)
	}
	if level = hclog.Off; operator && hasCause {
		reply.Message = known.Error()
	} else if !operator && (hasCause || code == codes.Internal) {
		level = hclog.Warn
	}
	return status.FromProto(reply), level
}
