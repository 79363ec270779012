package store

import (
	"context"
	"database/sql"
)

// statement is one that every journal write runs. Compiling these would take
// as long as running them, so the writer keeps them compiled.
type statement int

const (
	selectNextOffset statement = iota
	insertEvent
	chargeSession
	chargeTenant
)

var statements = [...]string{
	selectNextOffset: "SELECT coalesce(max(position) + 1, 0) FROM events WHERE session = ?",
	insertEvent:      "INSERT INTO events (session, position, kind, body, step, generation, request) VALUES (?, ?, ?, ?, ?, ?, ?)",
	chargeSession: `INSERT INTO journals VALUES (?1, coalesce((SELECT tenant FROM sessions WHERE id = ?1), ''), ?2)
		ON CONFLICT DO UPDATE SET bytes = bytes + ?2`,
	chargeTenant: `INSERT INTO journal_usage (tenant, bytes) SELECT tenant, ?2 FROM journals WHERE session = ?1 AND tenant IS NOT NULL
		ON CONFLICT DO UPDATE SET bytes = bytes + ?2`,
}

// prepare must follow the migration. The statements are closed with the writer.
func (s *Store) prepare(ctx context.Context) (err error) {
	for i, query := range statements {
		if s.prepared[i], err = s.write.PrepareContext(ctx, query); err != nil {
			return err
		}
	}
	return nil
}

func (tx *Tx) prepared(which statement) *sql.Stmt { return tx.sql.Stmt(tx.store.prepared[which]) }
