package api

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"glovebox/daemon/brain/usage"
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
		Tenant: who.Tenant, Scope: who.Scope, Operator: who.Operator, Held: s.Engine != nil && s.Engine.Held(),
	}, nil
}

// GetUsage reads the store, so it is the same with no engine.
func (s serverService) GetUsage(ctx context.Context, _ *v1.GetUsageRequest) (*v1.GetUsageResponse, error) {
	tenant, err := s.Access.Tenant(ctx, caller(ctx).Tenant)
	if err != nil {
		return nil, err
	}
	used := &v1.Usage{}
	if used.Tokens, err = usage.Spent(ctx, s.Store, tenant.Name); err != nil {
		return nil, err
	}
	rows, err := s.Store.Read.QueryContext(ctx, `SELECT info FROM sessions WHERE tenant = ? AND state != ?`, tenant.Name, int32(v1.SessionState_SESSION_STATE_ENDED))
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var body []byte
		var info v1.Session
		if err := rows.Scan(&body); err != nil {
			return nil, err
		}
		if err := proto.Unmarshal(body, &info); err != nil {
			return nil, err
		}
		used.Sessions++
		used.DiskBytes += info.Spec.GetDiskBytes()
		if info.State == v1.SessionState_SESSION_STATE_STARTING || info.State == v1.SessionState_SESSION_STATE_RUNNING {
			used.Vcpus += info.Spec.GetVcpus()
			used.MemoryBytes += info.Spec.GetMemoryBytes()
		}
	}
	return &v1.GetUsageResponse{Tenant: tenant.Name, Usage: used, Quota: tenant.Quota}, rows.Err()
}

func (s serverService) ListTokenUsage(ctx context.Context, req *v1.ListTokenUsageRequest) (*v1.ListTokenUsageResponse, error) {
	var until time.Time
	if req.EndTime != nil {
		until = req.EndTime.AsTime()
	}
	rows, err := usage.List(ctx, s.Store, caller(ctx).Tenant, req.StartTime.AsTime(), until)
	if err != nil {
		return nil, err
	}
	// Session ids are of one length, so tokens sort as the rows do.
	token := func(r usage.Row) string { return r.Session + "/" + r.Model }
	rows = slices.DeleteFunc(rows, func(r usage.Row) bool { return token(r) <= req.PageToken })
	page := &v1.ListTokenUsageResponse{}
	if limit := pageSize(req.PageSize); len(rows) > limit {
		rows, page.NextPageToken = rows[:limit], token(rows[limit-1])
	}
	for _, r := range rows {
		page.Usage = append(page.Usage, &v1.SessionTokenUsage{SessionId: r.Session, Model: r.Model, Tokens: r.Tokens})
	}
	return page, nil
}

func (s serverService) Drain(ctx context.Context, req *v1.DrainRequest) (*v1.DrainResponse, error) {
	if req.Release {
		if req.Hold {
			return nil, status.Error(codes.InvalidArgument, "a drain cannot both hold and release")
		}
		s.Engine.Release()
		s.audit(ctx, "released the drain")
		return &v1.DrainResponse{}, nil
	}
	paused, err := s.Engine.Drain(ctx, req.Hold)
	s.audit(ctx, "drained", "paused", paused, "hold", req.Hold)
	if err != nil {
		return nil, status.Errorf(codes.Aborted, "%d sessions were paused, and these still run:\n%.4000v", paused, err)
	}
	return &v1.DrainResponse{Paused: uint32(paused)}, nil
}
