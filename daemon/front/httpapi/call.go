package httpapi

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"glovebox/daemon/fault"
	"glovebox/daemon/front/tenants"
)

// bytesCodec leaves messages as they are, for Connect and for gRPC.
type bytesCodec string

func (c bytesCodec) Name() string                { return string(c) }
func (bytesCodec) Marshal(m any) ([]byte, error) { return bytes.Clone(*m.(*[]byte)), nil }
func (bytesCodec) Unmarshal(data []byte, m any) error {
	*m.(*[]byte) = bytes.Clone(data)
	return nil
}

// largeMessage is the size above which messages take turns to be parsed, since their
// objects can be many times as large.
const largeMessage = 64 << 10

var parsingLarge = make(chan struct{}, 2)

// convert parses a message, and returns it in another encoding.
func convert(kind protoreflect.MessageDescriptor, data []byte, parse func([]byte, proto.Message) error, encode func(proto.Message) ([]byte, error)) ([]byte, error) {
	if len(data) > largeMessage {
		parsingLarge <- struct{}{}
		defer func() { <-parsingLarge }()
	}
	generated, err := protoregistry.GlobalTypes.FindMessageByName(kind.FullName())
	if err != nil {
		return nil, err
	}
	message := generated.New().Interface()
	if err := parse(data, message); err != nil {
		return nil, err
	}
	return encode(message)
}

// call is one request, once its caller is known.
type call struct {
	*method
	conn grpc.ClientConnInterface
	// isJSON is the client's encoding. Protobuf passes through unread.
	isJSON bool
	// These count the one message that is held in each direction.
	requests, replies *tenants.Hold
	control           *http.ResponseController
}

// fromJSON refuses a field that it does not know, which is more often a slip than a newer client's.
func (c *call) fromJSON(text []byte) ([]byte, error) {
	if len(text) == 0 {
		return nil, nil
	}
	message, err := convert(c.Input(), text, protojson.Unmarshal, proto.Marshal)
	if err != nil {
		return nil, fault.Invalid.New("the JSON is not a %s: %.300v", c.Input().Name(), err)
	}
	return message, nil
}

// decoding turns a source of the client's messages into one of protobuf.
func (c *call) decoding(receive func() (*[]byte, error)) func() ([]byte, error) {
	return func() ([]byte, error) {
		message, err := receive()
		if err != nil {
			return nil, err
		} else if c.isJSON {
			return c.fromJSON(*message)
		}
		return *message, nil
	}
}

// relay makes the call. It takes requests from receive, and gives replies to send in the client's encoding.
func (c *call) relay(ctx context.Context, receive func() ([]byte, error), send func(*[]byte) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	first, err := receive()
	if errors.Is(err, io.EOF) {
		return fault.Invalid.New("the stream is empty: send at least one %s", c.Input().Name())
	} else if err != nil {
		return err
	}
	kind := &grpc.StreamDesc{ClientStreams: c.IsStreamingClient(), ServerStreams: c.IsStreamingServer()}
	if kind.ServerStreams && !kind.ClientStreams {
		// HTTP/1 notices that a client has left only after the end of its body.
		if _, err := receive(); !errors.Is(err, io.EOF) {
			return fault.Invalid.New("%s takes one message", c.Name())
		}
	}
	stream, err := c.conn.NewStream(ctx, kind, c.path, grpc.ForceCodec(bytesCodec("proto")))
	if err != nil {
		return err
	}
	// After a send that fails with EOF, the engine's status follows.
	if err := stream.SendMsg(&first); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if kind.ClientStreams {
		defer c.feed(stream, receive, cancel)()
	}
	for {
		var reply []byte
		if err := stream.RecvMsg(&reply); errors.Is(err, io.EOF) {
			return nil
		} else if ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err != nil {
			return err
		}
		if c.isJSON {
			if reply, err = convert(c.Output(), reply, proto.Unmarshal, protojson.Marshal); err != nil {
				return err
			}
		}
		if err := c.replies.Add(len(reply)); err != nil {
			return err
		}
		if err := send(&reply); err != nil || !kind.ServerStreams {
			return err
		}
		c.replies.Release()
	}
}

// feed sends the later requests in the background. Only the client's own end closes the
// stream, so no part of an upload counts as the whole. After stop, the body is not read.
func (c *call) feed(stream grpc.ClientStream, receive func() ([]byte, error), cancel context.CancelCauseFunc) (stop func()) {
	done := make(chan struct{})
	go func() {
		for {
			c.requests.Release()
			request, err := receive()
			if err == nil && stream.SendMsg(&request) == nil {
				continue
			}
			// This comes first, so that stop leaves a connection whose body has ended fit for another request.
			close(done)
			if errors.Is(err, io.EOF) {
				_ = stream.CloseSend() // it cannot fail
			} else if err != nil {
				cancel(err)
			}
			return
		}
	}()
	return func() {
		cancel(nil)
		select {
		case <-done:
		default:
			_ = c.control.SetReadDeadline(time.Now())
			<-done
		}
	}
}
