package client

import (
	"context"
	"errors"
	"io"
	"net"

	v1 "glovebox/proto/glovebox/v1"
)

// Forward joins a connection to a port on the guest's loopback, until both
// directions have ended. It closes conn.
func (s Session) Forward(ctx context.Context, conn *net.TCPConn, port uint32) error {
	defer conn.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { conn.Close() })
	stream, err := s.Sessions.ForwardPort(ctx)
	if err != nil {
		return err
	}
	if err := stream.Send(&v1.ForwardPortRequest{SessionId: s.ID, Port: port}); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	go func() {
		_, err := io.Copy(StreamWriter(func(data []byte) error { return stream.Send(&v1.ForwardPortRequest{Data: data}) }), conn)
		if err != nil && !errors.Is(err, io.EOF) {
			cancel()
		}
		_ = stream.CloseSend()
	}()
	for {
		reply, err := stream.Recv()
		if errors.Is(err, io.EOF) || ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		if _, err := conn.Write(reply.Data); err != nil {
			return nil
		}
		if reply.Eof {
			_ = conn.CloseWrite()
		}
	}
}
