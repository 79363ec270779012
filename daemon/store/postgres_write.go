package store

import (
	"context"
	"database/sql"
	"fmt"
	"strconv"
)

// pgTx is a transaction at READ COMMITTED. What must not race takes a lock: see Tx.lock.
type pgTx struct{ *sql.Tx }

func (t pgTx) Exec(query string, args ...any) (result sql.Result, err error) {
	for _, statement := range translate(query) {
		bound, err := statement.bind(args)
		if err == nil {
			result, err = t.Tx.Exec(statement.text, bound...)
		}
		if err != nil {
			return nil, err
		}
	}
	return result, nil
}

func (t pgTx) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	statement := translate(query)[0]
	args, err := statement.bind(args)
	if err != nil {
		return nil, err
	}
	return t.Tx.QueryContext(context.WithoutCancel(ctx), statement.text, args...)
}

// writePostgres gives fn a transaction of its own. The server groups their commits.
func (s *Store) writePostgres(ctx context.Context, tenant string, fn func(*Tx) error) error {
	p := s.pg
	if tenant != "" {
		known, _ := p.shares.LoadOrStore(tenant, make(chan struct{}, max(1, p.Connections-1)))
		share := known.(chan struct{})
		select {
		case share <- struct{}{}:
			defer func() { <-share }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	token := p.tokenPrefix + strconv.FormatUint(p.lastToken.Add(1), 36)
	return s.transactPostgres(func(tx *Tx) error {
		// If a try's commit was not answered, this waits for its end, and then tells how it went.
		first, err := tx.changed("INSERT INTO commits SELECT ? FROM set_config('idle_in_transaction_session_timeout', ?, true) ON CONFLICT DO NOTHING",
			token, fmt.Sprint(silenceTimeout.Milliseconds()))
		if !first {
			return err
		}
		return guard(tx, fn)
	})
}

// transactPostgres tries again after a deadlock, or a lost connection.
func (s *Store) transactPostgres(fn func(*Tx) error) error {
	try := func() error {
		begun, err := s.pg.write.Begin()
		if err != nil {
			return err
		}
		defer begun.Rollback() //nolint:errcheck // it has committed, or is lost either way
		if err := fn(&Tx{pgTx{begun}, s}); err != nil {
			return err
		}
		return begun.Commit()
	}
	return s.pg.outage.retry(context.Background(), func() (err error) {
		for err = try(); hasCode(err, deadlockCode); {
			err = try()
		}
		return err
	})
}

// lock keeps other transactions from this name until tx ends. SQLite has one at a time anyway.
func (tx *Tx) lock(name string) error {
	if tx.store.pg == nil {
		return nil
	}
	_, err := tx.sql.Exec("SELECT pg_advisory_xact_lock(hashtextextended(?, 0))", name)
	return err
}
