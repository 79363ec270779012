package api

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"

	"glovebox/daemon/fault"
	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

func (s sessionService) ForwardPort(client grpc.BidiStreamingServer[v1.ForwardPortRequest, v1.ForwardPortResponse]) error {
	ctx, cancel := context.WithCancel(client.Context())
	defer cancel()
	head, err := first(client.Recv)
	if err != nil {
		return err
	}
	target, err := s.session(ctx, head.SessionId)
	if err != nil {
		return err
	}
	if head.Port < 1 || head.Port > 65535 {
		return fault.Invalid.New("port %d is not from 1 to 65535", head.Port)
	}
	lease, err := target.Guest(ctx)
	if err != nil {
		return err
	}
	defer lease.Release()
	guest, err := lease.Control.Dial(ctx)
	if err != nil {
		return err
	}
	// This outlives the handler only until gRPC ends the client's stream.
	go func() {
		err := guest.Send(&guestv1.DialRequest{Port: head.Port, Data: head.Data})
		if err == nil {
			err = pump(client.Recv, func(m *v1.ForwardPortRequest) error { return guest.Send(&guestv1.DialRequest{Data: m.Data}) })
		}
		if err == nil {
			err = guest.CloseSend()
		}
		if err != nil && !errors.Is(err, io.EOF) { // after EOF, Recv has the guest's status
			cancel()
		}
	}()
	return pump(guest.Recv, func(m *guestv1.DialResponse) error {
		return client.Send(&v1.ForwardPortResponse{Data: m.Data, Eof: m.Eof})
	})
}
