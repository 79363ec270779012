package guest

import (
	"regexp"
	"strings"
	"unicode"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/daemon/fault"
)

const (
	maxErrorText = 1024
	errorDomain  = "glovebox"
)

var errnoName = regexp.MustCompile(`^E[A-Z0-9]{1,15}$`)

// Errno returns the name of the errno behind a failed call, such as "EISDIR", or "".
func Errno(err error) string {
	for _, detail := range status.Convert(err).Proto().GetDetails() {
		var info errdetails.ErrorInfo
		if detail.UnmarshalTo(&info) == nil && errnoName.MatchString(info.GetReason()) {
			return info.GetReason()
		}
	}
	return ""
}

// describesRequest reports whether a guest may answer with code. The others say
// something about the caller, the link or the session, which is the host's to say.
func describesRequest(code codes.Code) bool {
	switch code {
	case codes.InvalidArgument, codes.NotFound, codes.AlreadyExists, codes.PermissionDenied,
		codes.ResourceExhausted, codes.FailedPrecondition, codes.OutOfRange, codes.Unimplemented:
		return true
	default:
		return false
	}
}

// cleanStatus rebuilds a guest's error from the parts that are safe to pass on.
func cleanStatus(err error) error {
	said := status.Convert(err)
	clean := status.New(said.Code(), cleanText(said.Message()))
	if !describesRequest(said.Code()) {
		clean = fault.GuestFailed.Status("the guest agent failed: " + clean.Message())
	} else if said.Code() == codes.InvalidArgument && fault.Of(err) == fault.UnknownUser {
		// No other reason is the guest's to give.
		clean = fault.UnknownUser.Status(clean.Message())
	}
	if errno := Errno(err); errno != "" {
		if detailed, err := clean.WithDetails(&errdetails.ErrorInfo{Reason: errno, Domain: errorDomain}); err == nil {
			clean = detailed
		}
	}
	return clean.Err()
}

// cleanText returns one bounded line of valid, printable UTF-8.
func cleanText(s string) string {
	if len(s) > maxErrorText {
		s = s[:maxErrorText] + "…"
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, s)
}

func violation(what string) error {
	return fault.GuestFailed.New("the guest agent broke the protocol: %s", what)
}
