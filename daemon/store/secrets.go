package store

import (
	"context"
	"database/sql"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	v1 "glovebox/proto/glovebox/v1"
)

// PutSecret creates or replaces a secret, and counts its versions.
func (tx *Tx) PutSecret(tenant, name string, sealed []byte) (*v1.Secret, error) {
	return first(queryAll(context.Background(), tx.sql, scanSecret, `INSERT INTO secrets VALUES (?, ?, 1, ?, ?) ON CONFLICT (tenant, name) DO UPDATE
		SET version = secrets.version + 1, updated = excluded.updated, sealed = excluded.sealed RETURNING name, version, updated`,
		tenant, name, time.Now().UnixNano(), sealed))
}

// CountOtherSecrets counts a tenant's secrets, apart from the named one.
func (tx *Tx) CountOtherSecrets(tenant, name string) (int, error) {
	if err := tx.lock("tenant " + tenant); err != nil {
		return 0, err
	}
	return queryValue[int](context.Background(), tx.sql, "SELECT count(*) FROM secrets WHERE tenant = ? AND name != ?", tenant, name)
}

// HasSecrets reports whether any tenant has a secret, or a webhook with its own.
func (tx *Tx) HasSecrets() (bool, error) {
	return queryValue[bool](context.Background(), tx.sql, "SELECT EXISTS (SELECT 1 FROM secrets) OR EXISTS (SELECT 1 FROM webhooks)")
}

// DeleteSecret reports whether there was such a secret.
func (tx *Tx) DeleteSecret(tenant, name string) (bool, error) {
	return tx.changed("DELETE FROM secrets WHERE tenant = ? AND name = ?", tenant, name)
}

// Secrets lists a tenant's secrets by name.
func (s *Store) Secrets(ctx context.Context, tenant string) ([]*v1.Secret, error) {
	return queryAll(ctx, s.read, scanSecret, "SELECT name, version, updated FROM secrets WHERE tenant = ? ORDER BY name", tenant)
}

// SealedSecret returns a secret's value as it was put, or ErrNotFound.
func (s *Store) SealedSecret(ctx context.Context, tenant, name string) ([]byte, error) {
	return queryValue[[]byte](ctx, s.read, "SELECT sealed FROM secrets WHERE tenant = ? AND name = ?", tenant, name)
}

func scanSecret(rows *sql.Rows) (*v1.Secret, error) {
	var updated int64
	secret := &v1.Secret{}
	err := rows.Scan(&secret.Name, &secret.Version, &updated)
	secret.UpdateTime = timestamppb.New(time.Unix(0, updated))
	return secret, err
}
