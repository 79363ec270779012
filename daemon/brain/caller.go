package brain

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/daemon/brain/picture"
	"glovebox/daemon/brain/tools"
	"glovebox/daemon/fault"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	defaultAnswerTime = time.Hour
	maxCallerOutput   = 256 << 10
)

// errAsked is the outcome of a call that is now its caller's to answer.
var errAsked = errors.New("the call waits for its caller")

// askCaller journals the call, which is all that asking takes.
func (s *sessionAgent) askCaller(ctx context.Context, c *toolCall, arguments string) error {
	asked := proto.CloneOf(c.ToolCall)
	asked.Input, asked.ExpireTime = arguments, timestamppb.New(time.Now().Add(cmp.Or(c.tool.GetTimeout().AsDuration(), defaultAnswerTime)))
	return cmp.Or(s.startAs(ctx, c, asked, &v1.Checkpoint{}), errAsked)
}

// awaitCaller returns once a call that was asked has its result. Meanwhile the
// shell is free, and a session that pauses when idle may do so.
func (s *sessionAgent) awaitCaller(ctx context.Context, l *loop, c *toolCall) error {
	if s.sandbox.Info().GetSpec().GetPauseWhenIdle() {
		l.idle()
		defer func() { l.idle = s.sandbox.Busy() }()
	}
	select {
	case <-c.answered:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(time.Until(c.asked.GetExpireTime().AsTime())):
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting() != c {
		return nil
	}
	_, err := s.writeLocked(ctx, c.closing(tools.Failure("no answer came in time, so the outcome is unknown."))...)
	return err
}

// waiting returns the call that its caller can answer, or nil. It needs mu.
func (s *sessionAgent) waiting() *toolCall {
	if s.loop == nil || len(s.transcript.pending) == 0 || s.transcript.pending[0].asked == nil {
		return nil
	}
	return s.transcript.pending[0]
}

func (b *Brain) waitingCall(box sandbox) (*v1.GetWaitingCallResponse, error) {
	reply := &v1.GetWaitingCallResponse{}
	err := b.with(box, func(s *sessionAgent) error {
		if c := s.waiting(); c != nil {
			reply.Call, reply.Offset = c.asked, c.offset
		}
		return nil
	})
	return reply, err
}

func (b *Brain) answerCall(ctx context.Context, box sandbox, r *v1.AnswerCallRequest) (err error) {
	if len(r.GetOutput()) > maxCallerOutput {
		return fault.OverLimit.New("an answer has at most %d KiB: put the rest in a file in the session", maxCallerOutput>>10)
	}
	result := tools.Said(r.GetOutput(), r.GetIsError())
	if result.Pictures, err = picture.Check(r.GetOutput(), r.GetPictures()); err != nil {
		return fault.Invalid.New("%v", err)
	}
	return b.with(box, func(s *sessionAgent) error {
		c := s.waiting()
		if c == nil || c.GetId() != r.GetCallId() || r.GetOffset() != 0 && r.GetOffset() != c.offset {
			return fault.WrongState.New("no call %.128q waits in session %s: it has its result, or was never made; see `glovebox session events`", r.GetCallId(), s.id)
		}
		_, err := s.writeLocked(ctx, c.closing(result)...)
		return err
	})
}
