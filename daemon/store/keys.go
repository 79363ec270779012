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
	_, err := tx.Exec("INSERT INTO api_keys VALUES (?, ?, ?, ?, ?, ?)", key.Id, hash, key.Tenant, int32(key.Scope), key.Label, key.CreateTime.AsTime().UnixNano())
	return err
}

// CountKeys counts a tenant's keys.
func (tx *Tx) CountKeys(tenant string) (int, error) {
	return queryValue[int](context.Background(), tx, "SELECT count(*) FROM api_keys WHERE tenant = ?", tenant)
}

// DeleteKey removes the key with this id or hash and returns its id, or
// ErrNotFound. An empty tenant is any.
func (tx *Tx) DeleteKey(tenant, id string, hash []byte) (string, error) {
	return queryValue[string](context.Background(), tx, "DELETE FROM api_keys WHERE (id = ? OR hash = ?) AND ? IN ('', tenant) RETURNING id", id, hash, tenant)
}

// Keys lists a tenant's keys, oldest first.
func (s *Store) Keys(ctx context.Context, tenant string) ([]*v1.Key, error) {
	return s.keys(ctx, "tenant = ? ORDER BY created, id", tenant)
}

// KeyByID returns a key, or ErrNotFound.
func (s *Store) KeyByID(ctx context.Context, id string) (*v1.Key, error) {
	return first(s.keys(ctx, "id = ?", id))
}

// KeyByHash returns the key of a token's hash, or ErrNotFound.
func (s *Store) KeyByHash(ctx context.Context, hash []byte) (*v1.Key, error) {
	return first(s.keys(ctx, "hash = ?", hash))
}

func (s *Store) keys(ctx context.Context, where string, value any) ([]*v1.Key, error) {
	return queryAll(ctx, s.Read, func(rows *sql.Rows) (*v1.Key, error) {
		var created int64
		key := &v1.Key{}
		err := rows.Scan(&key.Id, &key.Tenant, &key.Scope, &key.Label, &created)
		key.CreateTime = timestamppb.New(time.Unix(0, created))
		return key, err
	}, "SELECT id, tenant, scope, label, created FROM api_keys WHERE "+where, value)
}
