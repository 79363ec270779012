package api

import (
	"context"
	"strings"

	"google.golang.org/protobuf/proto"

	"glovebox/daemon/journal"
	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

// GetUsage reads the store, so it is the same with no engine.
func (s serverService) GetUsage(ctx context.Context, _ *v1.GetUsageRequest) (*v1.GetUsageResponse, error) {
	tenant, err := s.Access.Tenant(ctx, caller(ctx).Tenant)
	if err != nil {
		return nil, err
	}
	used := &v1.Usage{}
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
	if err := rows.Err(); err != nil {
		return nil, err
	}
	if used.Tokens, err = s.Store.TokensSpent(ctx, tenant.Name); err != nil {
		return nil, err
	}
	if used.JournalBytes, _, err = s.Store.JournalUsage(ctx, tenant.Name); err != nil {
		return nil, err
	}
	used.OpenStreams = s.limits.named(tenant.Name).openStreams()
	return &v1.GetUsageResponse{Tenant: tenant.Name, Usage: used, Quota: withDefaults(tenant.Quota)}, nil
}

func withDefaults(quota *v1.Quota) *v1.Quota {
	filled := &v1.Quota{JournalBytes: journal.DefaultQuota, OpenStreams: defaultOpenStreams, CallsPerSecond: defaultCallsPerSecond}
	proto.Merge(filled, quota)
	return filled
}

func (s serverService) ListTokenUsage(ctx context.Context, req *v1.ListTokenUsageRequest) (*v1.ListTokenUsageResponse, error) {
	limit := pageSize(req.PageSize)
	query := store.TokenQuery{Tenant: caller(ctx).Tenant, Since: req.StartTime.AsTime(), Limit: limit + 1}
	if req.EndTime != nil {
		query.Until = req.EndTime.AsTime()
	}
	query.AfterSession, query.AfterModel, _ = strings.Cut(req.PageToken, "/")
	rows, err := s.Store.TokenUsage(ctx, query)
	if len(rows) <= limit {
		return &v1.ListTokenUsageResponse{Usage: rows}, err
	}
	last := rows[limit-1]
	return &v1.ListTokenUsageResponse{Usage: rows[:limit], NextPageToken: last.SessionId + "/" + last.Model}, nil
}
