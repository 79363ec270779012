package e2b

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"hash"
	"net/http"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

var (
	errSignature = status.Error(codes.Unauthenticated, "the signature is not valid for this request and a running sandbox")
	errExpired   = status.Error(codes.Unauthenticated, "signature is already expired")
)

// signature is what a signed URL claims: "v1_" and the SHA-256, in base64, of
// PATH:OPERATION:USER:TOKEN, with :EXPIRY at the end if it has one.
type signature struct {
	digest []byte
	before hash.Cloner // has taken what precedes the token
	after  string
}

func parseSignature(r *http.Request, now time.Time) (*signature, error) {
	query := r.URL.Query()
	// A "+" that was not escaped arrives as a space.
	encoded, known := strings.CutPrefix(strings.ReplaceAll(query.Get("signature"), " ", "+"), "v1_")
	digest, err := base64.RawStdEncoding.DecodeString(encoded)
	// With a colon in the user, one signed text could stand for two requests.
	if !known || err != nil || len(digest) != sha256.Size || strings.Contains(query.Get("username"), ":") {
		return nil, errSignature
	}
	s := &signature{digest: digest, before: sha256.New().(hash.Cloner)}
	if query.Has("signature_expiration") {
		expiry, err := strconv.ParseInt(query.Get("signature_expiration"), 10, 64)
		if err != nil {
			return nil, errSignature
		}
		if expiry < now.Unix() {
			return nil, errExpired
		}
		s.after = ":" + strconv.FormatInt(expiry, 10)
	}
	operation := "read"
	if r.Method == http.MethodPost {
		operation = "write"
	}
	s.before.Write([]byte(query.Get("path") + ":" + operation + ":" + query.Get("username") + ":"))
	return s, nil
}

func (s *signature) madeWith(token string) bool {
	sum, err := s.before.Clone()
	if err != nil {
		return false
	}
	sum.Write([]byte(token + s.after))
	return hmac.Equal(sum.Sum(nil), s.digest)
}

// signer tries the token of every live sandbox, since a signed URL names none.
func (t *tokens) signer(r *http.Request) (grant, error) {
	s, err := parseSignature(r, time.Now())
	if err != nil {
		return grant{}, err
	}
	if err := t.searching.Acquire(r.Context(), 1); err != nil {
		return grant{}, err
	}
	defer t.searching.Release(1)
	var found *grant
	err = t.store.E2BGrants(r.Context(), func(session, keyID string) bool {
		if g := (grant{session, keyID}); s.madeWith(t.token(g)) {
			found = &g
		}
		return found == nil
	})
	if found == nil {
		return grant{}, cmp.Or(err, errSignature)
	}
	return *found, nil
}
