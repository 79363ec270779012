package api

import (
	"runtime"
	"sync"

	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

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
