package ingress

import (
	"context"
	"errors"
	"io"
	"net"

	"glovebox/daemon/front/link"
	"glovebox/internal/client"
	"glovebox/proto/filetar"
	frontv1 "glovebox/proto/glovebox/front/v1"
)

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
	ended := false
	return link.StreamConn{
		Reader: &filetar.Receiver{Next: func() ([]byte, error) {
			if ended {
				return nil, io.EOF
			}
			m, err := stream.Recv()
			ended = m.GetForwarded().GetEof()
			return m.GetForwarded().GetData(), err
		}},
		Writer: client.StreamWriter(func(data []byte) error { return stream.Send(&frontv1.VisitRequest{Data: data}) }),
		Cancel: cancel,
	}, nil
}
