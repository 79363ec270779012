package ingress

import (
	"context"
	"errors"
	"io"
	"net"

	frontv1 "glovebox/proto/glovebox/front/v1"
)

// guestConn is a connection to a guest's port. The embedded interface is nil: an HTTP
// client calls none of its other methods.
type guestConn struct {
	net.Conn
	stream frontv1.FrontService_VisitClient
	cancel context.CancelFunc
	unread []byte
	ended  bool
}

// dial returns once the guest has accepted the connection.
func dial(ctx context.Context, engine frontv1.FrontServiceClient, head *frontv1.VisitRequest) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	stream, err := engine.Visit(ctx)
	if err == nil {
		// After EOF, Recv has the engine's status.
		if err = stream.Send(head); err == nil || errors.Is(err, io.EOF) {
			_, err = stream.Recv()
		}
	}
	if err != nil {
		cancel()
		return nil, err
	}
	return &guestConn{stream: stream, cancel: cancel}, nil
}

func (c *guestConn) Read(p []byte) (int, error) {
	for len(c.unread) == 0 {
		if c.ended {
			return 0, io.EOF
		}
		m, err := c.stream.Recv()
		if err != nil {
			return 0, err
		}
		c.unread, c.ended = m.Forwarded.GetData(), m.Forwarded.GetEof()
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *guestConn) Write(p []byte) (int, error) {
	if err := c.stream.Send(&frontv1.VisitRequest{Data: p}); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (c *guestConn) Close() error {
	c.cancel()
	return nil
}
