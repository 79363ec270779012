package store

import (
	"context"
	"database/sql"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	v1 "glovebox/proto/glovebox/v1"
)

// AddKey stores an API key with the hash of its token.
func (tx *Tx) AddKey(key *v1.Key, hash []byte) error {
	expires := sql.NullInt64{Int64: key.ExpireTime.AsTime().UnixNano(), Valid: key.ExpireTime != nil}
	_, err := tx.sql.Exec("INSERT INTO api_keys VALUES (?, ?, ?, ?, ?, ?, ?, nullif(?, ''))",
		key.Id, hash, key.Tenant, int32(key.Scope), key.Label, key.CreateTime.AsTime().UnixNano(), expires, key.SessionId)
	return err
}

// DeleteExpiredKeys removes what no query returns any more.
func (tx *Tx) DeleteExpiredKeys() error {
	_, err := tx.sql.Exec("DELETE FROM api_keys WHERE expires <= ?", time.Now().UnixNano())
	return err
}

// keysOfSession takes a tenant and a session, which may be empty. Each form has its index.
func (s *Store) keysOfSession() string {
	return s.either("tenant = ? AND session IS nullif(?, '')", "tenant = ? AND coalesce(session, '') = ?")
}

// CountKeys counts a tenant's keys for one session, or those for none.
func (tx *Tx) CountKeys(tenant, session string) (int, error) {
	return queryValue[int](context.Background(), tx.sql, "SELECT count(*) FROM api_keys WHERE "+tx.store.keysOfSession(), tenant, session)
}

// DeleteKey removes the key with this id or hash and returns its id, or
// ErrNotFound. An empty tenant is any.
func (tx *Tx) DeleteKey(tenant, id string, hash []byte) (string, error) {
	return queryValue[string](context.Background(), tx.sql, "DELETE FROM api_keys WHERE (id = ? OR hash = ?) AND ? IN ('', tenant) RETURNING id", id, hash, tenant)
}

// Keys lists a tenant's keys for one session, or those for none, oldest first.
func (s *Store) Keys(ctx context.Context, tenant, session string) ([]*v1.Key, error) {
	return s.keys(ctx, s.keysOfSession()+" ORDER BY created, id", tenant, session)
}

// KeyByID returns a key, or ErrNotFound.
func (s *Store) KeyByID(ctx context.Context, id string) (*v1.Key, error) {
	return first(s.keys(ctx, "id = ?", id))
}

// KeyByHash returns the key of a token's hash, or ErrNotFound.
func (s *Store) KeyByHash(ctx context.Context, hash []byte) (*v1.Key, error) {
	return first(s.keys(ctx, "hash = ?", hash))
}

// keys leaves out those that have expired.
func (s *Store) keys(ctx context.Context, where string, values ...any) ([]*v1.Key, error) {
	return queryAll(ctx, s.read, func(rows *sql.Rows) (*v1.Key, error) {
		var created int64
		var expires sql.NullInt64
		key := &v1.Key{}
		err := rows.Scan(&key.Id, &key.Tenant, &key.Scope, &key.Label, &created, &expires, &key.SessionId)
		key.CreateTime = timestamppb.New(time.Unix(0, created))
		if expires.Valid {
			key.ExpireTime = timestamppb.New(time.Unix(0, expires.Int64))
		}
		return key, err
	}, "SELECT id, tenant, scope, label, created, expires, coalesce(session, '') FROM api_keys WHERE (expires IS NULL OR expires > ?) AND "+where,
		append([]any{time.Now().UnixNano()}, values...)...)
}
