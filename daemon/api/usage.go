package api

import (
	"context"
	"strings"

	"google.golang.org/protobuf/proto"

	"glovebox/daemon/journal"
	"glovebox/daemon/quota"
	"glovebox/daemon/store"
	"glovebox/images"
	v1 "glovebox/proto/glovebox/v1"
)

// GetUsage reads the store, so it is the same with no engine.
func (s serverService) GetUsage(ctx context.Context, _ *v1.GetUsageRequest) (*v1.GetUsageResponse, error) {
	tenant, err := s.Access.Tenant(ctx, caller(ctx).Tenant)
	if err != nil {
		return nil, err
	}
	used, err := quota.Measure(ctx, s.Store, s.Images, tenant.Name)
	if err != nil {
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

func withDefaults(set *v1.Quota) *v1.Quota {
	filled := &v1.Quota{
		JournalBytes: journal.DefaultQuota, OpenStreams: defaultOpenStreams, CallsPerSecond: defaultCallsPerSecond,
		TemplateBytes: quota.DefaultTemplateBytes, PausedMemoryBytes: quota.DefaultPausedMemoryBytes, BaselineBytes: quota.DefaultBaselineBytes,
		ImageBytes: images.DefaultTenantBytes, SnapshotBytes: quota.DefaultSnapshotBytes,
	}
	proto.Merge(filled, set)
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

func (s serverService) ListMachineUsage(ctx context.Context, req *v1.ListMachineUsageRequest) (*v1.ListMachineUsageResponse, error) {
	limit := pageSize(req.PageSize)
	query := store.MachineQuery{Tenant: caller(ctx).Tenant, Since: req.StartTime.AsTime(), Label: req.Label, From: req.PageToken, Limit: limit + 1}
	if req.EndTime != nil {
		query.Until = req.EndTime.AsTime()
	}
	if s.Engine != nil && req.PageToken == "" {
		if err := s.Engine.RecordUsage(ctx, query.Tenant); err != nil {
			return nil, err
		}
	}
	rows, err := s.Store.MachineUsage(ctx, query)
	if len(rows) <= limit {
		return &v1.ListMachineUsageResponse{Usage: rows}, err
	}
	return &v1.ListMachineUsageResponse{Usage: rows[:limit], NextPageToken: rows[limit].Group}, nil
}
