package store

import (
	"context"
	"database/sql"
	"math"
	"time"

	v1 "glovebox/proto/glovebox/v1"
)

// AddTokens counts model tokens in the hour in which they were spent.
func (s *Store) AddTokens(ctx context.Context, tenant string, spent *v1.SessionTokenUsage, at time.Time) error {
	t := spent.Tokens
	return s.exec(ctx, tenant, `INSERT INTO model_usage AS u VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (tenant, session, model, hour) DO UPDATE SET
		input = u.input + excluded.input, output = u.output + excluded.output,
		cache_read = u.cache_read + excluded.cache_read, cache_write = u.cache_write + excluded.cache_write, cost_usd = u.cost_usd + excluded.cost_usd`,
		tenant, spent.SessionId, spent.Model, at.Truncate(time.Hour).Unix(),
		t.GetInputTokens(), t.GetOutputTokens(), t.GetCacheReadTokens(), t.GetCacheWriteTokens(), t.GetCostUsd())
}

// TokensSpent returns every model token that a tenant has used, cached or not.
func (s *Store) TokensSpent(ctx context.Context, tenant string) (uint64, error) {
	return queryValue[uint64](ctx, s.read, "SELECT coalesce(sum(input + output + cache_read + cache_write), 0) FROM model_usage WHERE tenant = ?", tenant)
}

func (s *Store) sessionTokens(ctx context.Context, tenant, session string) (*v1.TokenUsage, error) {
	t := &v1.TokenUsage{}
	return t, queryRow(ctx, s.read, `SELECT coalesce(sum(input), 0), coalesce(sum(output), 0), coalesce(sum(cache_read), 0),
		coalesce(sum(cache_write), 0), coalesce(sum(cost_usd), 0) FROM model_usage WHERE tenant = ? AND session = ?`,
		[]any{tenant, session}, &t.InputTokens, &t.OutputTokens, &t.CacheReadTokens, &t.CacheWriteTokens, &t.CostUsd)
}

// TokenQuery selects a page of a tenant's model tokens.
type TokenQuery struct {
	Tenant string
	// An hour counts if it starts in [Since, Until). A zero time is no bound.
	Since, Until time.Time
	// The page starts after this session and model.
	AfterSession, AfterModel string
	Limit                    int
}

// TokenUsage returns tokens summed by session and model, in that order.
func (s *Store) TokenUsage(ctx context.Context, q TokenQuery) ([]*v1.SessionTokenUsage, error) {
	until := int64(math.MaxInt64)
	if !q.Until.IsZero() {
		until = q.Until.Unix()
	}
	return queryAll(ctx, s.read, func(rows *sql.Rows) (*v1.SessionTokenUsage, error) {
		t := &v1.TokenUsage{}
		u := &v1.SessionTokenUsage{Tokens: t}
		return u, rows.Scan(&u.SessionId, &u.Model, &t.InputTokens, &t.OutputTokens, &t.CacheReadTokens, &t.CacheWriteTokens, &t.CostUsd)
	}, `SELECT session, model, sum(input), sum(output), sum(cache_read), sum(cache_write), sum(cost_usd) FROM model_usage
		WHERE tenant = ? AND (session, model) > (?, ?) AND hour >= ? AND hour < ? GROUP BY 1, 2 ORDER BY 1, 2 LIMIT ?`,
		q.Tenant, q.AfterSession, q.AfterModel, q.Since.Unix(), until, q.Limit)
}
