package api

import (
	"context"

	"glovebox/daemon/fault"
	"glovebox/internal/version"
	v1 "glovebox/proto/glovebox/v1"
)

func init() {
	services = append(services, func(s *Server) { v1.RegisterServerServiceServer(s.grpc, serverService{Server: s}) })
}

type serverService struct {
	v1.UnsafeServerServiceServer
	*Server
}

func (s serverService) GetServer(ctx context.Context, _ *v1.GetServerRequest) (*v1.GetServerResponse, error) {
	who := caller(ctx)
	return &v1.GetServerResponse{
		Version: version.Version, Vmm: s.VMM.Name, VmmVersion: s.VMM.Version, VmmVerified: s.VMM.Verified,
		Tenant: who.Tenant, Scope: who.Scope, SessionId: who.Session, Operator: who.Operator, Held: s.Engine != nil && s.Engine.Held(),
		KeyId: who.KeyID, SnapshotSteps: s.Engine != nil && s.Engine.HasReflinks(), Links: s.Front.Ingress.Domain != "",
	}, nil
}

func (s serverService) GetDefaultPolicy(ctx context.Context, _ *v1.GetDefaultPolicyRequest) (*v1.GetDefaultPolicyResponse, error) {
	tenant, err := s.Access.Tenant(ctx, caller(ctx).Tenant)
	return &v1.GetDefaultPolicyResponse{Policy: tenant.GetDefaultPolicy()}, err
}

func (s serverService) Drain(ctx context.Context, req *v1.DrainRequest) (*v1.DrainResponse, error) {
	if req.Release {
		if req.Hold {
			return nil, fault.Invalid.New("a drain cannot both hold and release")
		}
		s.Engine.Release()
		s.audit(ctx, "released the drain")
		return &v1.DrainResponse{}, nil
	}
	paused, err := s.Engine.Drain(ctx, req.Hold)
	s.audit(ctx, "drained", "paused", paused, "hold", req.Hold)
	if err != nil {
		return nil, fault.DrainIncomplete.New("%d sessions were paused, and these still run:\n%.4000v", paused, err)
	}
	return &v1.DrainResponse{Paused: uint32(paused)}, nil
}
