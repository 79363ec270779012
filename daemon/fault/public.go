package fault

import "google.golang.org/grpc/status"

// Public is an error with a status that any caller may read: a fault, or a guest's answer.
type Public interface {
	error
	GRPCStatus() *status.Status
}
