package store

import (
	"context"
	"database/sql"
	"time"

	"google.golang.org/protobuf/proto"

	v1 "glovebox/proto/glovebox/v1"
)

// AddLink stores a link, with the hash of its token unless it is public. It goes with the key, if there is one.
func (tx *Tx) AddLink(link *v1.Link, hash []byte, keyID string) error {
	info, err := proto.Marshal(link)
	if err != nil {
		return err
	}
	expires := sql.NullInt64{Int64: link.ExpireTime.AsTime().UnixNano(), Valid: link.ExpireTime != nil}
	_, err = tx.sql.Exec("INSERT INTO links VALUES (?, ?, nullif(?, ''), ?, ?, ?, ?)",
		link.Id, link.SessionId, keyID, sql.Null[[]byte]{V: hash, Valid: len(hash) > 0}, link.Port, expires, info)
	return err
}

// CountLinks counts a session's links, after it has removed those that have expired.
func (tx *Tx) CountLinks(session string) (int, error) {
	if _, err := tx.sql.Exec("DELETE FROM links WHERE session = ? AND expires <= ?", session, time.Now().UnixNano()); err != nil {
		return 0, err
	}
	return queryValue[int](context.Background(), tx.sql, "SELECT count(*) FROM links WHERE session = ?", session)
}

// DeleteLink removes a link, if it is there.
func (tx *Tx) DeleteLink(id string) error {
	_, err := tx.sql.Exec("DELETE FROM links WHERE id = ?", id)
	return err
}

// Links lists a session's links, oldest first.
func (s *Store) Links(ctx context.Context, session string) ([]*v1.Link, error) {
	return s.links(ctx, session, "ORDER BY rowid")
}

// Link returns one of a session's links, or ErrNotFound.
func (s *Store) Link(ctx context.Context, session, id string) (*v1.Link, error) {
	return first(s.links(ctx, session, "AND id = ?", id))
}

// LinkToPort returns the link that has a token's hash, or else a public one, or ErrNotFound.
func (s *Store) LinkToPort(ctx context.Context, session string, port uint32, hash []byte) (*v1.Link, error) {
	return first(s.links(ctx, session, "AND port IN (0, ?) AND (hash = ? OR hash IS NULL) ORDER BY hash IS NULL, port = 0 LIMIT 1", port, hash))
}

// links leaves out those that have expired.
func (s *Store) links(ctx context.Context, session, rest string, values ...any) ([]*v1.Link, error) {
	return queryAll(ctx, s.read, func(rows *sql.Rows) (*v1.Link, error) {
		var info sql.RawBytes
		if err := rows.Scan(&info); err != nil {
			return nil, err
		}
		link := &v1.Link{}
		return link, proto.Unmarshal(info, link)
	}, "SELECT info FROM links WHERE session = ? AND (expires IS NULL OR expires > ?) "+rest, append([]any{session, time.Now().UnixNano()}, values...)...)
}
