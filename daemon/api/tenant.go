package api

import (
	"cmp"
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	"glovebox/daemon/access"
	"glovebox/daemon/fault"
	"glovebox/daemon/machine"
	"glovebox/daemon/store"
	"glovebox/internal/wait"
	v1 "glovebox/proto/glovebox/v1"
)

func init() {
	services = append(services, func(s *Server) { v1.RegisterTenantServiceServer(s.grpc, tenantService{Server: s}) })
}

type tenantService struct {
	v1.UnsafeTenantServiceServer
	*Server
}

func (s tenantService) CreateTenant(ctx context.Context, req *v1.CreateTenantRequest) (*v1.CreateTenantResponse, error) {
	if err := s.Access.CreateTenant(ctx, req.Tenant); err != nil {
		return nil, err
	}
	s.audit(ctx, "tenant created", "tenant", req.Tenant.Name)
	return &v1.CreateTenantResponse{Tenant: req.Tenant}, nil
}

func (s tenantService) GetTenant(ctx context.Context, req *v1.GetTenantRequest) (*v1.GetTenantResponse, error) {
	t, err := s.Access.Tenant(ctx, req.Name)
	return &v1.GetTenantResponse{Tenant: t}, err
}

func (s tenantService) UpdateTenant(ctx context.Context, req *v1.UpdateTenantRequest) (*v1.UpdateTenantResponse, error) {
	t, err := s.Access.UpdateTenant(ctx, req.Tenant, req.UpdateMask.GetPaths())
	if err != nil {
		return nil, err
	}
	s.audit(ctx, "tenant updated", "tenant", t.Name, "fields", req.UpdateMask.Paths)
	if s.Store.InFleet() { // so that it holds on the other members too, for the caller's next call
		err = wait.Sleep(ctx, access.WatchPeriod*3/2)
	}
	return &v1.UpdateTenantResponse{Tenant: t}, err
}

func (s tenantService) ListTenants(ctx context.Context, req *v1.ListTenantsRequest) (*v1.ListTenantsResponse, error) {
	page := &v1.ListTenantsResponse{}
	limit, size := pageSize(req.PageSize), 0
	err := s.Store.Tenants(ctx, req.PageToken, func(t *v1.Tenant) bool {
		size += proto.Size(t)
		if n := len(page.Tenants); n == limit || n > 0 && size > maxPage {
			page.NextPageToken = page.Tenants[n-1].Name
			return false
		}
		page.Tenants = append(page.Tenants, t)
		return true
	})
	return page, err
}

// DeleteTenant leaves nothing for a later tenant of the same name to inherit.
func (s tenantService) DeleteTenant(ctx context.Context, req *v1.DeleteTenantRequest) (*v1.DeleteTenantResponse, error) {
	err := s.Access.DeleteTenant(ctx, req.Name, func(tx *store.Tx) error {
		if err := s.checkIdle(tx, req.Name); err != nil {
			return err
		}
		return s.Images.RemoveTenant(req.Name)
	})
	if err != nil {
		return nil, err
	}
	s.audit(ctx, "tenant deleted", "tenant", req.Name)
	s.limits.forget(req.Name)
	if s.Engine != nil {
		s.Engine.ForgetTenant(req.Name)
	}
	return &v1.DeleteTenantResponse{}, errors.Join(s.Snapshots.Sweep(ctx), machine.RemoveTemplates(ctx, s.Images, req.Name), s.Store.PurgeJournals(ctx))
}

// checkIdle refuses a tenant that has a session which still holds anything.
func (s tenantService) checkIdle(tx *store.Tx, tenant string) error {
	live, err := tx.CountUnfinishedSessions(tenant)
	if err != nil {
		return err
	}
	if s.Engine != nil { // it also knows of those that are about to be stored
		live = max(live, s.Engine.Usage(tenant).Sessions)
	}
	if live > 0 {
		return fault.InUse.New("tenant %q has sessions that have not ended (%d): see `glovebox session list --tenant %[1]s`, and kill them first", tenant, live)
	}
	return nil
}

const maxPageSize = 1000

func pageSize(asked uint32) int { return int(min(cmp.Or(asked, 100), maxPageSize)) }
