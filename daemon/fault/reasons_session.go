package fault

import "google.golang.org/grpc/codes"

var (
	// TooSlow ends a stream whose reader has fallen too far behind.
	TooSlow = define("READER_TOO_SLOW", codes.ResourceExhausted)
	// DrainIncomplete says that some sessions still run.
	DrainIncomplete = define("DRAIN_INCOMPLETE", codes.Aborted)
)
