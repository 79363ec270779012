package store

import (
	"context"
	"database/sql"

	"google.golang.org/protobuf/proto"

	v1 "glovebox/proto/glovebox/v1"
)

// MaxBuilds is how many of a tenant's builds are kept.
const MaxBuilds = 50

// PutBuild stores or replaces a build's record, and removes the tenant's oldest.
func (s *Store) PutBuild(ctx context.Context, tenant string, record *v1.BuildRecord, log []byte) error {
	info, err := proto.Marshal(record)
	if err != nil {
		return err
	}
	return s.WriteFor(ctx, tenant, len(log), func(tx *Tx) error {
		if err := tx.lock("builds " + tenant); err != nil {
			return err
		}
		_, err := tx.sql.Exec("INSERT INTO builds VALUES (?, ?, ?, ?, ?) ON CONFLICT (session) DO UPDATE SET info = excluded.info, log = excluded.log",
			record.SessionId, tenant, record.StartTime.AsTime().UnixNano(), info, append([]byte{}, log...))
		if err == nil {
			_, err = tx.sql.Exec(`DELETE FROM builds WHERE tenant = ?1 AND session NOT IN
				(SELECT session FROM builds WHERE tenant = ?1 ORDER BY started DESC LIMIT ?2)`, tenant, MaxBuilds)
		}
		return err
	})
}

// Builds lists a tenant's, newest first.
func (s *Store) Builds(ctx context.Context, tenant string) ([]*v1.BuildRecord, error) {
	return s.builds(ctx, "tenant = ? ORDER BY started DESC", tenant)
}

// Build returns one with its log, or ErrNotFound.
func (s *Store) Build(ctx context.Context, tenant, session string) (*v1.BuildRecord, []byte, error) {
	record, err := first(s.builds(ctx, "tenant = ? AND session = ?", tenant, session))
	if err != nil {
		return nil, nil, err
	}
	log, err := queryValue[[]byte](ctx, s.read, "SELECT log FROM builds WHERE session = ?", session)
	return record, log, err
}

// builds gives an end to one that its builder did not outlive.
func (s *Store) builds(ctx context.Context, where string, args ...any) ([]*v1.BuildRecord, error) {
	return queryAll(ctx, s.read, func(rows *sql.Rows) (*v1.BuildRecord, error) {
		var info []byte
		var building bool
		record := &v1.BuildRecord{}
		if err := rows.Scan(&info, &building); err != nil {
			return nil, err
		}
		err := proto.Unmarshal(info, record)
		if record.EndTime == nil && !building {
			record.EndTime, record.Failure = record.StartTime, "the daemon stopped during the build"
		}
		return record, err
	}, "SELECT info, EXISTS (SELECT 1 FROM sessions WHERE id = builds.session AND end_time IS NULL) FROM builds WHERE "+where, args...)
}
