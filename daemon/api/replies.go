package api

import (
	"context"
	"runtime"
	"sync"

	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	v1 "glovebox/proto/glovebox/v1"
)

// maxReadReply is the most that a call of the read scope returns: a page, or a guest's message.
const maxReadReply = 4 << 20

// withinBudget calls handle, and returns a large reply only once its tenant's unread
// replies leave room for it.
func (c *admittedCall) withinBudget(ctx context.Context, handle func() (any, error)) (any, error) {
	reply, err := handle()
	if err != nil || c.limits == nil || c.replySent != nil {
		return reply, err
	}
	budget, size := c.limits.replies, int64(min(sizeOf(reply), replyBudget))
	switch {
	case size <= smallMessage:
		return reply, nil
	case budget.TryAcquire(size):
	case c.right.scope != v1.Scope_SCOPE_READ:
		// A change cannot be repeated. Until it is encoded, its reply shares the session's text.
		if err := budget.Acquire(ctx, size); err != nil {
			return nil, err
		}
	default:
		// The reply is made again after the wait, so that a waiter holds nothing.
		size = maxReadReply
		if err := budget.Acquire(ctx, size); err != nil {
			return nil, err
		}
		if reply, err = handle(); err != nil || c.replySent != nil || sizeOf(reply) <= smallMessage {
			budget.Release(size)
			return reply, err
		}
	}
	c.replySent = func() { budget.Release(size) }
	return reply, nil
}

// Send returns once gRPC has queued a reply, which it then holds for as long as
// the client does not read. It tells only the pool of the reply's buffer when
// that is over, so a tracked reply is its own pool.
type trackedReply struct {
	mem.NopBufferPool
	message proto.Message
	sent    func()
}

// track wraps a reply if its handler has set replySent. The reply must be over
// 1 KiB, since gRPC gives no smaller buffer back.
func (c *admittedCall) track(reply any) any {
	if c.replySent == nil {
		return reply
	}
	tracked := &trackedReply{message: reply.(proto.Message), sent: sync.OnceFunc(c.replySent)}
	c.replySent = nil
	// When a connection breaks, gRPC drops its buffers without giving them back.
	runtime.AddCleanup(tracked, func(sent func()) { sent() }, tracked.sent)
	return tracked
}

func (r *trackedReply) Put(*[]byte) { r.sent() }

// replyCodec is gRPC's own codec, and encodes tracked replies too.
type replyCodec struct{ encoding.CodecV2 }

func newReplyCodec() replyCodec { return replyCodec{encoding.GetCodecV2(grpcproto.Name)} }

func (c replyCodec) Marshal(v any) (mem.BufferSlice, error) {
	tracked, ok := v.(*trackedReply)
	if !ok {
		return c.CodecV2.Marshal(v)
	}
	data, err := proto.Marshal(tracked.message)
	tracked.message = nil
	return mem.BufferSlice{mem.NewBuffer(&data, tracked)}, err
}
