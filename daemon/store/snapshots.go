package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	v1 "glovebox/proto/glovebox/v1"
)

// SnapshotState says whether a snapshot's files are whole.
type SnapshotState string

// The states, in order. One that fails goes from the first to the last.
const (
	SnapshotMaking   SnapshotState = "making"
	SnapshotReady    SnapshotState = "ready"
	SnapshotRemoving SnapshotState = "removing"
)

// Snapshot is a snapshot's row.
type Snapshot struct {
	// Sequence orders snapshots by their creation. The store sets it.
	Sequence int64
	Tenant   string
	Info     *v1.Snapshot
	// Task is the offset at which a step's task began.
	Task uint64
	// Detail is JSON that the engine reads. A list leaves it out.
	Detail []byte
}

func scanSnapshot(rows *sql.Rows) (Snapshot, error) {
	row := Snapshot{Info: &v1.Snapshot{}}
	var info []byte
	var bytes uint64
	if err := rows.Scan(&row.Sequence, &row.Tenant, &row.Task, &bytes, &info, &row.Detail); err != nil {
		return row, err
	}
	if err := proto.Unmarshal(info, row.Info); err != nil {
		return row, fmt.Errorf("read snapshot record %d: %w", row.Sequence, err)
	}
	row.Info.SizeBytes = bytes
	return row, nil
}

// Snapshot returns a tenant's ready snapshot by its id or name, or ErrNotFound.
func (s *Store) Snapshot(ctx context.Context, tenant, idOrName string) (Snapshot, error) {
	return first(queryAll(ctx, s.read, scanSnapshot, `SELECT sequence, tenant, task, bytes, info, detail FROM snapshots
		WHERE state = 'ready' AND (id = ?2 AND tenant = ?1 OR tenant = ?1 AND name = ?2)`, tenant, idOrName))
}

// SnapshotFilter chooses the snapshots in one state. Its other fields choose all when zero.
type SnapshotFilter struct {
	State           SnapshotState
	Tenant, Session string
	Named           bool
	// After is the sequence of the last snapshot that is not wanted.
	After int64
	Limit int
}

// Snapshots returns the chosen snapshots, oldest first.
func (s *Store) Snapshots(ctx context.Context, f SnapshotFilter) ([]Snapshot, error) {
	// The state is in the text, since only then does SQLite use a partial index.
	query := fmt.Sprintf("SELECT sequence, tenant, task, bytes, info, '' FROM snapshots WHERE state = '%s' AND sequence > ?", f.State)
	args := []any{f.After}
	if f.Session != "" {
		query, args = query+" AND session = ?", append(args, f.Session)
	}
	if f.Tenant != "" {
		query, args = query+" AND tenant = ?", append(args, f.Tenant)
	}
	if f.Named {
		query += " AND name IS NOT NULL"
	}
	if query += " ORDER BY sequence"; f.Limit > 0 {
		query, args = query+" LIMIT ?", append(args, f.Limit)
	}
	return queryAll(ctx, s.read, scanSnapshot, query, args...)
}

// InsertSnapshot stores a snapshot that is being made, unless its tenant has one of that name.
func (tx *Tx) InsertSnapshot(row Snapshot) (inserted bool, err error) {
	info, err := proto.Marshal(row.Info)
	if err != nil {
		return false, err
	}
	if err := tx.Own(row.Info.SessionId); err != nil {
		return false, err
	}
	return tx.changed(`INSERT INTO snapshots (id, tenant, session, name, state, step, task, bytes, info, detail)
		VALUES (?, ?, ?, nullif(?, ''), 'making', ?, ?, 0, ?, '{}') ON CONFLICT (tenant, name) DO NOTHING`,
		row.Info.Id, row.Tenant, row.Info.SessionId, row.Info.Name, row.Info.Step, row.Task, info)
}

// FinishSnapshot makes a snapshot ready. In a fleet it follows PutUpload, and sets the size.
func (tx *Tx) FinishSnapshot(row Snapshot) error {
	info, err := proto.Marshal(row.Info)
	if err == nil {
		err = tx.lock("snapshots " + row.Info.SessionId)
	}
	if err == nil {
		_, err = tx.sql.Exec("UPDATE snapshots SET state = 'ready', bytes = ?, info = ?, detail = ? WHERE id = ?", row.Info.SizeBytes, info, string(row.Detail), row.Info.Id)
	}
	if err == nil && tx.store.pg != nil {
		row.Info.SizeBytes, err = tx.rechargeSnapshot(row.Info.Id)
	}
	return err
}

// ResizeSnapshot charges a snapshot for these bytes of files, and for its detail.
func (tx *Tx) ResizeSnapshot(id string, bytes uint64) error {
	_, err := tx.sql.Exec("UPDATE snapshots SET bytes = CAST(? AS BIGINT) + octet_length(detail) WHERE id = ?", bytes, id)
	return err
}

const dropSnapshots = "UPDATE snapshots SET state = 'removing', name = NULL, detail = '{}' "

// DropSnapshot frees a snapshot's name and its charge. DeleteSnapshot follows once its files are gone.
// In a fleet, the next one is charged for what the two shared.
func (tx *Tx) DropSnapshot(row Snapshot) error {
	err := tx.lock("snapshots " + row.Info.SessionId)
	if err == nil {
		_, err = tx.sql.Exec(dropSnapshots+"WHERE id = ?", row.Info.Id)
	}
	if err != nil || tx.store.pg == nil {
		return err
	}
	next, err := queryValue[string](context.Background(), tx.sql,
		"SELECT id FROM snapshots WHERE session = ? AND state = 'ready' AND sequence > ? ORDER BY sequence LIMIT 1", row.Info.SessionId, row.Sequence)
	if errors.Is(err, ErrNotFound) {
		return nil
	} else if err == nil {
		_, err = tx.rechargeSnapshot(next)
	}
	return err
}

// SnapshotByID returns a snapshot's session and its state, or ErrNotFound.
func (s *Store) SnapshotByID(ctx context.Context, id string) (session string, state SnapshotState, err error) {
	err = queryRow(ctx, s.read, "SELECT session, state FROM snapshots WHERE id = ?", []any{id}, &session, &state)
	return session, state, err
}

// DeleteSnapshot removes a snapshot's row, and the names that it kept for its guest.
func (tx *Tx) DeleteSnapshot(id string) error {
	_, err := tx.sql.Exec("DELETE FROM snapshots WHERE id = ?", id)
	return errors.Join(err, tx.DeleteNetwork(id), tx.deleteUpload(id))
}
