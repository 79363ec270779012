package access

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"maps"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/daemon/fault"
	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	// The E2B SDKs refuse a key that is not this prefix and hex digits.
	tokenPrefix = "e2b_"
	// tokenBytes of randomness make a fast, unsalted hash safe to store.
	tokenBytes       = 20
	maxKeysPerTenant = 1000
	maxLabel         = 256
)

// ErrBadKey does not say whether the key ever existed.
var ErrBadKey = fault.BadKey.New("the API key is unknown or revoked: get one with `glovebox key create`")

func randomHex(bytes int) string {
	b := make([]byte, bytes)
	rand.Read(b)
	return hex.EncodeToString(b)
}

func hash(token string) []byte {
	sum := sha256.Sum256([]byte(token))
	return sum[:]
}

// CreateKey returns a new key and its token, which cannot be had again.
func (r *Registry) CreateKey(ctx context.Context, tenant string, scope v1.Scope, label string) (*v1.Key, string, error) {
	if scope == v1.Scope_SCOPE_UNSPECIFIED {
		scope = v1.Scope_SCOPE_USE
	}
	if _, known := v1.Scope_name[int32(scope)]; !known {
		return nil, "", fault.Invalid.New("scope %d is not known: give use, approve or administer", scope)
	}
	if len(label) > maxLabel {
		return nil, "", fault.Invalid.New("a key's label is at most %d bytes", maxLabel)
	}
	key := &v1.Key{Id: randomHex(8), Tenant: tenant, Scope: scope, Label: label, CreateTime: timestamppb.Now()}
	token := tokenPrefix + randomHex(tokenBytes)
	err := r.store.WriteFor(ctx, tenant, 0, func(tx *store.Tx) error {
		if _, err := tx.Tenant(tenant); err != nil {
			return tenantError(tenant, err)
		}
		if count, err := tx.CountKeys(tenant); err != nil {
			return err
		} else if count >= maxKeysPerTenant {
			return fault.OverLimit.New("a tenant has at most %d keys: revoke one with `glovebox key revoke`", maxKeysPerTenant)
		}
		return tx.AddKey(key, hash(token))
	})
	if err != nil {
		return nil, "", err
	}
	return key, token, nil
}

// RevokeKey deletes the key with this id or token, ends its calls, and returns
// its id. An empty tenant is any.
func (r *Registry) RevokeKey(ctx context.Context, tenant, idOrToken string) (id string, err error) {
	err = r.store.WriteFor(ctx, tenant, 0, func(tx *store.Tx) (err error) {
		id, err = tx.DeleteKey(tenant, idOrToken, hash(idOrToken))
		return err
	})
	if errors.Is(err, store.ErrNotFound) {
		return "", fault.NotFound.New("there is no such key: see `glovebox key list`")
	} else if err != nil {
		return "", err
	}
	r.endCalls(id)
	return id, nil
}

// Authenticate returns the holder of a token, or ErrBadKey.
func (r *Registry) Authenticate(ctx context.Context, token string) (Identity, error) {
	return holderOf(r.store.KeyByHash(ctx, hash(token)))
}

// Holder returns who holds the key with this id, or ErrBadKey. An id is no
// secret, so the caller must have its own proof.
func (r *Registry) Holder(ctx context.Context, keyID string) (Identity, error) {
	return holderOf(r.store.KeyByID(ctx, keyID))
}

func holderOf(key *v1.Key, err error) (Identity, error) {
	if errors.Is(err, store.ErrNotFound) {
		return Identity{}, ErrBadKey
	} else if err != nil {
		return Identity{}, err
	}
	return Identity{Tenant: key.Tenant, Scope: key.Scope, KeyID: key.Id, Name: "key " + key.Id}, nil
}

// OnRevoke runs end, which must not block, if the key is revoked before stop.
// Watch catches a revocation that came between Authenticate and this call.
func (r *Registry) OnRevoke(keyID string, end func()) (stop func()) {
	c := &call{end}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.calls[keyID] == nil {
		r.calls[keyID] = map[*call]struct{}{}
	}
	r.calls[keyID][c] = struct{}{}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.calls[keyID], c)
		if len(r.calls[keyID]) == 0 {
			delete(r.calls, keyID)
		}
	}
}

func (r *Registry) endCalls(keyID string) {
	r.mu.Lock()
	calls := r.calls[keyID]
	delete(r.calls, keyID)
	r.mu.Unlock()
	for c := range calls {
		c.end()
	}
}

func (r *Registry) endRevoked(ctx context.Context) error {
	r.mu.Lock()
	ids := slices.Collect(maps.Keys(r.calls))
	r.mu.Unlock()
	for _, id := range ids {
		if _, err := r.store.KeyByID(ctx, id); errors.Is(err, store.ErrNotFound) {
			r.endCalls(id)
		} else if err != nil {
			return err
		}
	}
	return nil
}
