// Package secrets keeps each tenant's credentials encrypted in the store, and
// resolves a policy's reference to a credential. No error holds a value.
package secrets

import (
	"context"
	"crypto/cipher"
	"errors"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"unicode"
	"unicode/utf8"

	"glovebox/daemon/fault"
	"glovebox/daemon/store"
	"glovebox/internal/text"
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

// New returns the vault of a state directory. The first Set creates its key.
func New(s *store.Store, stateDir string) *Vault {
	return &Vault{store: s, keyPath: filepath.Join(stateDir, KeyFile)}
}

// WithoutKey returns a vault for a fleet's host, which seals and opens nothing.
func WithoutKey(s *store.Store) *Vault { return &Vault{store: s} }

// Set creates or replaces a secret. Space around the value is no part of it.
func (v *Vault) Set(ctx context.Context, tenant, name, value string) (*v1.Secret, error) {
	if !validName.MatchString(name) {
		// A value given in place of a name must not come back in the error.
		return nil, fault.Invalid.New("a secret's name is 1 to 128 letters, digits, dots, dashes or underscores, and starts with a letter or digit")
	}
	// A client may send a file as it was saved.
	value, err := clean(string(text.Decode([]byte(value))))
	if err != nil {
		return nil, fault.Invalid.New("the value of secret %q %v", name, err)
	}
	var secret *v1.Secret
	err = v.store.WriteFor(ctx, tenant, len(value), func(tx *store.Tx) error {
		if others, err := tx.CountOtherSecrets(tenant, name); err != nil {
			return err
		} else if others >= maxPerTenant {
			return fault.OverLimit.New("a tenant has at most %d secrets: remove one with `glovebox secret rm`", maxPerTenant)
		}
		sealed, err := v.Seal(tx, tenant, name, value)
		if err == nil {
			secret, err = tx.PutSecret(tenant, name, sealed)
		}
		return err
	})
	return secret, err
}

// sealingKey never replaces a lost key while secrets depend on it: restoring
// the old key would then break the newer secrets.
func (v *Vault) sealingKey(tx *store.Tx) (cipher.AEAD, error) {
	if v.keyPath == "" {
		return nil, fault.HostNotSetUp.New("a fleet's host has no key for secrets: call a replica")
	}
	key, err := readKey(v.keyPath)
	if errors.Is(err, fs.ErrNotExist) && tx != nil {
		if inUse, err := tx.HasSecrets(); err != nil {
			return nil, err
		} else if !inUse {
			if err := createKey(v.keyPath); err != nil {
				return nil, err
			}
		}
		key, err = readKey(v.keyPath)
	}
	if err != nil {
		return nil, keyError(err)
	}
	v.key.Store(&key)
	return key, nil
}

func keyError(err error) error {
	return fault.BadCredential.Wrap(err, "the secrets key cannot be read: restore %s from a backup, or remove it and every secret and webhook, then set them again", KeyFile)
}

// Delete removes a secret.
func (v *Vault) Delete(ctx context.Context, tenant, name string) error {
	return v.store.WriteFor(ctx, tenant, 0, func(tx *store.Tx) error {
		if removed, err := tx.DeleteSecret(tenant, name); err != nil || removed {
			return err
		}
		return fault.NotFound.New("there is no secret %.128q: see `glovebox secret list`", name)
	})
}

// Value returns a secret's value, for use on the host.
func (v *Vault) Value(ctx context.Context, tenant, name string) (string, error) {
	sealed, err := v.store.SealedSecret(ctx, tenant, name)
	if errors.Is(err, store.ErrNotFound) {
		return "", fault.NotFound.New("there is no secret %.128q: store it with `glovebox secret set`", name)
	} else if err != nil {
		return "", err
	}
	return v.Open(tenant, name, sealed)
}

// Seal is for a value that its caller stores in tx, under a name that no secret can have. Without a tx, the key must exist.
func (v *Vault) Seal(tx *store.Tx, tenant, name, value string) ([]byte, error) {
	key, err := v.sealingKey(tx)
	if err != nil {
		return nil, err
	}
	return seal(key, tenant, name, value), nil
}

// Open undoes Seal.
func (v *Vault) Open(tenant, name string, sealed []byte) (string, error) {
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
		return "", fault.BadCredential.New("secret %q cannot be opened: %v; set it again", name, err)
	}
	v.key.Store(&key)
	return value, nil
}

// clean returns a value that can stand in an HTTP header. Its errors continue
// a sentence about the value.
func clean(value string) (string, error) {
	if len(value) > MaxValue {
		return "", errors.New("is over 64 KiB")
	}
	switch value = strings.TrimSpace(value); {
	case value == "":
		return "", errors.New("is empty")
	case !utf8.ValidString(value):
		return "", errors.New("is not UTF-8 text: save it as UTF-8")
	case strings.ContainsFunc(value, unicode.IsControl):
		return "", errors.New("has a line break or control character, which no header can carry: give the token alone, on one line")
	}
	return value, nil
}
