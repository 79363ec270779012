package store

import (
	"context"
	"database/sql"
	"errors"

	"glovebox/daemon/fault"
)

// Moved is the error of a session that another host has.
func Moved(session string) error {
	return fault.Moved.New("session %s is on another host: call a replica", session)
}

// Own fails with fault.Moved unless this host may write for a session. No move
// comes between it and the end of tx. Outside a fleet it does nothing.
func (tx *Tx) Own(session string) error {
	if tx.store.pg == nil {
		return nil
	}
	host, err := queryValue[string](context.Background(), tx.sql, "SELECT host FROM sessions WHERE id = ? FOR NO KEY UPDATE", session)
	switch {
	case errors.Is(err, ErrNotFound):
		return nil // It is about to be stored.
	case err == nil && host != tx.store.pg.Host:
		return Moved(session)
	}
	return err
}

// Placement is where a fleet's session is.
type Placement struct {
	Session, Tenant string
	// Host is empty once the session holds nothing.
	Host  string
	Epoch int64
	Ended bool
	// MachineType is that of its upload, and VCPUs and MemoryBytes are what it is charged now.
	MachineType string
	VCPUs       uint32
	MemoryBytes uint64
}

func (s *Store) placements(ctx context.Context, where string, args ...any) ([]Placement, error) {
	return queryAll(ctx, s.read, func(rows *sql.Rows) (p Placement, err error) {
		err = rows.Scan(&p.Session, &p.Tenant, &p.Host, &p.Epoch, &p.Ended, &p.MachineType, &p.VCPUs, &p.MemoryBytes)
		return p, err
	}, "SELECT id, tenant, owner, epoch, state = 5, coalesce(machine_type, ''), vcpus, memory_bytes FROM sessions LEFT JOIN uploads ON holder = id WHERE "+where, args...)
}

// Placement returns a session's, or ErrNotFound.
func (s *Store) Placement(ctx context.Context, session string) (Placement, error) {
	return first(s.placements(ctx, "id = ?", session))
}

// HostName is empty for a session that has no host.
func (s *Store) HostName(ctx context.Context, session string) (string, error) {
	return queryValue[string](ctx, s.read, "SELECT coalesce(max(name), '') FROM members WHERE id = (SELECT owner FROM sessions WHERE id = ?)", session)
}

// Stranded returns some of the sessions whose hosts are lost.
func (s *Store) Stranded(ctx context.Context, limit int) ([]Placement, error) {
	return s.placements(ctx, "owner != '' AND owner IN (SELECT id FROM members WHERE lost_at < now()) ORDER BY memory_bytes DESC LIMIT ?", limit)
}

// Arriving names the sessions that were moved to a host, and that it is yet to take up.
func (s *Store) Arriving(ctx context.Context, host string) ([]string, error) {
	return queryAll(ctx, s.read, scanText, "SELECT id FROM sessions WHERE owner = ? AND NOT arrived", host)
}

// SessionsByHost counts those that have not ended.
func (s *Store) SessionsByHost(ctx context.Context) (map[string]uint32, error) {
	counts := map[string]uint32{}
	return counts, queryRows(ctx, s.read, "SELECT owner, count(*) FROM sessions WHERE owner != '' AND state != 5 GROUP BY 1", nil, func(rows *sql.Rows) (bool, error) {
		var host string
		var count uint32
		err := rows.Scan(&host, &count)
		counts[host] = count
		return true, err
	})
}

// HostHasTenant reports whether a host with a lease has a session of this tenant.
func (s *Store) HostHasTenant(ctx context.Context, host, tenant string) (bool, error) {
	return queryValue[bool](ctx, s.read, `SELECT EXISTS (SELECT 1 FROM sessions JOIN members m ON m.id = owner
		WHERE owner = ? AND owner != '' AND tenant = ? AND state != 5 AND lease_end > now())`, host, tenant)
}

// HandOver gives one of this host's sessions to another, unless its epoch has passed.
func (tx *Tx) HandOver(session string, epoch int64, to string) error {
	moved, err := tx.move(Placement{Session: session, Host: tx.store.pg.Host, Epoch: epoch}, to)
	if err == nil && !moved {
		return Moved(session)
	}
	return err
}

// TakeOver gives a lost host's session to another host, unless either has changed since.
func (tx *Tx) TakeOver(from Placement, to string) (moved bool, err error) {
	// The lock orders this with the host's return.
	_, err = queryValue[string](context.Background(), tx.sql, "SELECT id FROM members WHERE id = ? AND lost_at < now() FOR SHARE", from.Host)
	if errors.Is(err, ErrNotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return tx.move(from, to)
}

func (tx *Tx) move(from Placement, to string) (bool, error) {
	moved, err := tx.changed("UPDATE sessions SET owner = ?1, host = ?1, epoch = epoch + 1, arrived = false WHERE id = ?2 AND owner = ?3 AND epoch = ?4",
		to, from.Session, from.Host, from.Epoch)
	if err != nil || !moved {
		return false, err
	}
	return true, tx.ForgetApprovals(from.Session)
}
