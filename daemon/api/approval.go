package api

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	"glovebox/daemon/fault"
	v1 "glovebox/proto/glovebox/v1"
)

func init() {
	services = append(services, func(s *Server) { v1.RegisterApprovalServiceServer(s.grpc, approvalService{Server: s}) })
}

type approvalService struct {
	v1.UnsafeApprovalServiceServer
	*Server
}

// ListApprovals returns the oldest that fit in a page. The rest follow as those
// are answered.
func (s approvalService) ListApprovals(ctx context.Context, req *v1.ListApprovalsRequest) (*v1.ListApprovalsResponse, error) {
	if req.SessionId = cmp.Or(req.SessionId, caller(ctx).Session); req.SessionId != "" {
		if err := s.checkSession(ctx, req.SessionId); err != nil {
			return nil, err
		}
	}
	waiting, err := s.waiting(ctx, req.SessionId)
	reply, size := &v1.ListApprovalsResponse{}, 0
	for _, a := range waiting {
		if size += proto.Size(a); size > maxPage && len(reply.Approvals) > 0 {
			break
		}
		reply.Approvals = append(reply.Approvals, a)
	}
	return reply, err
}

func (s approvalService) waiting(ctx context.Context, session string) ([]*v1.Approval, error) {
	if s.Store.InFleet() {
		return s.Store.Approvals(ctx, caller(ctx).Tenant, session, maxPageSize)
	}
	return s.Engine.Approvals(caller(ctx).Tenant, session), nil
}

func (s approvalService) AnswerApproval(ctx context.Context, req *v1.AnswerApprovalRequest) (*v1.AnswerApprovalResponse, error) {
	if _, known := v1.ApprovalScope_name[int32(req.Scope)]; !known {
		return nil, fault.Invalid.New("approval scope %d is not known: give CALL or SESSION", req.Scope)
	}
	if who := caller(ctx); who.Session != "" && !slices.ContainsFunc(s.Engine.Approvals(who.Tenant, who.Session), func(a *v1.Approval) bool { return a.Id == req.ApprovalId }) {
		return nil, fault.NotFound.New("no approval %.64q is waiting in session %s", req.ApprovalId, who.Session)
	}
	answer := &v1.ApprovalAnswer{ApprovalId: req.ApprovalId, Allow: req.Allow, Scope: req.Scope, By: caller(ctx).Name}
	return &v1.AnswerApprovalResponse{}, s.Engine.Answer(ctx, caller(ctx).Tenant, answer)
}
