package store

import (
	"context"
	"slices"
	"strings"
)

// BeforeCommit has fn run in each transaction, where its sync would be.
func (s *Store) BeforeCommit(fn func()) { s.beforeCommit = fn }

// Waiting counts the writes that are queued.
func (s *Store) Waiting() (n int) {
	s.queue.mu.Lock()
	defer s.queue.mu.Unlock()
	for _, writes := range s.queue.byTenant {
		n += len(writes)
	}
	return n
}

// ColumnsNotImported lists those of SQLite's schema that Import does not copy row by row.
func (s *Store) ColumnsNotImported(ctx context.Context) ([]string, error) {
	all, err := queryAll(ctx, s.read, scanText, `SELECT t.name || '.' || c.name FROM sqlite_schema t, pragma_table_info(t.name) c
		WHERE t.type = 'table' AND t.name NOT LIKE 'sqlite%' ORDER BY 1`)
	for _, c := range copied {
		for column := range strings.SplitSeq(c.columns, ", ") {
			all = slices.DeleteFunc(all, func(name string) bool { return name == c.table+"."+column })
		}
	}
	return all, err
}
