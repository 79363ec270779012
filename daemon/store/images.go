package store

import "context"

// One host keeps its images' names in its assets directory. These are a fleet's.

// Image is a name's row. Record is JSON that package images reads.
type Image struct {
	Tenant, Name, Digest string
	Record               []byte
	// Stock lets an import keep the fleet's own image of this name.
	Stock bool
}

// imageIsUsed is the condition that a session or a snapshot has the digest that an expression gives.
func imageIsUsed(digest string) string {
	return "EXISTS (SELECT 1 FROM sessions WHERE image = " + digest + " AND owner != '') OR EXISTS (SELECT 1 FROM snapshots WHERE image = " + digest + ")"
}

// Images returns the records of a tenant's own, by name.
func (s *Store) Images(ctx context.Context, tenant string) ([][]byte, error) {
	return queryAll(ctx, s.read, scanValue[[]byte], "SELECT record FROM images WHERE tenant = ? ORDER BY name", tenant)
}

// Image returns the record of one of a tenant's own, or ErrNotFound.
func (s *Store) Image(ctx context.Context, tenant, name string) ([]byte, error) {
	return queryValue[[]byte](ctx, s.read, "SELECT record FROM images WHERE tenant = ? AND name = ?", tenant, name)
}

// LockImages keeps others from changing a tenant's until tx ends.
func (tx *Tx) LockImages(tenant string) error { return tx.lock("tenant " + tenant) }

// PutImage points a name at a digest. It returns ErrNotFound if the tenant is gone.
func (tx *Tx) PutImage(m Image) error {
	stored, err := tx.changed(`INSERT INTO images SELECT ?1, ?2, ?3, ?4 WHERE ?1 = '' OR ?1 IN (SELECT name FROM tenants)
		ON CONFLICT (tenant, name) DO UPDATE SET digest = excluded.digest, record = excluded.record`, m.Tenant, m.Name, m.Digest, string(m.Record))
	if err == nil && !stored {
		return ErrNotFound
	}
	return err
}

// DeleteImage removes a name, unless that is the last of an image in use. It may return ErrNotFound.
func (tx *Tx) DeleteImage(tenant, name string) (inUse bool, err error) {
	inUse, err = queryValue[bool](context.Background(), tx.sql, "SELECT ("+imageIsUsed("i.digest")+`) AND (SELECT count(*) FROM images WHERE digest = i.digest) = 1
		FROM images i WHERE tenant = ? AND name = ?`, tenant, name)
	if err == nil && !inUse {
		_, err = tx.sql.Exec("DELETE FROM images WHERE tenant = ? AND name = ?", tenant, name)
	}
	return inUse, err
}
