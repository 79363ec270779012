package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Upload is the files of a session, a snapshot or an image in a fleet's object store.
type Upload struct {
	// Holder is the session's id, the snapshot's, or the image's digest.
	Holder string
	// Manifest is JSON that names Chunks, which are set only for a write. Bytes is the size of their content.
	Manifest []byte
	Chunks   []int64
	Bytes    uint64
	// MachineType is that of the host that its memory was stored on.
	MachineType string
	// Detail is JSON that its holder reads.
	Detail []byte
}

// Chunk is one object.
type Chunk struct {
	ID    int64
	Hash  []byte
	Bytes int64
	// Stored is false until its object is known to be whole.
	Stored bool
}

func scanChunk(rows *sql.Rows) (c Chunk, err error) {
	err = rows.Scan(&c.ID, &c.Hash, &c.Bytes, &c.Stored)
	return c, err
}

// Upload returns a holder's latest, or ErrNotFound.
func (s *Store) Upload(ctx context.Context, holder string) (Upload, error) {
	u := Upload{Holder: holder}
	return u, queryRow(ctx, s.read, "SELECT manifest, bytes, machine_type, detail FROM uploads WHERE holder = ? AND manifest IS NOT NULL",
		[]any{holder}, &u.Manifest, &u.Bytes, &u.MachineType, &u.Detail)
}

// MachineType returns that of a holder's upload, which is empty if it has no memory.
func (s *Store) MachineType(ctx context.Context, holder string) (string, error) {
	return queryValue[string](ctx, s.read, "SELECT coalesce(max(machine_type), '') FROM uploads WHERE holder = ?", holder)
}

// ChunksOf returns those that a holder keeps from being collected.
func (s *Store) ChunksOf(ctx context.Context, holder string) ([]Chunk, error) {
	return queryAll(ctx, s.read, scanChunk, "SELECT id, hash, bytes, stored FROM chunks JOIN chunk_uses ON chunk = id WHERE holder = ?", holder)
}

// ClaimChunks makes a holder use chunks with these distinct hashes and sizes, and returns them whole.
func (tx *Tx) ClaimChunks(holder string, wanted []Chunk) (claimed []Chunk, err error) {
	hashes, sizes := make([][]byte, len(wanted)), make([]int64, len(wanted))
	for i, c := range wanted {
		hashes[i], sizes[i] = c.Hash, c.Bytes
	}
	if _, err := tx.sql.Exec("INSERT INTO uploads (holder) VALUES (?) ON CONFLICT (holder) DO UPDATE SET touched = now()", holder); err != nil {
		return nil, err
	}
	// A chunk may be doomed between the two statements, and then needs a new row.
	for len(claimed) < len(wanted) {
		_, err := tx.sql.Exec("INSERT INTO chunks (hash, bytes) SELECT * FROM unnest(?::bytea[], ?::bigint[]) ORDER BY 1 ON CONFLICT DO NOTHING", hashes, sizes)
		if err == nil {
			claimed, err = queryAll(context.Background(), tx.sql, scanChunk, "SELECT id, hash, bytes, stored FROM chunks WHERE hash = ANY(?) AND NOT doomed FOR KEY SHARE", hashes)
		}
		if err != nil {
			return nil, err
		}
	}
	_, err = tx.sql.Exec("INSERT INTO chunk_uses SELECT ?, unnest(?::bigint[]) ON CONFLICT DO NOTHING", holder, chunkIDs(claimed))
	return claimed, err
}

func chunkIDs(chunks []Chunk) []int64 {
	ids := make([]int64, len(chunks))
	for i, c := range chunks {
		ids[i] = c.ID
	}
	return ids
}

// MarkChunks records whether their objects are whole. The next upload that has one that is not sends it again.
func (s *Store) MarkChunks(ctx context.Context, chunks []Chunk, stored bool) error {
	return s.exec(ctx, "", "UPDATE chunks SET stored = ?2 WHERE id IN (SELECT id FROM chunks WHERE id = ANY(?1) ORDER BY id FOR NO KEY UPDATE)", chunkIDs(chunks), stored)
}

