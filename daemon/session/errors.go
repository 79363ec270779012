package session

import (
	"errors"

	"google.golang.org/grpc/status"

	"glovebox/daemon/fault"
	"glovebox/daemon/step"
	"glovebox/internal/text"
)

var errClosing = fault.Stopping.New("Glovebox is shutting down")

func endedError(id, reason string) error {
	return fault.SessionEnded.New("session %s has ended: %s", id, reason)
}

// unusable is the error of a session that this engine does not run.
func (r record) unusable() error {
	if r.State == ended {
		return endedError(r.info.Id, r.info.Reason)
	}
	return fault.WrongState.New("session %s belongs to another Glovebox process", r.info.Id)
}

// describe words an error for a session's reason, which its tenant reads. The
// host's part goes to the log. Only the operator uses an engine that is no daemon.
func (e *Engine) describe(session string, err error) string {
	err = step.Explain(err)
	public := status.Convert(err).Message()
	if f, ok := errors.AsType[*fault.Error](err); ok && f.Cause != nil {
		e.cfg.Logger.Warn("the host failed a session", "session", session, "error", err)
		if !e.cfg.Daemon {
			public = err.Error()
		}
	}
	return text.Clip(public, 2048)
}
