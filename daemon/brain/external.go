package brain

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"

	"google.golang.org/protobuf/proto"

	"glovebox/daemon/fault"
	v1 "glovebox/proto/glovebox/v1"
)

var errWithdrawn = endWith(v1.RunEndReason_RUN_END_REASON_INTERRUPTED, "its caller withdrew it")

func (b *Brain) callTool(request context.Context, box sandbox, r *v1.CallToolRequest, spareID string) (*v1.ToolResult, error) {
	given, limit := r.GetCall(), cmp.Or(r.GetCommandTime().AsDuration(), defaultCommandTime)
	if given.GetTool() == "" || len(given.GetId()) > maxID || limit < 0 {
		return nil, fault.Invalid.New("a call needs a tool, an id of at most %d bytes if any, and a time that is not negative", maxID)
	}
	if err := box.Wake(request); err != nil {
		return nil, err
	}
	s, err := b.acquire(box)
	if err != nil {
		return nil, err
	}
	defer s.release()
	defer box.Busy()()
	// A call that has no id of the caller's can never be asked for again.
	ctx, cancel := context.WithCancelCause(s.life)
	defer cancel(nil)
	defer context.AfterFunc(request, func() {
		if given.GetId() == "" {
			cancel(errWithdrawn)
		}
		cancel(context.Cause(request))
	})()
	if err := s.takeShell(ctx); err != nil {
		return nil, err
	}
	defer func() { <-s.shell }()

	c := &toolCall{external: true, ToolCall: &v1.ToolCall{Id: cmp.Or(given.GetId(), "call-"+cmp.Or(spareID, rand.Text())), Tool: given.GetTool(), Input: given.GetInput()}}
	if given.GetId() != "" || spareID != "" {
		if result, err := s.findRepeat(ctx, c); result != nil || err != nil {
			return result, err
		}
	}
	if c.checkpoint == nil {
		if err := s.Journal.CheckRoom(ctx, s.tenant); err != nil {
			return nil, err
		}
	}
	return s.callHoldingShell(ctx, c, limit)
}

// findRepeat gives c the checkpoint of an earlier call with its id, and returns
// that call's result if it has one.
func (s *sessionAgent) findRepeat(ctx context.Context, c *toolCall) (*v1.ToolResult, error) {
	events, err := s.Store.ExternalCall(ctx, s.id, c.GetId())
	if len(events) == 0 {
		return nil, err
	}
	started := events[0].GetAgent()
	if !proto.Equal(started.GetToolStarted(), c.ToolCall) && !bytes.Equal(started.GetRequestDigest(), digest(c.ToolCall)) {
		return nil, fault.RequestReused.New("the id %q belongs to a call with other arguments: choose a new id", c.GetId())
	}
	c.checkpoint = started.GetCheckpoint()
	return events[len(events)-1].GetAgent().GetToolResult(), nil
}
