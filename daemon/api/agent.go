package api

import (
	"context"
	"slices"

	"glovebox/daemon/fault"
	v1 "glovebox/proto/glovebox/v1"
)

func init() {
	services = append(services, func(s *Server) { v1.RegisterAgentServiceServer(s.grpc, agentService{Server: s}) })
}

type agentService struct {
	v1.UnimplementedAgentServiceServer
	*Server
}

func (s agentService) StartTask(ctx context.Context, r *v1.StartTaskRequest) (*v1.StartTaskResponse, error) {
	on, err := s.session(ctx, r.GetSessionId())
	if err != nil {
		return nil, err
	}
	// Such a key cannot widen a policy, and this would send a secret where it chose.
	if who := caller(ctx); who.Session != "" && slices.ContainsFunc(r.GetTask().GetMcpServers(), func(m *v1.McpServer) bool { return m.GetUrl() != "" }) {
		return nil, fault.NotAllowed.New("%s is for one session, and cannot name a remote MCP server: start the task with the tenant's key", who.Name)
	}
	// The model is told of it.
	if _, err := on.ProjectDir(ctx); err != nil {
		return nil, err
	}
	return s.Brain.StartTask(ctx, on, caller(ctx).Operator, r)
}

func (s agentService) ReleaseTools(ctx context.Context, r *v1.ReleaseToolsRequest) (*v1.ReleaseToolsResponse, error) {
	on, err := s.session(ctx, r.GetSessionId())
	if err != nil {
		return nil, err
	}
	return &v1.ReleaseToolsResponse{}, s.Brain.ReleaseTools(ctx, on)
}

func (s agentService) SendMessage(ctx context.Context, r *v1.SendMessageRequest) (*v1.SendMessageResponse, error) {
	on, err := s.session(ctx, r.GetSessionId())
	if err != nil {
		return nil, err
	}
	return s.Brain.SendMessage(ctx, on, caller(ctx).Operator, r)
}

func (s agentService) InterruptTask(ctx context.Context, r *v1.InterruptTaskRequest) (*v1.InterruptTaskResponse, error) {
	on, err := s.session(ctx, r.GetSessionId())
	if err != nil {
		return nil, err
	}
	return &v1.InterruptTaskResponse{}, s.Brain.Interrupt(ctx, on)
}

func (s agentService) GetWaitingCall(ctx context.Context, r *v1.GetWaitingCallRequest) (*v1.GetWaitingCallResponse, error) {
	on, err := s.session(ctx, r.GetSessionId())
	if err != nil {
		return nil, err
	}
	return s.Brain.WaitingCall(on)
}

func (s agentService) AnswerCall(ctx context.Context, r *v1.AnswerCallRequest) (*v1.AnswerCallResponse, error) {
	on, err := s.session(ctx, r.GetSessionId())
	if err != nil {
		return nil, err
	}
	return &v1.AnswerCallResponse{}, s.Brain.AnswerCall(ctx, on, r)
}

func (s agentService) CallTool(ctx context.Context, r *v1.CallToolRequest) (*v1.CallToolResponse, error) {
	on, err := s.session(ctx, r.GetSessionId())
	if err != nil {
		return nil, err
	}
	// The editor's relative paths start at it.
	if _, err := on.ProjectDir(ctx); err != nil {
		return nil, err
	}
	result, err := s.Brain.CallTool(ctx, on, r, callOf(ctx).passed.GetCallId())
	return &v1.CallToolResponse{Result: result}, err
}
