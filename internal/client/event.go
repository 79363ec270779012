package client

import (
	"context"
	"errors"
	"io"

	v1 "glovebox/proto/glovebox/v1"
)

// Follow calls fn with each event from an offset, once and in order, until the
// session has ended or fn fails. It carries on through a restart of the daemon.
// kinds, if any, are fields of Event.kind. A daemon of the first release sends all kinds.
func (s Session) Follow(ctx context.Context, offset uint64, fn func(*v1.Event) error, kinds ...string) error {
	return s.FollowLive(ctx, offset, fn, nil, kinds...)
}

// FollowLive is Follow with the agent's output as it comes, unless live is nil.
func (s Session) FollowLive(ctx context.Context, offset uint64, fn func(*v1.Event) error, live func(*v1.LiveOutput), kinds ...string) error {
	return s.retryStream(ctx, func(progress func()) error {
		stream, err := s.Events.FollowEvents(ctx, &v1.FollowEventsRequest{SessionId: s.ID, Offset: offset, Kinds: kinds, Live: live != nil})
		if err != nil {
			return err
		}
		// A quiet session sends nothing, so an open stream is the sign of life.
		progress()
		for {
			reply, err := stream.Recv()
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			} else if reply.Live != nil && live != nil {
				live(reply.Live)
				continue
			}
			offset = reply.Event.GetOffset() + 1
			if err := fn(reply.Event); err != nil {
				return err
			}
		}
	})
}

// History calls fn with each event from an offset that the journal has now. kinds
// is as for Follow.
func (s Session) History(ctx context.Context, offset uint64, fn func(*v1.Event) error, kinds ...string) error {
	for {
		page, err := s.Events.ListEvents(ctx, &v1.ListEventsRequest{SessionId: s.ID, Offset: offset, Kinds: kinds})
		if err != nil || page.NextOffset <= offset {
			return err
		}
		for _, event := range page.Events {
			if err := fn(event); err != nil {
				return err
			}
		}
		offset = page.NextOffset
	}
}

// JournalEnd returns the offset that the session's next event will have.
func (s Session) JournalEnd(ctx context.Context) (offset uint64, err error) {
	for {
		// An empty page skips to the end, and few sessions have this kind of event.
		page, err := s.Events.ListEvents(ctx, &v1.ListEventsRequest{SessionId: s.ID, Offset: offset, Kinds: []string{"approval_answered"}})
		if err != nil || len(page.Events) == 0 {
			return max(offset, page.GetNextOffset()), err
		}
		offset = page.NextOffset
	}
}
