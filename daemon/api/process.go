package api

import (
	"cmp"
	"context"

	"google.golang.org/grpc"

	v1 "glovebox/proto/glovebox/v1"
)

func init() {
	services = append(services, func(s *Server) { v1.RegisterProcessServiceServer(s.grpc, processService{Server: s}) })
}

type processService struct {
	v1.UnsafeProcessServiceServer
	*Server
}

func (s processService) StartProcess(ctx context.Context, req *v1.StartProcessRequest) (*v1.StartProcessResponse, error) {
	target, err := s.session(ctx, req.SessionId)
	if err != nil {
		return nil, err
	}
	req.ProcessId = cmp.Or(req.ProcessId, callOf(ctx).passed.GetCallId())
	return target.Start(ctx, req)
}

func (s processService) AttachProcess(req *v1.AttachProcessRequest, out grpc.ServerStreamingServer[v1.AttachProcessResponse]) error {
	if req.Spec != nil {
		if err := bound(use).permits(caller(out.Context())); err != nil {
			return err
		}
		req.ProcessId = cmp.Or(req.ProcessId, callOf(out.Context()).passed.GetCallId())
	}
	target, err := s.session(out.Context(), req.SessionId)
	if err != nil {
		return err
	}
	return target.Attach(out.Context(), req, out.Send)
}

func (s processService) WriteStdin(ctx context.Context, req *v1.WriteStdinRequest) (*v1.WriteStdinResponse, error) {
	n := once
	if req.Offset != nil {
		n = repeatable
	}
	return relay(ctx, s.Server, req, n, processes, v1.ProcessServiceClient.WriteStdin)
}

func (s processService) SignalProcess(ctx context.Context, req *v1.SignalProcessRequest) (*v1.SignalProcessResponse, error) {
	return relay(ctx, s.Server, req, once, processes, v1.ProcessServiceClient.SignalProcess)
}

func (s processService) ResizeTerminal(ctx context.Context, req *v1.ResizeTerminalRequest) (*v1.ResizeTerminalResponse, error) {
	return relay(ctx, s.Server, req, repeatable, processes, v1.ProcessServiceClient.ResizeTerminal)
}

func (s processService) ListProcesses(ctx context.Context, req *v1.ListProcessesRequest) (*v1.ListProcessesResponse, error) {
	return relay(ctx, s.Server, req, repeatable, processes, v1.ProcessServiceClient.ListProcesses)
}
