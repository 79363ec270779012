package session

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/daemon/step"
	"glovebox/internal/text"
	v1 "glovebox/proto/glovebox/v1"
)

const maxJournaledPath = 4096

// ChangeFiles journals change, calls do once that is on disk, and journals the
// outcome. It cuts change's text in place.
func (s *Session) ChangeFiles(ctx context.Context, change *v1.FileChangeStarted, do func() (bytes uint64, err error)) error {
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	journal := s.engine.cfg.Journal
	change.Path, change.NewPath = text.Clip(change.Path, maxJournaledPath), text.Clip(change.NewPath, maxJournaledPath)
	change.User = text.Clip(change.User, maxNameSize)
	started := &v1.Event{CallIds: s.calls.ids(), Kind: &v1.Event_FileChangeStarted{FileChangeStarted: change}}
	err := journal.CheckRoom(ctx, s.tenant)
	if err == nil {
		err = journal.Append(ctx, s.id, started)
	}
	if err != nil {
		return step.Explain(err)
	}
	bytes, err := do()
	outcome := &v1.FileChangeEnded{StartedOffset: started.Offset, Bytes: bytes}
	if err != nil {
		// The message is left out: it may quote the guest or name the host's files.
		outcome.Error = codeOf(step.Explain(err)).String()
	}
	journal.Post(s.id, nil, &v1.Event{CallIds: s.calls.ids(), Kind: &v1.Event_FileChangeEnded{FileChangeEnded: outcome}})
	return err
}

func codeOf(explained error) codes.Code {
	if s, ok := status.FromError(explained); ok {
		return s.Code()
	}
	return status.FromContextError(explained).Code()
}
