package store

import (
	"context"
	"database/sql"
	"sync"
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
		ON CONFLICT (session) DO UPDATE SET bytes = journals.bytes + ?2`,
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

// prepared is for SQLite alone.
func (tx *Tx) prepared(which statement) *sql.Stmt {
	return tx.sql.(*sql.Tx).Stmt(tx.store.prepared[which])
}

// readers keeps every query compiled, for the same reason.
type readers struct {
	*sql.DB
	compiled sync.Map // a query's text to its *sql.Stmt, which is closed with DB
}

func (r *readers) compile(ctx context.Context, query string) (*sql.Stmt, error) {
	if stmt, ok := r.compiled.Load(query); ok {
		return stmt.(*sql.Stmt), nil
	}
	stmt, err := r.PrepareContext(ctx, query)
	if err == nil {
		r.compiled.Store(query, stmt)
	}
	return stmt, err
}

func (r *readers) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	stmt, err := r.compile(ctx, query)
	if err != nil {
		return nil, err
	}
	return stmt.QueryContext(ctx, args...)
}
