package api

import (
	"cmp"
	"context"
	"slices"

	"glovebox/daemon/access"
	"glovebox/daemon/fault"
	"glovebox/daemon/fleet"
	"glovebox/daemon/store"
	fleetv1 "glovebox/proto/glovebox/fleet/v1"
	v1 "glovebox/proto/glovebox/v1"
)

func init() {
	services = append(services, func(s *Server) {
		v1.RegisterHostServiceServer(s.grpc, hostService{Server: s})
		fleetv1.RegisterHolderServiceServer(s.grpc, holderService{Server: s})
	})
}

type hostService struct {
	v1.UnsafeHostServiceServer
	*Server
}

// seesHosts lets the console show them, though no key is the operator.
func seesHosts(who access.Identity) bool {
	return who.Operator || who.Tenant == access.DefaultTenant && who.Has(v1.Scope_SCOPE_ADMINISTER)
}

func (s *Server) hosts(ctx context.Context) ([]*v1.Host, error) {
	if !s.Store.InFleet() {
		return nil, fault.HostNotSetUp.New("this daemon is one host, and in no fleet: see docs/fleet.md, or use `glovebox drain`")
	}
	return s.Store.Members(ctx, store.RoleHost)
}

func (s *Server) findHost(ctx context.Context, nameOrID string) (*v1.Host, error) {
	hosts, err := s.hosts(ctx)
	if i := slices.IndexFunc(hosts, func(h *v1.Host) bool { return h.Id == nameOrID || h.Name == nameOrID }); i >= 0 {
		return hosts[i], nil
	}
	return nil, cmp.Or(err, fault.NotFound.New("there is no host %.64q: see `glovebox host list`", nameOrID))
}

func (s hostService) ListHosts(ctx context.Context, _ *v1.ListHostsRequest) (*v1.ListHostsResponse, error) {
	if !seesHosts(caller(ctx)) {
		return nil, fault.NotAllowed.New("only the operator, and the default tenant's keys, can list the hosts")
	}
	hosts, err := s.hosts(ctx)
	if err != nil {
		return nil, err
	}
	// A report may be seconds old, and a lost host's is its last.
	counts, err := s.Store.SessionsByHost(ctx)
	for _, h := range hosts {
		h.Sessions = counts[h.Id]
	}
	return &v1.ListHostsResponse{Hosts: hosts}, err
}

// changeCordon applies Store.Cordon or Store.Uncordon.
func (s hostService) changeCordon(ctx context.Context, nameOrID, what string, change func(ctx context.Context, host, by string) error) (*v1.Host, error) {
	host, err := s.findHost(ctx, nameOrID)
	if err == nil {
		err = change(ctx, host.Id, store.ByOperator)
	}
	if err != nil {
		return nil, err
	}
	s.audit(ctx, what, "host", host.Name)
	if s.Fleet.Hosts != nil {
		err = s.Fleet.Hosts.Refresh(ctx, 0)
	}
	return host, err
}

func (s hostService) CordonHost(ctx context.Context, req *v1.CordonHostRequest) (*v1.CordonHostResponse, error) {
	_, err := s.changeCordon(ctx, req.Host, "host cordoned", s.Store.Cordon)
	return &v1.CordonHostResponse{}, err
}

func (s hostService) UncordonHost(ctx context.Context, req *v1.UncordonHostRequest) (*v1.UncordonHostResponse, error) {
	_, err := s.changeCordon(ctx, req.Host, "host uncordoned", s.Store.Uncordon)
	return &v1.UncordonHostResponse{}, err
}

func (s hostService) DrainHost(ctx context.Context, req *v1.DrainHostRequest) (*v1.DrainHostResponse, error) {
	host, err := s.changeCordon(ctx, req.Host, "host cordoned", s.Store.Cordon)
	switch {
	case err != nil:
		return nil, err
	case host.Id == s.Fleet.Host:
		moved, err := s.evacuate(ctx)
		return &v1.DrainHostResponse{Moved: moved}, err
	case s.Fleet.Router == nil:
		return nil, fault.HostNotSetUp.New("a host can drain only itself: call a replica")
	}
	req = &v1.DrainHostRequest{Host: host.Id}
	c, err := s.routeOf(ctx, v1.HostService_DrainHost_FullMethodName, req)
	if c.Host = host.Id; err != nil {
		return nil, err
	}
	reply, err := s.Fleet.Router.Unary(ctx, c, req)
	return reply.(*v1.DrainHostResponse), err
}

func (s *Server) evacuate(ctx context.Context) (uint32, error) {
	moved, err := s.Engine.Evacuate(ctx)
	if s.Logger.Info("drained", "moved", moved, "by", caller(ctx).Name); err != nil && ctx.Err() == nil {
		err = fault.DrainIncomplete.New("%d sessions were moved, and these are still on the host:\n%.4000v", moved, err)
	}
	return uint32(moved), err
}

type holderService struct {
	fleetv1.UnsafeHolderServiceServer
	*Server
}

func (s holderService) Hold(ctx context.Context, req *fleetv1.HoldRequest) (*fleetv1.HoldResponse, error) {
	change := s.Store.Uncordon
	if req.Cordon {
		change = s.Store.Cordon
	}
	return &fleetv1.HoldResponse{}, change(ctx, s.Fleet.Host, fleet.ByKubernetes)
}

func (s holderService) Release(ctx context.Context, _ *fleetv1.ReleaseRequest) (*fleetv1.ReleaseResponse, error) {
	if err := s.Store.Cordon(ctx, s.Fleet.Host, fleet.ByKubernetes); err != nil {
		return nil, err
	}
	moved, err := s.evacuate(ctx)
	return &fleetv1.ReleaseResponse{Moved: moved}, err
}
