package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"time"

	v1 "glovebox/proto/glovebox/v1"
)

// maxMeteredLabel bounds a label that is kept with usage, which outlasts its session's record.
const maxMeteredLabel = 256

// VMUsage is what one VM had used at a time.
type VMUsage struct {
	// Session is the id of the VM's directory, which may be no session's.
	Session, VM    string
	Since, Until   time.Time
	CPU            time.Duration
	Sent, Received uint64
}

// Merge adds what another reading of the same VM knows. Each number only grows.
func (u VMUsage) Merge(other VMUsage) VMUsage {
	if other.Since.Before(u.Since) {
		u.Since = other.Since
	}
	if other.Until.After(u.Until) {
		u.Until = other.Until
	}
	u.CPU, u.Sent, u.Received = max(u.CPU, other.CPU), max(u.Sent, other.Sent), max(u.Received, other.Received)
	return u
}

// From leaves out the time before a session's creation, which its VM spent in the pool.
func (u VMUsage) From(created time.Time) VMUsage {
	if u.Since.Before(created) {
		u.Since = created
	}
	return u
}

// RecordUsage merges a reading into the VM's row, unless the VM is no session's.
func (tx *Tx) RecordUsage(u VMUsage) error {
	row, err := first(queryAll(context.Background(), tx.sql, scanSession, tx.store.sessionColumns()+"WHERE id = ?", u.Session))
	if errors.Is(err, ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	if u = u.From(row.Info.CreateTime.AsTime()); u.Until.Before(u.Since) {
		return nil
	}
	spec := row.Info.Spec
	maps.DeleteFunc(spec.GetLabels(), func(key, value string) bool { return len(key)+len(value) > maxMeteredLabel })
	labels, _ := json.Marshal(spec.GetLabels()) // strings always encode
	_, err = tx.sql.Exec("INSERT INTO metered_sessions AS m VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (session) DO UPDATE SET until = max(m.until, excluded.until)",
		u.Session, row.Info.Tenant, spec.GetVcpus(), spec.GetMemoryBytes(), string(labels), u.Until.UnixNano())
	if err != nil {
		return err
	}
	_, err = tx.sql.Exec(`INSERT INTO vm_usage AS u VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (session, vm) DO UPDATE SET until = max(u.until, excluded.until),
		cpu_ns = max(u.cpu_ns, excluded.cpu_ns), sent = max(u.sent, excluded.sent), received = max(u.received, excluded.received)`,
		u.Session, u.VM, u.Since.UnixNano(), u.Until.UnixNano(), u.CPU, u.Sent, u.Received)
	return err
}

// SessionUsage calls each with what is recorded of each of a session's VMs.
func (s *Store) SessionUsage(ctx context.Context, session string, each func(VMUsage)) error {
	return queryRows(ctx, s.read, "SELECT vm, since, until, cpu_ns, sent, received FROM vm_usage WHERE session = ?", []any{session}, func(rows *sql.Rows) (bool, error) {
		u := VMUsage{Session: session}
		var since, until int64
		if err := rows.Scan(&u.VM, &since, &until, &u.CPU, &u.Sent, &u.Received); err != nil {
			return false, err
		}
		u.Since, u.Until = time.Unix(0, since), time.Unix(0, until)
		each(u)
		return true, nil
	})
}

// DeleteUsage removes that of the sessions whose records are gone, and which have had no VM since a time.
func (s *Store) DeleteUsage(ctx context.Context, before time.Time) error {
	const old = "FROM metered_sessions WHERE until < ? AND NOT EXISTS (SELECT 1 FROM sessions WHERE id = metered_sessions.session)"
	if found, err := queryValue[bool](ctx, s.read, "SELECT EXISTS (SELECT 1 "+old+")", before.UnixNano()); err != nil || !found {
		return err
	}
	return s.exec(ctx, "", "DELETE "+old, before.UnixNano())
}

// MachineQuery selects a page of a tenant's use of VMs.
type MachineQuery struct {
	Tenant string
	// The period is [Since, Until). A zero Until is no bound.
	Since, Until time.Time
	// Label is what to group by. Empty is the session.
	Label string
	// From is the first group of the page.
	From  string
	Limit int
}

// MachineUsage returns the time with a VM that falls in the period, in the order of its groups.
func (s *Store) MachineUsage(ctx context.Context, q MachineQuery) ([]*v1.MachineUsage, error) {
	// Nanoseconds reach only to the year 2262.
	nanos := func(t time.Time) int64 { return int64(t.Sub(time.Unix(0, 0))) }
	until := int64(math.MaxInt64)
	if !q.Until.IsZero() {
		until = nanos(q.Until)
	}
	return queryAll(ctx, s.read, func(rows *sql.Rows) (*v1.MachineUsage, error) {
		u := &v1.MachineUsage{}
		return u, rows.Scan(&u.Group, &u.VmSeconds, &u.VcpuSeconds, &u.GibSeconds)
	}, `SELECT name, sum(seconds), sum(seconds * vcpus), sum(seconds * memory_bytes) / (1 << 30) FROM (
			SELECT CASE WHEN ?2 = '' THEN session ELSE coalesce((SELECT value FROM json_each(labels) WHERE key = ?2), '') END AS name,
				(min(v.until, ?4) - max(v.since, ?3)) / 1e9 AS seconds, vcpus, memory_bytes
			FROM metered_sessions m JOIN vm_usage v USING (session) WHERE tenant = ?1 AND m.until > ?3) used
		WHERE seconds > 0 AND name >= ?5 GROUP BY 1 ORDER BY 1 LIMIT ?6`,
		q.Tenant, q.Label, nanos(q.Since), until, q.From, q.Limit)
}
