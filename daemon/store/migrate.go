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
	if _, err := s.write.ExecContext(ctx, "PRAGMA journal_mode=WAL"); err != nil || format == len(steps) {
		return err
	}
	return s.Write(ctx, func(tx *Tx) error {
		for _, names := range steps[format:] {
			for _, name := range names {
				text, err := fs.ReadFile(files, name)
				if err != nil {
					return err
				}
				if _, err := tx.Exec(string(text)); err != nil {
					return fmt.Errorf("apply %s: %w", name, err)
				}
			}
		}
		_, err := tx.Exec(fmt.Sprintf("PRAGMA user_version = %d", len(steps)))
		return err
	})
}
