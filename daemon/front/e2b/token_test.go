package e2b

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestTokensSurviveAReopeningAndNameOneGrant(t *testing.T) {
	dir := t.TempDir()
	open := func(dir string) *tokens {
		opened, err := openTokens(nil, dir)
		if err != nil {
			t.Fatal(err)
		}
		return opened
	}
	admits := func(by *tokens, session, token string) bool {
		_, err := by.admit(&http.Request{URL: &url.URL{}, Header: http.Header{"E2b-Sandbox-Id": {session}, "X-Access-Token": {token}}})
		return err == nil
	}
	token, again := open(dir).token(grant{"one", "a"}), open(dir)
	if !admits(again, "one", token) {
		t.Error("the token did not survive")
	}
	if admits(again, "two", token) || admits(again, "one", tokenPrefix+"b"+token[len(tokenPrefix)+1:]) || admits(open(t.TempDir()), "one", token) {
		t.Error("the token served for another sandbox, key or daemon")
	}
	path := filepath.Join(dir, secretFile)
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
		t.Errorf("the secret's file: %v, %v", info, err)
	}
	if err := os.WriteFile(path, []byte(secretPrefix), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := openTokens(nil, dir); err == nil {
		t.Error("an empty secret was accepted")
	}
}

func signedRequest(method, text string, query url.Values) *http.Request {
	sum := sha256.Sum256([]byte(text))
	query.Set("signature", "v1_"+base64.RawStdEncoding.EncodeToString(sum[:]))
	return &http.Request{Method: method, URL: &url.URL{RawQuery: query.Encode()}}
}

func TestASignatureExpires(t *testing.T) {
	r := signedRequest(http.MethodGet, "f:read::token:100", url.Values{"path": {"f"}, "signature_expiration": {"100"}})
	if s, err := parseSignature(r, time.Unix(100, 0)); err != nil || !s.madeWith("token") || s.madeWith("other") {
		t.Errorf("in time: %v", err)
	}
	if _, err := parseSignature(r, time.Unix(101, 0)); !errors.Is(err, errExpired) {
		t.Errorf("too late: %v", err)
	}
	r = signedRequest(http.MethodGet, "f:read::token:100", url.Values{"path": {"f"}})
	if s, err := parseSignature(r, time.Unix(101, 0)); err != nil || s.madeWith("token") {
		t.Errorf("without its expiry: %v", err)
	}
}

// FuzzSignature checks that leave to read a file is never leave to write one.
func FuzzSignature(f *testing.F) {
	f.Add("a:write:root", "a", "root:read:")
	f.Add("a", "a", "")
	f.Fuzz(func(t *testing.T, signedPath, path, user string) {
		r := signedRequest(http.MethodPost, signedPath+":read::token", url.Values{"path": {path}, "username": {user}})
		if s, err := parseSignature(r, time.Now()); err == nil && s.madeWith("token") {
			t.Errorf("a signature to read %q writes %q as %q", signedPath, path, user)
		}
	})
}
