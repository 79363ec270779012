package store

import (
	"context"
	"database/sql"
	"math"

	"google.golang.org/protobuf/proto"

	"glovebox/network/policy"
	v1 "glovebox/proto/glovebox/v1"
)

// Tenant returns a tenant, or ErrNotFound.
func (s *Store) Tenant(ctx context.Context, name string) (*v1.Tenant, error) {
	return readTenant(ctx, s.read, name)
}

// Tenant returns a tenant, or ErrNotFound. Another transaction that asks for it waits until this one ends.
func (tx *Tx) Tenant(name string) (*v1.Tenant, error) {
	if err := tx.lock("tenant " + name); err != nil {
		return nil, err
	}
	return readTenant(context.Background(), tx.sql, name)
}

func readTenant(ctx context.Context, q querier, name string) (*v1.Tenant, error) {
	body, err := queryValue[[]byte](ctx, q, "SELECT body FROM tenants WHERE name = ?", name)
	if err != nil {
		return nil, err
	}
	return decodeTenant(name, body)
}

func decodeTenant(name string, body []byte) (*v1.Tenant, error) {
	t := &v1.Tenant{}
	err := proto.Unmarshal(body, t)
	t.Name, t.PolicyCeiling, t.DefaultPolicy = name, policy.Upgrade(t.PolicyCeiling), policy.Upgrade(t.DefaultPolicy)
	return t, err
}

// Tenants calls yield with each tenant whose name sorts after a given one,
// until it returns false.
func (s *Store) Tenants(ctx context.Context, after string, yield func(*v1.Tenant) bool) error {
	return queryPages(ctx, s.read, func() (string, []any) {
		return "SELECT name, body FROM tenants WHERE name > ? ORDER BY name LIMIT ?", []any{after, pageRows}
	}, func(rows *sql.Rows) (bool, error) {
		var body []byte
		if err := rows.Scan(&after, &body); err != nil {
			return false, err
		}
		t, err := decodeTenant(after, body)
		return err == nil && yield(t), err
	})
}

// TenantChanges returns a number that rises whenever one of a fleet's tenants changes.
func (s *Store) TenantChanges(ctx context.Context) (int64, error) {
	return queryValue[int64](ctx, s.read, "SELECT count FROM tenant_changes")
}

// PutTenant creates or replaces a tenant.
func (tx *Tx) PutTenant(t *v1.Tenant) error {
	body, err := proto.Marshal(t)
	if err != nil {
		return err
	}
	_, err = tx.sql.Exec(`INSERT INTO tenants VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET body = ?2;
		INSERT INTO journal_usage (tenant, max_bytes) VALUES (?1, ?3) ON CONFLICT (`+tx.store.either("tenant", "tenant, slot")+`) DO UPDATE SET max_bytes = ?3`,
		t.Name, body, min(t.GetQuota().GetJournalBytes(), math.MaxInt64))
	return err
}

// CountUnfinishedSessions counts a tenant's sessions that have not ended, or still hold a host resource.
func (tx *Tx) CountUnfinishedSessions(tenant string) (uint32, error) {
	if err := tx.lockCharges(tenant); err != nil {
		return 0, err
	}
	return queryValue[uint32](context.Background(), tx.sql, "SELECT count(*) FROM sessions WHERE tenant = ? AND (state != ? OR owner != '')",
		tenant, int32(v1.SessionState_SESSION_STATE_ENDED))
}

// DeleteTenant removes a tenant with its keys, secrets, sessions and usage, and
// leaves its journals for PurgeJournals, and its snapshots as DropSnapshot does.
func (tx *Tx) DeleteTenant(name string) error {
	_, err := tx.sql.Exec(dropSnapshots+`WHERE tenant = ?1;
		UPDATE journals SET tenant = NULL WHERE tenant = ?1;
		DELETE FROM journal_usage WHERE tenant = ?1;
		DELETE FROM sessions WHERE tenant = ?1;
		DELETE FROM model_usage WHERE tenant = ?1;
		DELETE FROM metered_sessions WHERE tenant = ?1;
		DELETE FROM tenants WHERE name = ?1`+tx.store.either("", "; DELETE FROM charges WHERE tenant = ?1; DELETE FROM images WHERE tenant = ?1"), name)
	return err
}
