package egress

import (
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
)

// hostRoots returns, as PEM, the authorities that x509.SystemCertPool would
// trust. That pool cannot be written out, and a gateway can open no file.
func hostRoots() (roots []byte) {
	seen := map[string]bool{}
	add := func(path string) bool {
		data, err := os.ReadFile(path)
		for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
			// These directories may hold private keys too.
			if block.Type == "CERTIFICATE" && !seen[string(block.Bytes)] {
				seen[string(block.Bytes)] = true
				roots = append(roots, pem.EncodeToMemory(block)...)
			}
		}
		return err == nil
	}
	bundles := []string{
		"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
		"/etc/pki/tls/cacert.pem", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/ssl/cert.pem",
	}
	if file := os.Getenv("SSL_CERT_FILE"); file != "" {
		bundles = []string{file}
	}
	for _, bundle := range bundles {
		if add(bundle) {
			break
		}
	}
	dirs := []string{"/etc/ssl/certs", "/etc/pki/tls/certs"}
	if list := os.Getenv("SSL_CERT_DIR"); list != "" {
		dirs = filepath.SplitList(list)
	}
	for _, dir := range dirs {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			path := filepath.Join(dir, entry.Name())
			// A link within the directory is a second name for one of its files.
			if target, err := os.Readlink(path); err != nil || strings.Contains(target, "/") {
				add(path)
			}
		}
	}
	return roots
}
