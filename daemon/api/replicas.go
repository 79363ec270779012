package api

import (
	"context"

	"google.golang.org/grpc"

	"glovebox/daemon/fault"
	fleetv1 "glovebox/proto/glovebox/fleet/v1"
	frontv1 "glovebox/proto/glovebox/front/v1"
)

func (s frontService) ListReplicas(ctx context.Context, _ *frontv1.ListReplicasRequest) (_ *frontv1.ListReplicasResponse, err error) {
	reply := &frontv1.ListReplicasResponse{}
	if s.Fleet.Replicas != nil {
		reply.Older, reply.Younger, err = s.Fleet.Replicas.Around(ctx, s.Fleet.Replica)
	}
	return reply, err
}

func (s frontService) Relay(in grpc.BidiStreamingServer[frontv1.RelayRequest, frontv1.RelayResponse]) error {
	if s.Fleet.Replicas == nil {
		return fault.Unsupported.New("this daemon is no replica")
	}
	head, err := first(in.Recv)
	if err != nil {
		return err
	}
	conn, err := s.Fleet.Replicas.Conn(head.Replica)
	if err != nil {
		return err
	}
	out, err := fleetv1.NewReplicaServiceClient(conn).Relay(in.Context())
	if err != nil {
		return err
	}
	go func() {
		_ = pump(in.Recv, func(m *frontv1.RelayRequest) error { return out.Send(&fleetv1.RelayRequest{Data: m.Data}) }) // the other direction has the cause
	}()
	return pump(out.Recv, func(m *fleetv1.RelayResponse) error { return in.Send(&frontv1.RelayResponse{Data: m.Data}) })
}
