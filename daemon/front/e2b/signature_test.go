package e2b

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"testing"
	"time"

	frontv1 "glovebox/proto/glovebox/front/v1"
)

func signedRequest(method, text string, query url.Values) *http.Request {
	sum := sha256.Sum256([]byte(text))
	query.Set("signature", "v1_"+base64.RawStdEncoding.EncodeToString(sum[:]))
	return &http.Request{Method: method, URL: &url.URL{RawQuery: query.Encode()}}
}

func madeWith(s *frontv1.FindSignerRequest, token string) bool {
	return [sha256.Size]byte(s.Digest) == sha256.Sum256(slices.Concat(s.Before, []byte(token), s.After))
}

func TestASignatureExpires(t *testing.T) {
	r := signedRequest(http.MethodGet, "f:read::token:100", url.Values{"path": {"f"}, "signature_expiration": {"100"}})
	if s, err := parseSignature(r, time.Unix(100, 0)); err != nil || !madeWith(s, "token") || madeWith(s, "other") {
		t.Errorf("in time: %v", err)
	}
	if _, err := parseSignature(r, time.Unix(101, 0)); !errors.Is(err, errExpired) {
		t.Errorf("too late: %v", err)
	}
	r = signedRequest(http.MethodGet, "f:read::token:100", url.Values{"path": {"f"}})
	if s, err := parseSignature(r, time.Unix(101, 0)); err != nil || madeWith(s, "token") {
		t.Errorf("without its expiry: %v", err)
	}
}

// FuzzSignature checks that leave to read a file is never leave to write one.
func FuzzSignature(f *testing.F) {
	f.Add("a:write:root", "a", "root:read:")
	f.Add("a", "a", "")
	f.Fuzz(func(t *testing.T, signedPath, path, user string) {
		r := signedRequest(http.MethodPost, signedPath+":read::token", url.Values{"path": {path}, "username": {user}})
		if s, err := parseSignature(r, time.Now()); err == nil && madeWith(s, "token") {
			t.Errorf("a signature to read %q writes %q as %q", signedPath, path, user)
		}
	})
}