// PutUpload replaces its holder's, and lets go of the chunks that only earlier ones had.
func (tx *Tx) PutUpload(u Upload) error {
	ids := slices.Concat([]int64{}, u.Chunks)
	_, err := tx.sql.Exec(`INSERT INTO uploads VALUES (?1, now(), ?2, ?3, ?4, ?5) ON CONFLICT (holder) DO UPDATE SET touched = now(), machine_type = ?2, bytes = ?3, manifest = ?4, detail = ?5;
		DELETE FROM chunk_uses WHERE holder = ?1 AND chunk NOT IN (SELECT unnest(coalesce(?6::bigint[], '{}')))`, u.Holder, u.MachineType, u.Bytes, string(u.Manifest), string(u.Detail), ids)
	if err != nil {
		return err
	}
	held, err := queryValue[int](context.Background(), tx.sql, "SELECT count(*) FROM chunk_uses WHERE holder = ?", u.Holder)
	if err == nil && held != len(ids) {
		return fmt.Errorf("the upload of %s was collected before it was whole", u.Holder)
	}
	return err
}

// CopyUpload gives one holder the files of another, under its own detail.
func (tx *Tx) CopyUpload(from, to string, detail []byte) error {
	u := Upload{Holder: to, Detail: detail}
	err := queryRow(context.Background(), tx.sql, "SELECT manifest, bytes, machine_type FROM uploads WHERE holder = ? AND manifest IS NOT NULL FOR SHARE", []any{from}, &u.Manifest, &u.Bytes, &u.MachineType)
	if err == nil {
		u.Chunks, err = queryAll(context.Background(), tx.sql, scanValue[int64], "SELECT chunk FROM chunk_uses WHERE holder = ?", from)
	}
	if err == nil {
		_, err = tx.sql.Exec("INSERT INTO uploads (holder) VALUES (?2) ON CONFLICT DO NOTHING; INSERT INTO chunk_uses SELECT ?2, chunk FROM chunk_uses WHERE holder = ?1 ON CONFLICT DO NOTHING", from, to)
	}
	if err != nil {
		return err
	}
	return tx.PutUpload(u)
}

func (tx *Tx) deleteUpload(holder string) error {
	if tx.store.pg == nil {
		return nil
	}
	_, err := tx.sql.Exec("DELETE FROM uploads WHERE holder = ?", holder)
	return err
}

// DeleteStrayUploads removes those that have belonged to nothing, and were last touched, this long
// ago: images that have lost their names and users, and what failures have left.
func (s *Store) DeleteStrayUploads(ctx context.Context, after time.Duration) error {
	return s.exec(ctx, "", `DELETE FROM uploads WHERE touched < now() - make_interval(secs => ?)
		AND NOT EXISTS (SELECT 1 FROM sessions WHERE id = holder AND owner != '') AND NOT EXISTS (SELECT 1 FROM snapshots WHERE id = holder)
		AND NOT EXISTS (SELECT 1 FROM images WHERE digest = holder) AND NOT (`+imageIsUsed("holder")+")", after.Seconds())
}

// DoomChunks returns up to about limit chunks that have had no use for this long, and that no upload can claim any
// more. DeleteChunks follows once their objects are gone. more says that another call may find others.
func (s *Store) DoomChunks(ctx context.Context, after time.Duration, limit int) (doomed []Chunk, more bool, err error) {
	err = s.Write(ctx, func(tx *Tx) error {
		released, err := queryAll(ctx, tx.sql, scanValue[int64], `DELETE FROM released_chunks WHERE ctid = ANY(ARRAY(
			SELECT ctid FROM released_chunks WHERE at < now() - make_interval(secs => ?) ORDER BY at LIMIT ?)) RETURNING chunk`, after.Seconds(), limit)
		if more = len(released) == limit; err != nil || len(released) == 0 {
			return err
		}
		// The second statement sees the uses of every claim that the first has waited for.
		_, err = tx.sql.Exec(`SELECT 1 FROM chunks WHERE id = ANY(?1) ORDER BY id FOR UPDATE;
			UPDATE chunks SET doomed = true WHERE id = ANY(?1)
			AND NOT EXISTS (SELECT 1 FROM chunk_uses WHERE chunk = id) AND NOT EXISTS (SELECT 1 FROM released_chunks WHERE chunk = id)`, released)
		return err
	})
	doomed, readErr := queryAll(ctx, s.read, scanChunk, "SELECT id, hash, bytes, stored FROM chunks WHERE doomed LIMIT ?", limit)
	return doomed, more || len(doomed) == limit, errors.Join(err, readErr)
}

// DeleteChunks removes the rows of doomed chunks.
func (s *Store) DeleteChunks(ctx context.Context, chunks []Chunk) error {
	return s.exec(ctx, "", "DELETE FROM chunks WHERE id = ANY(?) AND doomed", chunkIDs(chunks))
}
