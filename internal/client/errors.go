package client

import (
	"errors"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// rpcError is the error of a call, however it was wrapped since.
type rpcError interface {
	error
	GRPCStatus() *status.Status
}

// Message is an error's text without gRPC's "rpc error: code = …" framing.
func Message(err error) string {
	if rpc, ok := errors.AsType[rpcError](err); ok {
		s := rpc.GRPCStatus()
		text := s.Message()
		// The daemon gives each of its own errors a reason, so this one is the connection's.
		if s.Code() == codes.Unavailable && len(s.Details()) == 0 {
			text = "the connection to the daemon was lost, so the call may or may not have taken effect: see that `glovebox serve` is running, and check before you try again (" + text + ")"
		}
		return strings.Replace(err.Error(), s.String(), text, 1)
	}
	return err.Error()
}

// Errno is the name, such as ENOENT, of the guest's error behind err.
func Errno(err error) string { return detail[*errdetails.ErrorInfo](err).GetReason() }

// detail returns the first of that type in err's status, or nil.
func detail[T any](err error) (none T) {
	for _, d := range status.Convert(err).Details() {
		if found, ok := d.(T); ok {
			return found
		}
	}
	return none
}
