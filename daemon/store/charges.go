package store

import (
	"context"

	v1 "glovebox/proto/glovebox/v1"
)

// Charges is what a tenant's sessions and snapshots hold across a fleet.
type Charges struct {
	Tenant          *v1.Tenant
	Sessions, VCPUs uint32
	// DiskBytes leaves SnapshotBytes out.
	MemoryBytes, DiskBytes, PausedMemoryBytes, BaselineBytes, SnapshotBytes uint64
}

// Charges returns a tenant's as they were a moment ago, or ErrNotFound.
func (s *Store) Charges(ctx context.Context, tenant string) (Charges, error) {
	return readCharges(ctx, s.read, tenant)
}

// Charges is exact, and stays so until the commit, if tx has changed them.
func (tx *Tx) Charges(tenant string) (Charges, error) {
	return readCharges(context.Background(), tx.sql, tenant)
}

func readCharges(ctx context.Context, q querier, tenant string) (c Charges, err error) {
	var body []byte
	err = queryRow(ctx, q, `SELECT body, coalesce(sessions, 0), coalesce(vcpus, 0), coalesce(memory_bytes, 0), coalesce(disk_bytes, 0),
		coalesce(paused_memory_bytes, 0), coalesce(baseline_bytes, 0), coalesce(snapshot_bytes, 0) FROM tenants LEFT JOIN charges ON tenant = name WHERE name = ?`,
		[]any{tenant}, &body, &c.Sessions, &c.VCPUs, &c.MemoryBytes, &c.DiskBytes, &c.PausedMemoryBytes, &c.BaselineBytes, &c.SnapshotBytes)
	if err == nil {
		c.Tenant, err = decodeTenant(tenant, body)
	}
	return c, err
}

// lockCharges keeps a tenant's sessions from starting or ending until tx does.
func (tx *Tx) lockCharges(tenant string) error {
	if tx.store.pg == nil {
		return nil
	}
	_, err := tx.sql.Exec("INSERT INTO charges (tenant) VALUES (?) ON CONFLICT (tenant) DO UPDATE SET tenant = excluded.tenant", tenant)
	return err
}

// rechargeSnapshot charges a fleet's snapshot for its detail, and for the chunks that
// its session's snapshot before it lacks. The caller has the lock of that session's snapshots.
func (tx *Tx) rechargeSnapshot(id string) (uint64, error) {
	return queryValue[uint64](context.Background(), tx.sql, `UPDATE snapshots s SET bytes = octet_length(detail) + (
			SELECT coalesce(sum(c.bytes), 0) FROM chunk_uses u JOIN chunks c ON c.id = u.chunk WHERE u.holder = s.id AND NOT EXISTS (
				SELECT 1 FROM chunk_uses WHERE chunk = u.chunk AND holder = (
					SELECT id FROM snapshots WHERE session = s.session AND state = 'ready' AND sequence < s.sequence ORDER BY sequence DESC LIMIT 1)))
		WHERE id = ? RETURNING bytes`, id)
}
