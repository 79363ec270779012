package access

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	gohash "hash"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sync/semaphore"

	"glovebox/daemon/fault"
	"glovebox/daemon/store"
	"glovebox/internal/atomicfile"
)

const (
	// SandboxKeyFile has the secret that the tokens are derived from.
	SandboxKeyFile     = "e2b.key"
	secretPrefix       = "glovebox-e2b-v1:"
	sandboxTokenPrefix = "v1."
	trafficTokenPrefix = "t1."
)

// SandboxTokens are the E2B API's access tokens. One stands for a key's use of one
// session, and ends with either. They are derived, so a copy of the store yields none.
type SandboxTokens struct {
	store  *store.Store
	secret []byte
	// searching keeps strangers' signatures to one core and one database reader.
	searching *semaphore.Weighted
}

// OpenSandboxTokens reads the secret, or makes it.
func OpenSandboxTokens(s *store.Store, stateDir string) (*SandboxTokens, error) {
	path := filepath.Join(stateDir, SandboxKeyFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		text, err = createSecret(path)
	}
	if err != nil {
		return nil, err
	}
	digits, known := strings.CutPrefix(strings.TrimSpace(string(text)), secretPrefix)
	secret, err := hex.DecodeString(digits)
	if !known || err != nil || len(secret) != sha256.Size {
		return nil, fmt.Errorf("%s is damaged, or from a newer Glovebox: without it a new one is made, and clients must connect to their sandboxes again", path)
	}
	return &SandboxTokens{store: s, secret: secret, searching: semaphore.NewWeighted(1)}, nil
}

// createSecret relies on the state directory having one daemon.
func createSecret(path string) ([]byte, error) {
	secret := make([]byte, sha256.Size)
	rand.Read(secret)
	text := fmt.Appendf(nil, "%s%x\n", secretPrefix, secret)
	return text, atomicfile.Write(path, text, 0o600)
}

func (t *SandboxTokens) sign(text string) string {
	mac := hmac.New(sha256.New, t.secret)
	mac.Write([]byte(text))
	return hex.EncodeToString(mac.Sum(nil))
}

func (t *SandboxTokens) token(session, keyID string) string {
	return sandboxTokenPrefix + keyID + "." + t.sign(keyID+"\x00"+session)
}

// TrafficToken stands for the key on the session's ports alone.
func (t *SandboxTokens) TrafficToken(session, keyID string) string {
	return trafficTokenPrefix + keyID + "." + t.sign("traffic\x00"+keyID+"\x00"+session)
}

// TrafficKeyID is KeyID for a request to a port, which takes either kind of token.
func (t *SandboxTokens) TrafficKeyID(session, token string) (keyID string, valid bool) {
	if keyID, err := t.KeyID(session, token); err == nil {
		return keyID, true
	}
	keyID, _, _ = strings.Cut(strings.TrimPrefix(token, trafficTokenPrefix), ".")
	return keyID, hmac.Equal([]byte(token), []byte(t.TrafficToken(session, keyID)))
}

// Issue returns a token, and records that it exists, so that FindSigner tries it.
func (t *SandboxTokens) Issue(ctx context.Context, session, keyID string) (string, error) {
	return t.token(session, keyID), t.store.AddE2BGrant(ctx, session, keyID)
}

// KeyID returns the key that a session's token stands for, which may be gone since.
func (t *SandboxTokens) KeyID(session, token string) (string, error) {
	keyID, _, _ := strings.Cut(strings.TrimPrefix(token, sandboxTokenPrefix), ".")
	if !hmac.Equal([]byte(token), []byte(t.token(session, keyID))) {
		return "", fault.BadKey.New("this needs a sandbox's id in E2b-Sandbox-Id and its access token in X-Access-Token, which creating or connecting returns")
	}
	return keyID, nil
}

// FindSigner returns the token that gives digest between before and after. It
// tries that of every live sandbox, since a signed URL names none.
func (t *SandboxTokens) FindSigner(ctx context.Context, before, after, digest []byte) (session, token string, err error) {
	if err := t.searching.Acquire(ctx, 1); err != nil {
		return "", "", err
	}
	defer t.searching.Release(1)
	start := sha256.New()
	start.Write(before)
	err = t.store.E2BGrants(ctx, func(id, keyID string) bool {
		candidate := t.token(id, keyID)
		sum, _ := start.(gohash.Cloner).Clone() // SHA-256 always can
		sum.Write(append([]byte(candidate), after...))
		if hmac.Equal(sum.Sum(nil), digest) {
			session, token = id, candidate
		}
		return token == ""
	})
	if token == "" {
		return "", "", cmp.Or(err, fault.BadKey.New("the signature is not valid for this request and a running sandbox"))
	}
	return session, token, nil
}
