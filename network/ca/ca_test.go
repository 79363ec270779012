package ca

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestRacingOpensAgree(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "ca")
	certs := make([][]byte, 16)
	var wg sync.WaitGroup
	for i := range certs {
		wg.Go(func() {
			a, err := Open(dir)
			if err != nil {
				t.Error(err)
				return
			}
			certs[i] = a.PEM()
		})
	}
	wg.Wait()
	for _, cert := range certs {
		if !bytes.Equal(cert, certs[0]) || bytes.Contains(cert, []byte("PRIVATE")) {
			t.Fatalf("got\n%s\nwant only the certificate\n%s", cert, certs[0])
		}
	}
	entries, err := os.ReadDir(dir)
	must(t, err)
	info, err := entries[0].Info()
	must(t, err)
	if len(entries) != 1 || info.Mode().Perm() != 0o600 {
		t.Errorf("got %v with mode %v, want one private file", entries, info.Mode())
	}
}

func TestStoredFile(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, FileName)
	first, err := Open(dir)
	must(t, err)
	data, err := os.ReadFile(path)
	must(t, err)

	edited := "\ufeff" + strings.TrimSpace(strings.ReplaceAll(string(data), "\n", "\r\n"))
	must(t, os.WriteFile(path, []byte(edited), 0o600))
	again, err := Open(dir)
	must(t, err)
	if !bytes.Equal(again.PEM(), first.PEM()) {
		t.Error("a BOM and CRLF changed the authority")
	}

	must(t, os.WriteFile(path, data[:100], 0o600))
	if _, err := Open(dir); err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("a damaged file gave %v, want an error that names it", err)
	}
	if kept, _ := os.ReadFile(path); !bytes.Equal(kept, data[:100]) {
		t.Error("a damaged file was replaced")
	}
}

var names = []string{"api.example.com", strings.Repeat("long-label.", 12) + "example.com"}

func TestLeafServesItsNameOnALaggingClock(t *testing.T) {
	a, err := Open(t.TempDir())
	must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(a.PEM())
	for _, name := range names {
		cert, err := a.Issue(name)
		must(t, err)
		_, err = cert.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: name, CurrentTime: time.Now().Add(-24 * time.Hour)})
		must(t, err)
		if cert.Leaf.VerifyHostname("other.example.com") == nil {
			t.Errorf("the leaf for %s serves another name", name)
		}
	}
}

// Python 3.13 and later set OpenSSL's X509_STRICT.
func TestStrictX509(t *testing.T) {
	if _, err := exec.LookPath("openssl"); err != nil {
		t.Skip("openssl is not installed")
	}
	dir := t.TempDir()
	a, err := Open(dir)
	must(t, err)
	root, leaf := filepath.Join(dir, "root.pem"), filepath.Join(dir, "leaf.pem")
	must(t, os.WriteFile(root, a.PEM(), 0o600))
	for _, name := range names {
		cert, err := a.Issue(name)
		must(t, err)
		must(t, os.WriteFile(leaf, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]}), 0o600))
		out, err := exec.Command("openssl", "verify", "-x509_strict", "-check_ss_sig", "-auth_level", "2", "-purpose", "sslserver",
			"-verify_hostname", name, "-trusted", root, leaf).CombinedOutput()
		if err != nil {
			t.Errorf("openssl refused the leaf for %s: %v\n%s", name, err, out)
		}
	}
}
