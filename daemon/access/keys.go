package access

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"errors"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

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
var ErrBadKey = status.Error(codes.Unauthenticated, "the API key is unknown or revoked: get one with `glovebox key create`")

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
		return nil, "", status.Errorf(codes.InvalidArgument, "scope %d is not known: give use, approve or administer", scope)
	}
	if len(label) > maxLabel {
		return nil, "", status.Errorf(codes.InvalidArgument, "a key's label is at most %d bytes", maxLabel)
	}
	now := time.Now()
	key := &v1.Key{Id: randomHex(8), Tenant: tenant, Scope: scope, Label: label, CreateTime: timestamppb.New(now)}
	token := tokenPrefix + randomHex(tokenBytes)
	err := r.store.Write(ctx, func(tx *store.Tx) error {
		if _, err := readTenant(ctx, tx, tenant); err != nil {
			return err
		}
		var count int
		if err := tx.QueryRow(`SELECT count(*) FROM api_keys WHERE tenant = ?`, tenant).Scan(&count); err != nil {
			return err
		}
		if count >= maxKeysPerTenant {
			return status.Errorf(codes.ResourceExhausted, "a tenant has at most %d keys: revoke one with `glovebox key revoke`", maxKeysPerTenant)
		}
		_, err := tx.Exec(`INSERT INTO api_keys VALUES (?, ?, ?, ?, ?, ?)`, key.Id, hash(token), tenant, int32(scope), label, now.UnixNano())
		return err
	})
	if err != nil {
		return nil, "", err
	}
	return key, token, nil
}

// Keys lists a tenant's keys, oldest first.
func (r *Registry) Keys(ctx context.Context, tenant string) ([]*v1.Key, error) {
	rows, err := r.store.Read.QueryContext(ctx, `SELECT id, scope, label, created FROM api_keys WHERE tenant = ? ORDER BY created, id`, tenant)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var keys []*v1.Key
	for rows.Next() {
		var created int64
		key := &v1.Key{Tenant: tenant}
		if err := rows.Scan(&key.Id, &key.Scope, &key.Label, &created); err != nil {
			return nil, err
		}
		key.CreateTime = timestamppb.New(time.Unix(0, created))
		keys = append(keys, key)
	}
	return keys, rows.Err()
}

// RevokeKey deletes the key with this id or token, ends its calls, and returns
// its id. An empty tenant is any.
func (r *Registry) RevokeKey(ctx context.Context, tenant, idOrToken string) (id string, err error) {
	err = r.store.Write(ctx, func(tx *store.Tx) error {
		return tx.QueryRow(`DELETE FROM api_keys WHERE (id = ?1 OR hash = ?2) AND ?3 IN ('', tenant) RETURNING id`,
			idOrToken, hash(idOrToken), tenant).Scan(&id)
	})
	if errors.Is(err, sql.ErrNoRows) {
		return "", status.Error(codes.NotFound, "there is no such key: see `glovebox key list`")
	} else if err != nil {
		return "", err
	}
	r.endCalls(id)
	return id, nil
}

// Authenticate returns the holder of a token, or ErrBadKey.
func (r *Registry) Authenticate(ctx context.Context, token string) (Identity, error) {
	return r.holder(ctx, `SELECT id, tenant, scope FROM api_keys WHERE hash = ?`, hash(token))
}

// Holder returns who holds the key with this id, or ErrBadKey. An id is no
// secret, so the caller must have its own proof.
func (r *Registry) Holder(ctx context.Context, keyID string) (Identity, error) {
	return r.holder(ctx, `SELECT id, tenant, scope FROM api_keys WHERE id = ?`, keyID)
}

func (r *Registry) holder(ctx context.Context, query string, value any) (Identity, error) {
	var who Identity
	err := r.store.Read.QueryRowContext(ctx, query, value).Scan(&who.KeyID, &who.Tenant, &who.Scope)
	if errors.Is(err, sql.ErrNoRows) {
		return Identity{}, ErrBadKey
	} else if err != nil {
		return Identity{}, err
	}
	who.Name = "key " + who.KeyID
	return who, nil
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
		var exists bool
		if err := r.store.Read.QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM api_keys WHERE id = ?)`, id).Scan(&exists); err != nil {
			return err
		}
		if !exists {
			r.endCalls(id)
		}
	}
	return nil
}
