package store

import (
	"context"
	"database/sql"

	v1 "glovebox/proto/glovebox/v1"
)

// AddE2BGrant records that a key was given a sandbox's access token.
func (s *Store) AddE2BGrant(ctx context.Context, session, keyID string) error {
	known, err := queryValue[bool](ctx, s.read, "SELECT EXISTS (SELECT 1 FROM e2b_grants WHERE session = ? AND key_id = ?)", session, keyID)
	if known || err != nil {
		return err
	}
	return s.exec(ctx, "", "INSERT INTO e2b_grants VALUES (?, ?) ON CONFLICT DO NOTHING", session, keyID)
}

// E2BGrants calls yield with each grant of a sandbox that has not ended, until it returns false.
func (s *Store) E2BGrants(ctx context.Context, yield func(session, keyID string) bool) error {
	// Naming every tenant lets SQLite use sessions_by_state.
	return queryRows(ctx, s.read, `SELECT g.session, g.key_id FROM sessions s CROSS JOIN e2b_grants g
		WHERE g.session = s.id AND s.tenant IN (SELECT name FROM tenants) AND s.state < ?`, []any{int32(v1.SessionState_SESSION_STATE_ENDED)},
		func(rows *sql.Rows) (bool, error) {
			var session, keyID string
			err := rows.Scan(&session, &keyID)
			return err == nil && yield(session, keyID), err
		})
}

// PutE2BPause records that a client paused a sandbox. A cold one resumes by booting its disk.
func (s *Store) PutE2BPause(ctx context.Context, session string, cold bool) error {
	return s.exec(ctx, "", "INSERT INTO e2b_pauses VALUES (?, ?) ON CONFLICT (session) DO UPDATE SET cold = excluded.cold", session, cold)
}

// E2BPause returns what PutE2BPause recorded, or ErrNotFound.
func (s *Store) E2BPause(ctx context.Context, session string) (cold bool, err error) {
	return queryValue[bool](ctx, s.read, "SELECT cold FROM e2b_pauses WHERE session = ?", session)
}

// DeleteE2BPause forgets a client's pause, if there is one.
func (s *Store) DeleteE2BPause(ctx context.Context, session string) error {
	return s.exec(ctx, "", "DELETE FROM e2b_pauses WHERE session = ?", session)
}
