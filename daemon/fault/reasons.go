package fault

import "google.golang.org/grpc/codes"

// A reason's name and code are part of the API: neither ever changes.
var (
	Invalid = define("INVALID", codes.InvalidArgument)
	// UnknownUser is the one reason that a guest may give.
	UnknownUser = define("UNKNOWN_USER", codes.InvalidArgument)

	BadKey     = define("BAD_KEY", codes.Unauthenticated)
	NotAllowed = define("NOT_ALLOWED", codes.PermissionDenied)

	NotFound         = define("NOT_FOUND", codes.NotFound)
	SessionNotFound  = define("SESSION_NOT_FOUND", codes.NotFound)
	ImageNotFound    = define("IMAGE_NOT_FOUND", codes.NotFound)
	SnapshotNotFound = define("SNAPSHOT_NOT_FOUND", codes.NotFound)

	AlreadyExists = define("ALREADY_EXISTS", codes.AlreadyExists)
	RequestReused = define("REQUEST_ID_REUSED", codes.AlreadyExists)

	WrongState    = define("WRONG_STATE", codes.FailedPrecondition)
	SessionEnded  = define("SESSION_ENDED", codes.FailedPrecondition)
	RunInProgress = define("RUN_IN_PROGRESS", codes.FailedPrecondition)
	AgentTooOld   = define("AGENT_TOO_OLD", codes.FailedPrecondition)
	HostHeld      = define("HOST_HELD", codes.FailedPrecondition)
	HostNotSetUp  = define("HOST_NOT_SET_UP", codes.FailedPrecondition)
	InUse         = define("IN_USE", codes.FailedPrecondition)
	BadCredential = define("BAD_CREDENTIAL", codes.FailedPrecondition)
	ServiceFailed = define("SERVICE_FAILED", codes.FailedPrecondition)
	BuildFailed   = define("BUILD_FAILED", codes.FailedPrecondition)

	OverQuota         = define("OVER_QUOTA", codes.ResourceExhausted)
	LifetimeOverQuota = define("LIFETIME_OVER_QUOTA", codes.ResourceExhausted)
	OverLimit         = define("OVER_LIMIT", codes.ResourceExhausted)
	RateLimited       = define("RATE_LIMITED", codes.ResourceExhausted)
	TooSlow           = define("READER_TOO_SLOW", codes.ResourceExhausted)
	JournalFull       = define("JOURNAL_FULL", codes.ResourceExhausted)
	HostFull          = define("HOST_FULL", codes.ResourceExhausted)
	DiskFull          = define("DISK_FULL", codes.ResourceExhausted)

	Conflict        = define("CONFLICT", codes.Aborted)
	DrainIncomplete = define("DRAIN_INCOMPLETE", codes.Aborted)
	VMLost          = define("VM_LOST", codes.Aborted)

	Stopping         = define("STOPPING", codes.Unavailable)
	RegistryFailed   = define("REGISTRY_FAILED", codes.Unavailable)
	GuestUnreachable = define("GUEST_UNREACHABLE", codes.Unavailable)
	// Moved says that a call did nothing, since another host has its session. A replica then tries that one.
	Moved              = define("SESSION_MOVED", codes.Unavailable)
	HostUnreachable    = define("HOST_UNREACHABLE", codes.Unavailable)
	DatabaseDown       = define("DATABASE_UNREACHABLE", codes.Unavailable)
	ObjectStoreFailing = define("OBJECT_STORE_FAILED", codes.Unavailable)

	Timeout     = define("TIMEOUT", codes.DeadlineExceeded)
	Damaged     = define("DAMAGED", codes.DataLoss)
	Unsupported = define("UNSUPPORTED", codes.Unimplemented)

	GuestFailed = define("GUEST_FAILED", codes.Internal)
	HostFailed  = define("HOST_FAILED", codes.Internal)
)

var reasons = map[string]*Reason{}

func define(name string, code codes.Code) *Reason {
	reasons[name] = &Reason{name, code}
	return reasons[name]
}
