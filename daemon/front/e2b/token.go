package e2b

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/daemon/store"
	"glovebox/internal/atomicfile"
)

const (
	secretFile   = "e2b.key"
	secretPrefix = "glovebox-e2b-v1:"
	tokenPrefix  = "v1."
)

// grant is a key's use of one sandbox. Its token ends with either of them.
type grant struct{ session, keyID string }

// tokens derives access tokens, so that a copy of the store alone yields none.
type tokens struct {
	store  *store.Store
	secret []byte
	// searching keeps strangers' signatures to one core and one database reader.
	searching *semaphore.Weighted
}

func openTokens(s *store.Store, stateDir string) (*tokens, error) {
	path := filepath.Join(stateDir, secretFile)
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
	return &tokens{store: s, secret: secret, searching: semaphore.NewWeighted(1)}, nil
}

// createSecret relies on the state folder having one daemon.
func createSecret(path string) ([]byte, error) {
	secret := make([]byte, sha256.Size)
	rand.Read(secret)
	text := fmt.Appendf(nil, "%s%x\n", secretPrefix, secret)
	return text, atomicfile.Write(path, text, 0o600)
}

func (t *tokens) token(g grant) string {
	mac := hmac.New(sha256.New, t.secret)
	mac.Write([]byte(g.keyID + "\x00" + g.session))
	return tokenPrefix + g.keyID + "." + hex.EncodeToString(mac.Sum(nil))
}

// issue records a grant, so that its signatures can be found, and returns its token.
func (t *tokens) issue(ctx context.Context, g grant) (string, error) {
	return t.token(g), t.store.AddE2BGrant(ctx, g.session, g.keyID)
}

// admit returns the grant that a request proves. Whether its key and its sandbox
// still exist is for the caller to find.
func (t *tokens) admit(r *http.Request) (grant, error) {
	token := r.Header.Get("X-Access-Token")
	if token == "" && r.URL.Path == "/files" && r.URL.Query().Has("signature") {
		return t.signer(r)
	}
	keyID, _, _ := strings.Cut(strings.TrimPrefix(token, tokenPrefix), ".")
	g := grant{r.Header.Get("E2b-Sandbox-Id"), keyID}
	if !hmac.Equal([]byte(token), []byte(t.token(g))) {
		return grant{}, status.Error(codes.Unauthenticated, "this needs a sandbox's id in E2b-Sandbox-Id and its access token in X-Access-Token, which creating or connecting returns")
	}
	return g, nil
}
