package access

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/daemon/fault"
	"glovebox/daemon/front/link"
	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	// The E2B SDKs refuse a key that is not this prefix and hex digits.
	tokenPrefix = "e2b_"
	// tokenBytes of randomness make a fast, unsalted hash safe to store.
	tokenBytes = 20
	// maxKeys is for each session, and again for a tenant's keys that are bound to none.
	maxKeys     = 1000
	maxLifetime = 100 * 365 * 24 * time.Hour
	maxLabel    = 256
)

// ErrBadKey does not say whether the key ever existed.
var ErrBadKey = fault.BadKey.New("the API key is unknown, expired or revoked: get one with `glovebox key create`")

func randomHex(bytes int) string {
	b := make([]byte, bytes)
	rand.Read(b)
	return hex.EncodeToString(b)
}

// Hash is what the store keeps of a random token.
func Hash(token string) []byte {
	sum := sha256.Sum256([]byte(token))
	return sum[:]
}

func newKey(maker Identity, req *v1.CreateKeyRequest) (*v1.Key, error) {
	key := &v1.Key{
		Id: randomHex(8), Tenant: maker.Tenant, Scope: cmp.Or(req.Scope, v1.Scope_SCOPE_USE), Label: req.Label,
		CreateTime: timestamppb.Now(), ExpireTime: maker.Expires, SessionId: req.SessionId,
	}
	lifetime := req.Lifetime.AsDuration()
	switch _, known := included[key.Scope]; {
	case !known:
		return nil, fault.Invalid.New("scope %d is not known: give read, use, approve or administer", key.Scope)
	case len(key.Label) > maxLabel:
		return nil, fault.Invalid.New("a key's label is at most %d bytes", maxLabel)
	case key.SessionId != "" && key.Scope == v1.Scope_SCOPE_ADMINISTER:
		return nil, fault.Invalid.New("a key for one session cannot administer its tenant: give read, use or approve")
	case req.Lifetime == nil:
	case lifetime <= 0 || lifetime > maxLifetime:
		return nil, fault.Invalid.New("a key's lifetime is above zero and at most 100 years: leave it out for a key that does not expire")
	case maker.Expires == nil || lifetime < time.Until(maker.Expires.AsTime()):
		key.ExpireTime = timestamppb.New(time.Now().Add(lifetime))
	}
	return key, nil
}

// CreateKey returns a new key of the maker's tenant, and its token, which cannot be
// had again. The caller has checked that the request's session is that tenant's.
func (r *Registry) CreateKey(ctx context.Context, maker Identity, req *v1.CreateKeyRequest) (*v1.Key, string, error) {
	key, err := newKey(maker, req)
	if err != nil {
		return nil, "", err
	}
	tenant := maker.Tenant
	token := tokenPrefix + randomHex(tokenBytes)
	err = r.store.WriteFor(ctx, tenant, 0, func(tx *store.Tx) error {
		if _, err := tx.Tenant(tenant); err != nil {
			return tenantError(tenant, err)
		}
		if err := tx.DeleteExpiredKeys(); err != nil {
			return err
		}
		if count, err := tx.CountKeys(tenant, key.SessionId); err != nil {
			return err
		} else if count >= maxKeys {
			return fault.OverLimit.New("a tenant has at most %d keys, and as many for each session: revoke one with `glovebox key revoke`", maxKeys)
		}
		return tx.AddKey(key, Hash(token))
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
		id, err = tx.DeleteKey(tenant, idOrToken, Hash(idOrToken))
		return err
	})
	if errors.Is(err, store.ErrNotFound) {
		return "", fault.NotFound.New("there is no such key: see `glovebox key list`")
	} else if err != nil {
		return "", err
	}
	r.forgetKeys()
	r.endCalls(id)
	return id, nil
}

// Authenticate returns the holder of a key's token or a sign-in's, or ErrBadKey.
func (r *Registry) Authenticate(ctx context.Context, token string) (Identity, error) {
	find, hash := r.store.KeyByHash, Hash(token)
	if strings.HasPrefix(token, link.SignInPrefix) {
		find = r.store.KeyOfSignIn
	}
	if r.keyMemory == 0 {
		return holderOf(find(ctx, hash))
	}
	r.mu.Lock()
	if time.Since(r.recentSince) > r.keyMemory {
		r.recent, r.recentSince = map[string]Identity{}, time.Now()
	}
	// What is read now goes into this map, which a revocation meanwhile replaces.
	recent := r.recent
	who, known := recent[string(hash)]
	r.mu.Unlock()
	if known {
		return who, nil
	}
	who, err := holderOf(find(ctx, hash))
	if err == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		recent[string(hash)] = who
	}
	return who, err
}

// RememberKeys spares the store all but one lookup of a key in each period. It comes before any call.
func (r *Registry) RememberKeys(period time.Duration) { r.keyMemory = period }

func (r *Registry) forgetKeys() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.recentSince = time.Time{}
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
	return Identity{Tenant: key.Tenant, Scope: key.Scope, KeyID: key.Id, Session: key.SessionId, Expires: key.ExpireTime, Name: "key " + key.Id}, nil
}

// OnRevoke runs end, which must not block, if the key is revoked before stop.
// Watch catches an expiry, and a revocation that came between Authenticate and this call.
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
