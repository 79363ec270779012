package store

import (
	"context"
	"database/sql"
	"errors"
)

const (
	// eventOverhead is about what an event's row and indexes take beside its body.
	eventOverhead = 128
	// chunkEvents bounds, with shareBytes, one write of a job that covers a whole journal.
	chunkEvents = 512
)

func (tx *Tx) chargeJournal(session string, bytes int) error {
	if tx.store.pg != nil { // a trigger charges the tenant
		_, err := tx.sql.Exec(statements[chargeSession], session, bytes)
		return err
	}
	_, err := tx.prepared(chargeSession).Exec(session, bytes)
	if err == nil {
		_, err = tx.prepared(chargeTenant).Exec(session, bytes)
	}
	return err
}

// JournalTenant returns who is charged for a session's journal, or "" if no one is yet.
func (s *Store) JournalTenant(ctx context.Context, session string) (string, error) {
	return queryValue[string](ctx, s.read, "SELECT coalesce(max(tenant), '') FROM journals WHERE session = ?", session)
}

// JournalUsage returns the bytes of all of a tenant's journals, and its Quota.journal_bytes.
func (s *Store) JournalUsage(ctx context.Context, tenant string) (bytes, quota uint64, err error) {
	err = queryRow(ctx, s.read, "SELECT coalesce(sum(bytes), 0), coalesce(max(max_bytes), 0) FROM journal_usage WHERE tenant = ?", []any{tenant}, &bytes, &quota)
	return bytes, quota, err
}

// DropJournal stops charging for a session's journal, and leaves it for PurgeJournals.
func (tx *Tx) DropJournal(session string) error {
	_, err := tx.sql.Exec(tx.store.either("UPDATE journal_usage AS u SET bytes = u.bytes - j.bytes FROM journals j WHERE j.session = ?1 AND j.tenant = u.tenant;", "")+
		"INSERT INTO journals VALUES (?1, NULL, 0) ON CONFLICT (session) DO UPDATE SET tenant = NULL", session)
	return err
}

// PurgeJournals deletes the journals that were dropped, a chunk at a time, and
// gives their space back to the file system. A later call finishes one that failed.
func (s *Store) PurgeJournals(ctx context.Context) error {
	for purged := false; ; purged = true {
		session, err := queryValue[string](ctx, s.read, "SELECT session FROM journals WHERE tenant IS NULL LIMIT 1")
		if errors.Is(err, ErrNotFound) && purged && s.pg == nil {
			// The file shrinks only at a checkpoint.
			_, err = s.write.ExecContext(ctx, "PRAGMA wal_checkpoint(PASSIVE)")
			return err
		} else if errors.Is(err, ErrNotFound) {
			return nil
		} else if err != nil {
			return err
		}
		if err := s.WriteFor(ctx, "", shareBytes, func(tx *Tx) error { return tx.purgeChunk(session) }); err != nil {
			return err
		}
	}
}

func (tx *Tx) purgeChunk(session string) error {
	end, _, err := tx.chunk("session = ?", session)
	if err != nil {
		return err
	}
	_, err = tx.sql.Exec(`DELETE FROM events WHERE session = ?1 AND position < ?2;
		DELETE FROM journals WHERE session = ?1 AND NOT EXISTS (SELECT 1 FROM events WHERE session = ?1)`, session, end)
	return err
}

// chunk returns the offset after as many of the first matching events as one write
// should take, and what they are charged. Both are zero if there are none.
func (tx *Tx) chunk(where string, args ...any) (end uint64, bytes int, err error) {
	query := "SELECT position + 1, length(body) FROM events WHERE " + where + " ORDER BY position LIMIT ?"
	err = queryRows(context.Background(), tx.sql, query, append(args, chunkEvents), func(rows *sql.Rows) (bool, error) {
		var size int
		err := rows.Scan(&end, &size)
		bytes += size + eventOverhead
		return bytes < shareBytes, err
	})
	return end, bytes, err
}
