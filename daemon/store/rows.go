package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
)

// ErrNotFound is the error of a method that reads one record, when there is none.
var ErrNotFound = errors.New("no such record")

// querier is the store's readers, or a transaction.
type querier interface {
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
}

// queryRows calls each for every row, until it wants no more.
func queryRows(ctx context.Context, q querier, query string, args []any, each func(*sql.Rows) (more bool, err error)) error {
	rows, err := q.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if more, err := each(rows); err != nil || !more {
			return err
		}
	}
	return typed(rows.Err())
}

// queryRow scans a query's first row, or returns ErrNotFound.
func queryRow(ctx context.Context, q querier, query string, args []any, dest ...any) error {
	missing := ErrNotFound
	err := queryRows(ctx, q, query, args, func(rows *sql.Rows) (bool, error) {
		missing = nil
		return false, rows.Scan(dest...)
	})
	return cmp.Or(err, missing)
}

func scanValue[T any](rows *sql.Rows) (value T, err error) {
	err = rows.Scan(&value)
	return value, err
}

var scanText = scanValue[string]

func queryAll[T any](ctx context.Context, q querier, scan func(*sql.Rows) (T, error), query string, args ...any) (all []T, err error) {
	err = queryRows(ctx, q, query, args, func(rows *sql.Rows) (bool, error) {
		value, err := scan(rows)
		all = append(all, value)
		return true, err
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}

// queryValue returns the one column of a query's first row.
func queryValue[T any](ctx context.Context, q querier, query string, args ...any) (value T, err error) {
	err = queryRow(ctx, q, query, args, &value)
	return value, err
}

// changed runs a statement, and reports whether it altered a row.
func (tx *Tx) changed(query string, args ...any) (bool, error) {
	result, err := tx.sql.Exec(query, args...)
	if err != nil {
		return false, err
	}
	rows, err := result.RowsAffected()
	return rows > 0, err
}

// exec is Write for one statement.
func (s *Store) exec(ctx context.Context, tenant, query string, args ...any) error {
	return s.WriteFor(ctx, tenant, 0, func(tx *Tx) error {
		_, err := tx.sql.Exec(query, args...)
		return err
	})
}

// first returns the first of a query's records, or ErrNotFound.
func first[T any](all []T, err error) (none T, _ error) {
	if len(all) == 0 {
		return none, cmp.Or(err, ErrNotFound)
	}
	return all[0], err
}

// pageRows bounds a query that its reader may leave early, since PostgreSQL sends all of one.
const pageRows = 128

// queryPages is queryRows for one page after another. next gives a query of pageRows after the last row that was read.
func queryPages(ctx context.Context, q querier, next func() (query string, args []any), each func(*sql.Rows) (more bool, err error)) (err error) {
	for count, more := pageRows, true; count == pageRows && more && err == nil; {
		query, args := next()
		count = 0
		err = queryRows(ctx, q, query, args, func(rows *sql.Rows) (_ bool, err error) {
			count++
			more, err = each(rows)
			return more, err
		})
	}
	return err
}
