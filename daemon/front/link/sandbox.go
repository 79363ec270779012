package link

import (
	frontv1 "glovebox/proto/glovebox/front/v1"
	v1 "glovebox/proto/glovebox/v1"
)

// SandboxLabel marks a session as an E2B sandbox, and AutoResumeLabel as one that any request resumes.
const (
	SandboxLabel    = "glovebox.e2b"
	AutoResumeLabel = SandboxLabel + ".auto-resume"
)

// WaitsForConnect says whether a request must leave a paused session as it is. Any call wakes
// a session, but a sandbox that its E2B client paused waits, unless it resumes by itself.
func WaitsForConnect(spec *v1.SessionSpec, wish frontv1.PauseWish) bool {
	byClient := wish != frontv1.PauseWish_PAUSE_WISH_UNSPECIFIED || spec.GetPauseWhenExpired()
	resumes := spec.GetLabels()[AutoResumeLabel] != "" && wish != frontv1.PauseWish_PAUSE_WISH_COLD
	return spec.GetLabels()[SandboxLabel] != "" && byClient && !resumes
}
