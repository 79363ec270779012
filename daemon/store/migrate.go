package store

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
)

// schema holds schema/N_NAME.sql. The files of number N take the store from
// format N-1 to N, and never change once released.
//
//go:embed schema/*.sql
var schema embed.FS

func (s *Store) migrate(ctx context.Context, files fs.FS) error {
	var steps [][]string
	for {
		names, err := fs.Glob(files, fmt.Sprintf("schema/%d_*.sql", len(steps)+1))
		if err != nil {
			return err
		}
		if len(names) == 0 {
			break
		}
		steps = append(steps, names)
	}
	var format int
	if err := s.write.QueryRowContext(ctx, "PRAGMA user_version").Scan(&format); err != nil {
		return err
	}
	if format > len(steps) {
		return fmt.Errorf("it has format %d and this Glovebox reads up to %d: upgrade Glovebox, or restore an older backup", format, len(steps))
	}
	pragmas := "PRAGMA journal_mode=WAL"
	if format == 0 {
		pragmas = autoVacuum + "; " + pragmas
	}
	if _, err := s.write.ExecContext(ctx, pragmas); err != nil || format == len(steps) {
		return err
	}
	return s.Write(ctx, func(tx *Tx) error {
		for _, names := range steps[format:] {
			for _, name := range names {
				text, err := fs.ReadFile(files, name)
				if err != nil {
					return err
				}
				if _, err := tx.sql.Exec(string(text)); err != nil {
					return fmt.Errorf("apply %s: %w", name, err)
				}
			}
		}
		_, err := tx.sql.Exec(fmt.Sprintf("PRAGMA user_version = %d", len(steps)))
		return err
	})
}

// autoVacuum makes each commit give the pages that it frees back to the file system.
const autoVacuum = "PRAGMA auto_vacuum=FULL"

// enableShrinking rewrites a store that was made without autoVacuum. That takes
// room for two more copies. Failing that, the store only reuses its free pages
// and the next open tries again.
func (s *Store) enableShrinking(ctx context.Context) {
	size, err := queryValue[uint64](ctx, s.write, "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size, pragma_auto_vacuum WHERE auto_vacuum = 0")
	if free, _ := FreeBytes(s.dir); err == nil && free > 3*size {
		_, _ = s.write.ExecContext(ctx, autoVacuum+"; VACUUM; PRAGMA wal_checkpoint(PASSIVE)")
	}
}
