package store

import (
	"context"
	"database/sql"
	"embed"
	"fmt"
	"io/fs"
	"slices"
)

// schema holds schema/N_NAME.sql. The files of number N take the store from
// format N-1 to N, and never change once released.
//
//go:embed schema/*.sql
var schema embed.FS

// postgresSchema is the same for PostgreSQL, whose formats are numbered apart. A step
// that the release before it cannot work with must raise format.oldest_reader.
//
//go:embed postgres/*.sql
var postgresSchema embed.FS

// migrations returns the files of each format in turn.
func migrations(files fs.FS) (steps [][]string) {
	for {
		names, _ := fs.Glob(files, fmt.Sprintf("*/%d_*.sql", len(steps)+1)) // the pattern is valid
		if len(names) == 0 {
			return steps
		}
		steps = append(steps, names)
	}
}

func apply(tx *sql.Tx, files fs.FS, steps [][]string) error {
	for _, name := range slices.Concat(steps...) {
		text, err := fs.ReadFile(files, name)
		if err != nil {
			return err
		}
		if _, err := tx.Exec(string(text)); err != nil {
			return fmt.Errorf("apply %s: %w", name, err)
		}
	}
	return nil
}

func tooNew(format, known int) error {
	return fmt.Errorf("it has format %d and this Glovebox reads up to %d: upgrade Glovebox, or restore an older backup", format, known)
}

// migratePostgres can run in any number of members at once: one migrates, and the others wait for it.
func (s *Store) migratePostgres(ctx context.Context, files fs.FS) error {
	steps := migrations(files)
	return s.transactPostgres(func(tx *Tx) error {
		var format, oldestReader int
		err := tx.lock("format")
		if err == nil {
			_, err = tx.sql.Exec(`CREATE TABLE IF NOT EXISTS format (number INTEGER NOT NULL, oldest_reader INTEGER NOT NULL);
				INSERT INTO format SELECT 0, 0 WHERE NOT EXISTS (SELECT 1 FROM format)`)
		}
		if err == nil {
			err = queryRow(ctx, tx.sql, "SELECT number, oldest_reader FROM format", nil, &format, &oldestReader)
		}
		switch {
		case err == nil && oldestReader > len(steps):
			return tooNew(format, len(steps))
		case err != nil || format >= len(steps):
			return err
		}
		if err := apply(tx.sql.(pgTx).Tx, files, steps[format:]); err != nil {
			return err
		}
		_, err = tx.sql.Exec("UPDATE format SET number = ?", len(steps))
		return err
	})
}

func (s *Store) migrate(ctx context.Context, files fs.FS) error {
	steps := migrations(files)
	var format int
	if err := s.write.QueryRowContext(ctx, "PRAGMA user_version").Scan(&format); err != nil {
		return err
	}
	if format > len(steps) {
		return tooNew(format, len(steps))
	}
	pragmas := "PRAGMA journal_mode=WAL"
	if format == 0 {
		pragmas = autoVacuum + "; " + pragmas
	}
	if _, err := s.write.ExecContext(ctx, pragmas); err != nil || format == len(steps) {
		return err
	}
	return s.Write(ctx, func(tx *Tx) error {
		if err := apply(tx.sql.(*sql.Tx), files, steps[format:]); err != nil {
			return err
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
