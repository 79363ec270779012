package session

import (
	"errors"

	"google.golang.org/grpc/status"

	"glovebox/daemon/fault"
	"glovebox/daemon/step"
	"glovebox/daemon/store"
	"glovebox/internal/text"
)

var errClosing = fault.Stopping.New("Glovebox is shutting down")

func endedError(id, reason string) error {
	return fault.SessionEnded.New("session %s has ended: %s", id, reason)
}

// unusable is the error of a session that this engine does not run.
func (e *Engine) unusable(r record) error {
	if r.State == ended {
		return endedError(r.info.Id, r.info.Reason)
	} else if e.cfg.Fleet != nil {
		return store.Moved(r.info.Id)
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

// NotFound is the error for a session that the caller cannot see.
func NotFound(id string) error {
	return fault.SessionNotFound.New("there is no session %.64q: see `glovebox session list`", id)
}

// NoApproval is the error for an approval that does not wait.
func NoApproval(id string) error {
	return fault.NotFound.New("no approval %.64q is waiting: it was answered or timed out; see `glovebox approval list`", id)
}
