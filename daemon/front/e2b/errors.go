package e2b

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/daemon/fault"
	"glovebox/daemon/guest"
)

// problem is the body of a failed request, outside Connect. The SDKs need its
// code to be an integer.
type problem struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (p *problem) Error() string { return p.Message }

// notRunning is the answer of a sandbox that is dead or paused. The SDKs tell
// it from one that cannot be reached by the words "was not found".
func notRunning(message string) error { return &problem{http.StatusBadGateway, message} }

func invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

func unsupported(option, instead string) error {
	return invalid("%s is not supported by Glovebox: %s", option, instead)
}

var httpStatuses = map[codes.Code]int{
	codes.InvalidArgument: http.StatusBadRequest, codes.OutOfRange: http.StatusBadRequest,
	codes.Unauthenticated: http.StatusUnauthorized, codes.PermissionDenied: http.StatusForbidden,
	codes.NotFound: http.StatusNotFound, codes.AlreadyExists: http.StatusConflict,
	codes.FailedPrecondition: http.StatusConflict, codes.Aborted: http.StatusConflict,
	codes.Canceled: http.StatusRequestTimeout, codes.DeadlineExceeded: http.StatusGatewayTimeout,
	codes.ResourceExhausted: http.StatusTooManyRequests, codes.Unimplemented: http.StatusNotImplemented,
	codes.Unavailable: http.StatusServiceUnavailable,
}

// public returns what a client may know of err. Any other error may name the
// host's files, so it goes to the log.
func (h *Handler) public(err error) *status.Status {
	var p *problem
	if errors.As(err, &p) {
		if p.Code == http.StatusBadGateway {
			return status.New(codes.Unavailable, p.Message)
		}
		return status.New(codes.InvalidArgument, p.Message)
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return status.FromContextError(err)
	}
	s, known := status.FromError(err)
	if !known {
		h.config.Logger.Error("an E2B request failed", "error", err)
		return status.New(codes.Internal, "the daemon failed at this request: its log has the cause")
	}
	switch guest.Errno(err) {
	case "EISDIR", "ENOTDIR", "ELOOP":
		return status.New(codes.InvalidArgument, s.Message())
	}
	return s
}

// fail answers with err, unless it is nil.
func (h *Handler) fail(w http.ResponseWriter, err error) {
	if err == nil {
		return
	}
	var p *problem
	if !errors.As(err, &p) {
		s := h.public(err)
		p = &problem{cmp.Or(httpStatuses[s.Code()], http.StatusInternalServerError), s.Message()}
		if errno := guest.Errno(err); errno == "ENOSPC" || errno == "EDQUOT" {
			p.Code = http.StatusInsufficientStorage
		}
	}
	_ = reply(w, p.Code, p)
}

// asNotRunning replaces the error of a call into a sandbox that ended under it.
func (s *sandbox) asNotRunning(ctx context.Context, err error) error {
	if err == nil || guest.Errno(err) != "" || status.Code(err) == codes.InvalidArgument {
		return err
	}
	// A session refuses calls a moment before its record says that it has ended.
	if reason := fault.Of(err); reason == fault.SessionEnded || reason == fault.HostHeld || s.ended(ctx) {
		return notRunning("the sandbox was killed or reached its end of life during the request, and was not found (" + status.Convert(err).Message() + ")")
	}
	return err
}

func (s *sandbox) ended(ctx context.Context) bool {
	_, err := s.find(ctx, s.Id)
	return status.Code(err) == codes.NotFound
}
