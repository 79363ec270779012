package api

import (
	"cmp"
	"context"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"glovebox/daemon/fault"
	"glovebox/daemon/session"
	"glovebox/internal/transport"
	v1 "glovebox/proto/glovebox/v1"
)

func init() {
	services = append(services, func(s *Server) { v1.RegisterSessionServiceServer(s.grpc, sessionService{Server: s}) })
}

type sessionService struct {
	v1.UnsafeSessionServiceServer
	*Server
}

func engineCaller(ctx context.Context) session.Caller {
	return session.Caller{Tenant: caller(ctx).Tenant, Operator: caller(ctx).Operator, Name: caller(ctx).Name}
}

// change applies fn to one of the caller's sessions, and describes it afterwards.
func (s sessionService) change(ctx context.Context, id string, fn func(*session.Session) error) (*v1.Session, error) {
	target, err := s.session(ctx, id)
	if err == nil {
		err = callOf(ctx).paceChange(ctx, target.Info())
	}
	if err == nil {
		err = fn(target)
	}
	if err != nil {
		return nil, err
	}
	return target.Info(), nil
}

func (s sessionService) CreateSession(ctx context.Context, req *v1.CreateSessionRequest) (*v1.CreateSessionResponse, error) {
	created, err := s.Engine.Create(ctx, engineCaller(ctx), req)
	if err != nil {
		return nil, err
	}
	return &v1.CreateSessionResponse{Session: created.Info()}, nil
}

func (s sessionService) GetSession(ctx context.Context, req *v1.GetSessionRequest) (*v1.GetSessionResponse, error) {
	info, err := s.storedSession(ctx, req.SessionId)
	if err == nil && req.WithTask {
		info.Task, err = session.TaskSummary(ctx, s.Store, info)
	}
	if err == nil && s.Store.InFleet() && caller(ctx).Operator {
		info.Host, err = s.Store.HostName(ctx, info.Id)
	}
	return &v1.GetSessionResponse{Session: info}, err
}

// storedSession describes one of the caller's sessions with no engine.
func (s *Server) storedSession(ctx context.Context, id string) (*v1.Session, error) {
	if err := checkBinding(ctx, id); err != nil {
		return nil, err
	}
	return session.Stored(ctx, s.Store, caller(ctx).Tenant, id)
}

func (s sessionService) ListSessions(ctx context.Context, req *v1.ListSessionsRequest) (*v1.ListSessionsResponse, error) {
	if !req.AllTenants {
		return session.List(ctx, s.Store, caller(ctx).Tenant, req)
	}
	if err := operatorOnly.permits(caller(ctx)); err != nil {
		return nil, err
	}
	return session.List(ctx, s.Store, "", req)
}

func (s sessionService) GetSessionStats(ctx context.Context, req *v1.GetSessionStatsRequest) (*v1.GetSessionStatsResponse, error) {
	if err := checkBinding(ctx, req.SessionId); err != nil {
		return nil, err
	}
	target, err := s.Engine.Get(ctx, caller(ctx).Tenant, req.SessionId)
	if err != nil {
		return nil, err
	}
	return target.Stats(ctx)
}

func (s sessionService) WatchSessions(_ *v1.WatchSessionsRequest, out grpc.ServerStreamingServer[v1.WatchSessionsResponse]) error {
	ctx := out.Context()
	if s.Store.InFleet() {
		return session.WatchFleet(ctx, s.Store, caller(ctx).Tenant, callOf(ctx).limits.scanning, out.Send)
	}
	return s.Engine.Watch(ctx, caller(ctx).Tenant, out.Send)
}

func (s sessionService) ExtendSession(ctx context.Context, req *v1.ExtendSessionRequest) (*v1.ExtendSessionResponse, error) {
	info, err := s.change(ctx, req.SessionId, func(t *session.Session) error { return t.Extend(ctx, req.Lifetime.AsDuration()) })
	return &v1.ExtendSessionResponse{Session: info}, err
}

func (s sessionService) KillSession(ctx context.Context, req *v1.KillSessionRequest) (*v1.KillSessionResponse, error) {
	info, err := s.change(ctx, req.SessionId, func(t *session.Session) error { return t.Kill(ctx, "killed by "+caller(ctx).Name) })
	return &v1.KillSessionResponse{Session: info}, err
}

func (s sessionService) PauseSession(ctx context.Context, req *v1.PauseSessionRequest) (*v1.PauseSessionResponse, error) {
	info, err := s.change(ctx, req.SessionId, func(t *session.Session) error { return t.Pause(ctx) })
	return &v1.PauseSessionResponse{Session: info}, err
}

func (s sessionService) ResumeSession(ctx context.Context, req *v1.ResumeSessionRequest) (*v1.ResumeSessionResponse, error) {
	info, err := s.change(ctx, req.SessionId, func(t *session.Session) error { return t.Resume(ctx, req.Cold, req.Lifetime) })
	return &v1.ResumeSessionResponse{Session: info}, err
}

func (s sessionService) StartService(ctx context.Context, req *v1.StartServiceRequest) (*v1.StartServiceResponse, error) {
	info, err := s.change(ctx, req.SessionId, func(t *session.Session) error { return t.StartService(ctx, req.Service, req.ReadyTimeout.AsDuration()) })
	return &v1.StartServiceResponse{Session: info}, err
}

func (s sessionService) ForkSession(ctx context.Context, req *v1.ForkSessionRequest) (*v1.ForkSessionResponse, error) {
	parent, err := s.session(ctx, req.SessionId)
	if err != nil {
		return nil, err
	}
	// The copies are described in one reply, which must not fail once they exist.
	if size := proto.Size(parent.Info()) + proto.Size(req) + 1024; int(req.Count) > transport.MaxReply/size {
		return nil, fault.OverLimit.New("%d copies of this session do not fit in one reply: ask for fewer at a time", req.Count)
	}
	options := session.ForkOptions{Count: req.Count, RequestID: req.RequestId, Labels: req.Labels, Creator: caller(ctx).Name}
	if _, isStep := req.From.(*v1.ForkSessionRequest_Step); isStep || req.GetSnapshot() != "" {
		options.From = &session.Target{Snapshot: req.GetSnapshot(), Step: req.GetStep()}
	}
	children, err := parent.Fork(ctx, options)
	reply := &v1.ForkSessionResponse{}
	for _, child := range children {
		if !req.Hold {
			err = cmp.Or(err, s.Brain.Continue(context.WithoutCancel(ctx), child, caller(ctx).Operator))
		}
		reply.Sessions = append(reply.Sessions, child.Info())
	}
	return reply, err
}
