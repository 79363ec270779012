package client

import (
	"errors"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/status"

	"glovebox/daemon/fault"
)

// rpcError is the error of a call, however it was wrapped since.
type rpcError interface {
	error
	GRPCStatus() *status.Status
}

// Message is an error's text without gRPC's "rpc error: code = …" framing.
func Message(err error) string {
	rpc, ok := errors.AsType[rpcError](err)
	// A fault of this process has no framing, and its status lacks the cause.
	if _, local := rpc.(*fault.Error); ok && !local {
		return strings.Replace(err.Error(), rpc.Error(), rpc.GRPCStatus().Message(), 1)
	}
	return err.Error()
}

// Errno is the name, such as ENOENT, of the guest's error behind err.
func Errno(err error) string {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return info.Reason
		}
	}
	return ""
}
