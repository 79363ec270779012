package store

import (
	"context"
	"time"

	v1 "glovebox/proto/glovebox/v1"
)

// AddSignIn stores the hash of a secret that stands for a key. It first removes the key's
// that have expired, and as many of those that expire next as leaves it with keep in all.
func (tx *Tx) AddSignIn(hash []byte, keyID string, expires time.Time, keep int) error {
	if err := tx.lock("sign-ins " + keyID); err != nil {
		return err
	}
	_, err := tx.sql.Exec(`DELETE FROM sign_ins WHERE key_id = ?1 AND hash NOT IN
		(SELECT hash FROM sign_ins WHERE key_id = ?1 AND expires > ?2 ORDER BY expires DESC LIMIT ?3)`, keyID, time.Now().UnixNano(), keep-1)
	if err == nil {
		_, err = tx.sql.Exec("INSERT INTO sign_ins VALUES (?, ?, ?)", hash, keyID, expires.UnixNano())
	}
	return err
}

// DeleteSignIn reports whether there was such a one.
func (tx *Tx) DeleteSignIn(hash []byte) (bool, error) {
	return tx.changed("DELETE FROM sign_ins WHERE hash = ?", hash)
}

// KeyOfSignIn returns the key that a secret's hash stands for, or ErrNotFound.
func (s *Store) KeyOfSignIn(ctx context.Context, hash []byte) (*v1.Key, error) {
	return first(s.keys(ctx, "id = (SELECT key_id FROM sign_ins WHERE hash = ? AND sign_ins.expires > ?)", hash, time.Now().UnixNano()))
}
