package session

import (
	"context"

	"google.golang.org/grpc/status"

	v1 "glovebox/proto/glovebox/v1"
)

const maxJournaledPath = 4096

// ChangeFiles journals change, calls do once that is on disk, and journals the
// outcome. It cuts change's text in place.
func (s *Session) ChangeFiles(ctx context.Context, change *v1.FileChangeStarted, do func() (bytes uint64, err error)) error {
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	change.Path, change.NewPath = clip(change.Path, maxJournaledPath), clip(change.NewPath, maxJournaledPath)
	change.User = clip(change.User, maxNameSize)
	started := &v1.Event{CallIds: s.callIDs(), Kind: &v1.Event_FileChangeStarted{FileChangeStarted: change}}
	if err := s.engine.cfg.Journal.Append(ctx, s.id, started); err != nil {
		return explain(err)
	}
	bytes, err := do()
	outcome := &v1.FileChangeEnded{StartedOffset: started.Offset, Bytes: bytes}
	if err != nil {
		// The message is left out: it may quote the guest or name the host's files.
		outcome.Error = status.Code(explain(err)).String()
	}
	s.engine.cfg.Journal.Post(s.id, nil, &v1.Event{CallIds: s.callIDs(), Kind: &v1.Event_FileChangeEnded{FileChangeEnded: outcome}})
	return err
}
