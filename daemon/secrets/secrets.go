// Package secrets keeps each tenant's credentials encrypted in the store, and
// resolves a policy's reference to a credential. No error holds a value.
package secrets

import (
	"context"
	"crypto/cipher"
	"database/sql"
	"errors"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"time"
	"unicode"
	"unicode/utf8"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/daemon/hostfault"
	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	// MaxValue is the size of the longest value, in bytes.
	MaxValue     = 64 << 10
	maxPerTenant = 1000
)

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$`)

// Vault is the secrets of every tenant. It caches no value, so it sees what
// other processes store.
type Vault struct {
	store   *store.Store
	keyPath string
	// key is set once the file has opened or sealed a secret.
	key atomic.Pointer[cipher.AEAD]
}

// New returns the vault of a state folder. The first Set creates its key.
func New(s *store.Store, stateDir string) *Vault {
	return &Vault{store: s, keyPath: filepath.Join(stateDir, KeyFile)}
}

// Set creates or replaces a secret. Space around the value, and a byte order
// mark, are no part of it.
func (v *Vault) Set(ctx context.Context, tenant, name, value string) (*v1.Secret, error) {
	if !validName.MatchString(name) {
		// A value given in place of a name must not come back in the error.
		return nil, status.Error(codes.InvalidArgument, "a secret's name is 1 to 128 letters, digits, dots, dashes or underscores, and starts with a letter or digit")
	}
	value, err := clean(value)
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "the value of secret %q %v", name, err)
	}
	now := time.Now()
	secret := &v1.Secret{Name: name, UpdateTime: timestamppb.New(now)}
	err = v.store.Write(ctx, func(tx *store.Tx) error {
		var others int
		if err := tx.QueryRow(`SELECT count(*) FROM secrets WHERE tenant = ? AND name != ?`, tenant, name).Scan(&others); err != nil {
			return err
		}
		if others >= maxPerTenant {
			return status.Errorf(codes.ResourceExhausted, "a tenant has at most %d secrets: remove one with `glovebox secret rm`", maxPerTenant)
		}
		key, err := v.sealingKey(tx)
		if err != nil {
			return err
		}
		return tx.QueryRow(`INSERT INTO secrets VALUES (?, ?, 1, ?, ?) ON CONFLICT DO UPDATE
			SET version = version + 1, updated = excluded.updated, sealed = excluded.sealed RETURNING version`,
			tenant, name, now.UnixNano(), seal(key, tenant, name, value)).Scan(&secret.Version)
	})
	if err != nil {
		return nil, err
	}
	return secret, nil
}

// sealingKey never replaces a lost key while secrets depend on it: restoring
// the old key would then break the newer secrets.
func (v *Vault) sealingKey(tx *store.Tx) (cipher.AEAD, error) {
	key, err := readKey(v.keyPath)
	if errors.Is(err, fs.ErrNotExist) {
		var inUse bool
		if err := tx.QueryRow(`SELECT EXISTS (SELECT 1 FROM secrets)`).Scan(&inUse); err != nil {
			return nil, err
		}
		if !inUse {
			if err := createKey(v.keyPath); err != nil {
				return nil, err
			}
			key, err = readKey(v.keyPath)
		}
	}
	if err != nil {
		return nil, keyError(err)
	}
	v.key.Store(&key)
	return key, nil
}

func keyError(err error) error {
	return hostfault.New(codes.FailedPrecondition, err, "the secrets key cannot be read: restore %s from a backup, or remove it and every secret, then set them again", KeyFile)
}

// List returns a tenant's secrets by name, without their values.
func (v *Vault) List(ctx context.Context, tenant string) ([]*v1.Secret, error) {
	rows, err := v.store.Read.QueryContext(ctx, `SELECT name, version, updated FROM secrets WHERE tenant = ? ORDER BY name`, tenant)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var list []*v1.Secret
	for rows.Next() {
		var updated int64
		secret := &v1.Secret{}
		if err := rows.Scan(&secret.Name, &secret.Version, &updated); err != nil {
			return nil, err
		}
		secret.UpdateTime = timestamppb.New(time.Unix(0, updated))
		list = append(list, secret)
	}
	return list, rows.Err()
}

// Delete removes a secret.
func (v *Vault) Delete(ctx context.Context, tenant, name string) error {
	removed, err := v.store.Exec(ctx, `DELETE FROM secrets WHERE tenant = ? AND name = ?`, tenant, name)
	if err == nil && removed == 0 {
		return status.Errorf(codes.NotFound, "there is no secret %.128q: see `glovebox secret list`", name)
	}
	return err
}

// Value returns a secret's value, for use on the host.
func (v *Vault) Value(ctx context.Context, tenant, name string) (string, error) {
	var sealed []byte
	err := v.store.Read.QueryRowContext(ctx, `SELECT sealed FROM secrets WHERE tenant = ? AND name = ?`, tenant, name).Scan(&sealed)
	if errors.Is(err, sql.ErrNoRows) {
		return "", status.Errorf(codes.NotFound, "there is no secret %.128q: store it with `glovebox secret set`", name)
	} else if err != nil {
		return "", err
	}
	if key := v.key.Load(); key != nil {
		if value, err := unseal(*key, tenant, name, sealed); err == nil {
			return value, nil
		}
	}
	key, err := readKey(v.keyPath)
	if err != nil {
		return "", keyError(err)
	}
	value, err := unseal(key, tenant, name, sealed)
	if err != nil {
		return "", status.Errorf(codes.FailedPrecondition, "secret %q cannot be opened: %v; set it again", name, err)
	}
	v.key.Store(&key)
	return value, nil
}

func trim(text string) string { return strings.TrimSpace(strings.TrimPrefix(text, "\ufeff")) }

// clean returns a value that can stand in an HTTP header. Its errors continue
// a sentence about the value.
func clean(value string) (string, error) {
	if len(value) > MaxValue {
		return "", errors.New("is over 64 KiB")
	}
	switch value = trim(value); {
	case value == "":
		return "", errors.New("is empty")
	case !utf8.ValidString(value):
		return "", errors.New("is not UTF-8 text: save it as UTF-8")
	case strings.ContainsFunc(value, unicode.IsControl):
		return "", errors.New("has a line break or control character, which no header can carry: give the token alone, on one line")
	}
	return value, nil
}
