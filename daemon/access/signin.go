package access

import (
	"context"
	"errors"
	"strings"
	"time"

	"glovebox/daemon/fault"
	"glovebox/daemon/front/link"
	"glovebox/daemon/store"
)

const (
	codePrefix   = "code_"
	codeLifetime = 10 * time.Minute
	// signInLifetime bounds one whose key lasts longer.
	signInLifetime = 30 * 24 * time.Hour
	// maxSignIns is for each key, with its unused codes. Past it those nearest to their end go.
	maxSignIns = 100
)

var errBadCode = fault.BadKey.New("this link has been used, or is over ten minutes old: get another with `glovebox console`")

// NewSignInCode returns a secret that SignIn takes once, in place of a key.
func (r *Registry) NewSignInCode(ctx context.Context, tenant, keyID string) (string, error) {
	code := codePrefix + randomHex(tokenBytes)
	return code, r.store.WriteFor(ctx, tenant, 0, func(tx *store.Tx) error {
		return tx.AddSignIn(Hash(code), keyID, time.Now().Add(codeLifetime), maxSignIns)
	})
}

// SignIn trades a key's token or a code for a token that stands for that key, and ends with it.
func (r *Registry) SignIn(ctx context.Context, secret string) (who Identity, token string, expires time.Time, err error) {
	isCode := strings.HasPrefix(secret, codePrefix)
	if !isCode {
		who, err = holderOf(r.store.KeyByHash(ctx, Hash(secret)))
	} else if who, err = holderOf(r.store.KeyOfSignIn(ctx, Hash(secret))); errors.Is(err, ErrBadKey) {
		err = errBadCode
	}
	if err != nil {
		return who, "", expires, err
	}
	token, expires = link.SignInPrefix+randomHex(tokenBytes)+"."+randomHex(tokenBytes), time.Now().Add(signInLifetime)
	if who.Expires != nil && who.Expires.AsTime().Before(expires) {
		expires = who.Expires.AsTime()
	}
	return who, token, expires, r.store.WriteFor(ctx, who.Tenant, 0, func(tx *store.Tx) error {
		if isCode {
			if unused, err := tx.DeleteSignIn(Hash(secret)); err != nil {
				return err
			} else if !unused {
				return errBadCode
			}
		}
		return tx.AddSignIn(Hash(token), who.KeyID, expires, maxSignIns)
	})
}

// SignOut ends a sign-in. It does nothing for a token that is none.
func (r *Registry) SignOut(ctx context.Context, token string) error {
	key, err := r.store.KeyOfSignIn(ctx, Hash(token))
	if errors.Is(err, store.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	defer r.forgetKeys()
	return r.store.WriteFor(ctx, key.Tenant, 0, func(tx *store.Tx) error {
		_, err := tx.DeleteSignIn(Hash(token))
		return err
	})
}
