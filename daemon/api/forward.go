package api

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"

	"glovebox/daemon/session"
	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

func (s sessionService) ForwardPort(client grpc.BidiStreamingServer[v1.ForwardPortRequest, v1.ForwardPortResponse]) error {
	ctx := client.Context()
	head, err := first(client.Recv)
	if err != nil {
		return err
	}
	target, err := s.session(ctx, head.SessionId)
	if err != nil {
		return err
	}
	if err := checkPort(head.Port); err != nil {
		return err
	}
	lease, err := target.Guest(ctx)
	if err != nil {
		return err
	}
	defer lease.Release()
	return carry(ctx, lease, head.Port, head.Data, client.Recv, client.Send)
}

// carry joins a stream to a port on the guest's loopback.
func carry[Req any, P interface {
	*Req
	GetData() []byte
}](ctx context.Context, lease *session.Lease, port uint32, data []byte, receive func() (*Req, error), send func(*v1.ForwardPortResponse) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	guest, err := lease.Control.Dial(ctx)
	if err != nil {
		return err
	}
	// This outlives the handler only until gRPC ends the client's stream.
	go func() {
		err := guest.Send(&guestv1.DialRequest{Port: port, Data: data})
		if err == nil {
			err = pump(receive, func(m *Req) error { return guest.Send(&guestv1.DialRequest{Data: P(m).GetData()}) })
		}
		if err == nil {
			err = guest.CloseSend()
		}
		if err != nil && !errors.Is(err, io.EOF) { // after EOF, Recv has the guest's status
			cancel()
		}
	}()
	return pump(guest.Recv, func(m *guestv1.DialResponse) error { return send(&v1.ForwardPortResponse{Data: m.Data, Eof: m.Eof}) })
}
