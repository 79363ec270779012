package api

import (
	"context"
	"slices"

	"glovebox/daemon/fault"
	"glovebox/internal/version"
	"glovebox/jailer"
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
	reply := &v1.GetServerResponse{
		Version: version.Version, Vmm: s.VMM.Name, VmmVersion: s.VMM.Version, VmmVerified: s.VMM.Verified,
		Tenant: who.Tenant, Scope: who.Scope, SessionId: who.Session, Operator: who.Operator, Held: s.Engine != nil && s.Engine.Held(),
		KeyId: who.KeyID, SnapshotSteps: s.Engine != nil && s.Engine.HasReflinks(), Links: s.Front.Ingress.Domain != "",
		Hosts: s.Store.InFleet() && seesHosts(who),
	}
	if s.Fleet.Hosts == nil {
		return reply, nil
	}
	// A replica promises what holds on each of its hosts.
	hosts, err := s.Fleet.Hosts.Members(ctx)
	hosts = slices.DeleteFunc(hosts, func(h *v1.Host) bool { return h.State != v1.HostState_HOST_STATE_READY })
	reply.VmmVerified, reply.SnapshotSteps = len(hosts) > 0, len(hosts) > 0
	for _, h := range hosts {
		if reply.Vmm != jailer.QEMU {
			reply.Vmm, reply.VmmVersion = h.Vmm, h.VmmVersion
		}
		reply.VmmVerified, reply.SnapshotSteps = reply.VmmVerified && h.VmmVerified, reply.SnapshotSteps && h.Reflinks
	}
	return reply, err
}

func (s serverService) GetDefaultPolicy(ctx context.Context, _ *v1.GetDefaultPolicyRequest) (*v1.GetDefaultPolicyResponse, error) {
	tenant, err := s.Access.Tenant(ctx, caller(ctx).Tenant)
	return &v1.GetDefaultPolicyResponse{Policy: tenant.GetDefaultPolicy()}, err
}

func (s serverService) Drain(ctx context.Context, req *v1.DrainRequest) (*v1.DrainResponse, error) {
	if s.Engine == nil {
		return nil, fault.HostNotSetUp.New("a replica has no sessions of its own: use `glovebox host drain NAME`")
	}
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
