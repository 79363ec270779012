package route

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"glovebox/internal/transport"
	v1 "glovebox/proto/glovebox/v1"
)

var anyStream = &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}

// relay passes a host's replies on until their end, and reports whether it got any.
func relay(method string, from grpc.ClientStream, send func(proto.Message) error) (replied, sendFailed bool, _ error) {
	for output := Describe(method).Output(); ; replied = true {
		reply := NewMessage(output)
		if err := from.RecvMsg(reply); errors.Is(err, io.EOF) {
			return replied, false, nil
		} else if err != nil {
			return replied, false, err
		}
		if err := send(reply); err != nil {
			return true, true, err
		}
	}
}

// resume changes req to ask for what follows a reply. It reports whether that is possible, and whether the reply is news.
func resume(req, reply proto.Message, described *bool) (possible, news bool) {
	switch req := req.(type) {
	case *v1.FollowEventsRequest:
		if event := reply.(*v1.FollowEventsResponse).Event; event != nil {
			req.Offset = event.Offset + 1
		}
		return true, true
	case *v1.AttachProcessRequest:
		switch e := reply.(*v1.AttachProcessResponse).Event.(type) {
		case *v1.AttachProcessResponse_Process:
			news, *described = !*described, true
			req.ProcessId, req.Spec = e.Process.Id, nil
			return true, news
		case *v1.AttachProcessResponse_Output:
			req.Offset = e.Output.GetOffset() + uint64(len(e.Output.GetData()))
			return true, true
		}
	}
	return false, true
}

// ServerStream passes on a call that has one request. It takes a process's output or a
// journal up again where it broke off, and keeps req at that place.
func (r *Router) ServerStream(ctx context.Context, c Call, req proto.Message, send func(proto.Message) error) error {
	described := false
	return r.run(ctx, c, func(ctx context.Context, conn *grpc.ClientConn) (o outcome, _ error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		host, err := conn.NewStream(ctx, anyStream, c.Method)
		if o.reached = err == nil; err != nil {
			return o, err
		}
		// If these fail, the first receive has the cause.
		_, _ = host.SendMsg(proto.Clone(req)), host.CloseSend()
		replied, sendFailed, err := relay(c.Method, host, func(reply proto.Message) error {
			possible, news := resume(req, reply, &described)
			if o.final = !possible; !news {
				return nil
			}
			return send(reply)
		})
		o.advanced, o.final = replied, o.final || sendFailed
		return o, err
	})
}

// maxKept is more than can be sent to a host that reads only a stream's first message, as one that refuses it does.
const maxKept = 2 * transport.StreamWindow

// requests is a client's side of a stream. It keeps the start, to send again to another host.
type requests struct {
	// next is closed at the client's own end of the stream.
	next chan proto.Message
	kept []proto.Message
	// bytes counts all but the first and the last. spent is set once kept lacks one.
	bytes int
	spent atomic.Bool
}

func (q *requests) sendTo(ctx context.Context, host grpc.ClientStream) {
	for _, m := range q.kept {
		if host.SendMsg(m) != nil {
			return
		}
	}
	for {
		select {
		case m, more := <-q.next:
			if !more {
				_ = host.CloseSend() // it cannot fail
				return
			}
			if len(q.kept) > 1 {
				q.bytes += proto.Size(q.kept[len(q.kept)-1]) + 1
			}
			if q.kept = append(q.kept, m); q.bytes > maxKept || q.spent.Load() {
				q.kept = nil
				q.spent.Store(true)
			}
			if host.SendMsg(m) != nil {
				return
			}
		case <-ctx.Done():
			return
		}
	}
}

// ClientStream passes on a call that has many requests, of which first has been read. Only the client's own
// end of its stream closes the host's. Anything else cancels the call, so that no part counts as the whole.
func (r *Router) ClientStream(ctx context.Context, c Call, first proto.Message, client grpc.ServerStream) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	q := &requests{next: make(chan proto.Message), kept: []proto.Message{first}}
	// This outlives the handler only until gRPC ends the client's stream.
	go func() {
		for input := Describe(c.Method).Input(); ; {
			m := NewMessage(input)
			if err := client.RecvMsg(m); errors.Is(err, io.EOF) {
				close(q.next)
				return
			} else if err != nil {
				fail(err)
				return
			}
			select {
			case q.next <- m:
			case <-ctx.Done():
				return
			}
		}
	}()
	err := r.run(ctx, c, func(ctx context.Context, conn *grpc.ClientConn) (outcome, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		host, err := conn.NewStream(ctx, anyStream, c.Method)
		if err != nil {
			return outcome{}, err
		}
		var sender sync.WaitGroup
		sender.Go(func() { q.sendTo(ctx, host) })
		_, _, err = relay(c.Method, host, func(reply proto.Message) error {
			q.spent.Store(true)
			return client.SendMsg(reply)
		})
		cancel()
		sender.Wait()
		return outcome{reached: true, final: q.spent.Load()}, err
	})
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
