// Package trust knows where programs keep the authorities that they trust, and adds the
// gateway's to each kind of store and takes it out again.
package trust

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"path/filepath"
	"slices"
	"strings"
)

// The files that a guest or a container is given, in one directory.
const (
	CAFile     = "ca.crt"
	BundleFile = "ca-bundle.crt"
	NSSDir     = "nssdb"
)

const (
	// Bundle is where most programs look first.
	Bundle = "/etc/ssl/certs/ca-certificates.crt"
	// Anchor is taken in by the tool that rebuilds Bundle.
	Anchor = "/usr/local/share/ca-certificates/glovebox.crt"
	// AnchorLink leads to Anchor. Debian makes Java's store from such links.
	AnchorLink = "/etc/ssl/certs/glovebox.pem"
	// ExtraVariable names a file with only the authorities to add to a program's own.
	ExtraVariable = "NODE_EXTRA_CA_CERTS"
)

var (
	// Bundles are where distributions keep their roots.
	Bundles = []string{
		Bundle,
		"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
		"/etc/pki/tls/certs/ca-bundle.crt",
		"/etc/ssl/ca-bundle.pem",
		"/etc/ssl/cert.pem",
	}
	// OtherAnchors are Anchor's like, on distributions that have their directories.
	OtherAnchors = []string{"/etc/pki/ca-trust/source/anchors/glovebox.crt", "/etc/pki/trust/anchors/glovebox.crt"}
)

// Env returns the variables that point tools with roots of their own at a bundle, or at
// the CA's own file.
func Env(bundle, ca string) map[string]string {
	env := map[string]string{ExtraVariable: ca}
	for _, name := range []string{
		"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "CARGO_HTTP_CAINFO",
		"GIT_SSL_CAINFO", "AWS_CA_BUNDLE", "DENO_CERT", "NIX_SSL_CERT_FILE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
	} {
		env[name] = bundle
	}
	return env
}

// CA is the gateway's certificate authority.
type CA struct{ cert *x509.Certificate }

// Parse reads a certificate in PEM.
func Parse(text []byte) (CA, error) {
	block, _ := pem.Decode(text)
	if block == nil {
		return CA{}, errors.New("the gateway's CA is not in PEM")
	}
	cert, err := x509.ParseCertificate(block.Bytes)
	return CA{cert}, err
}

// MayHold reports whether a file with this name can be a store.
func MayHold(path string) bool {
	name := filepath.Base(path)
	return strings.Contains(name, "cacerts") || name == nssModulesFile ||
		slices.Contains([]string{".crt", ".pem", ".cer", ".jks", ".p12", ".keystore", ".truststore"}, filepath.Ext(name))
}

// MayLinkToAnchor reports whether a link with this name can be one that is made for each
// authority when the stores are rebuilt.
func MayLinkToAnchor(path string) bool {
	return strings.Contains(path, "/certs/") || strings.Contains(path, "/ca-trust/") || strings.HasPrefix(path, "/var/lib/ca-certificates/")
}

// AddToBundle returns a PEM bundle that has the CA. It goes first, so that what the
// bundle ends with, or is later given, does not matter.
func (ca CA) AddToBundle(bundle []byte) ([]byte, error) {
	block := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.cert.Raw})
	if bytes.Contains(bundle, block) {
		return bundle, nil
	}
	return append(block, bundle...), nil
}

// Remove returns a store of any kind without the CA, whichever tool added it. It undoes
// this package's own additions byte for byte. With an error it returns store.
func (ca CA) Remove(store []byte) ([]byte, error) {
	if bytes.Contains(store, ca.cert.Raw) {
		return ca.removeFromKeystore(store)
	}
	return ca.removeFromBundle(removeNSSModule(store)), nil
}

func (ca CA) removeFromBundle(rest []byte) []byte {
	begin := []byte("-----BEGIN ")
	kept := make([]byte, 0, len(rest))
	for {
		start := bytes.Index(rest, begin)
		if start < 0 {
			return append(kept, rest...)
		}
		kept, rest = append(kept, rest[:start]...), rest[start:]
		// Decode would pass over a broken block, to the next.
		end := len(rest)
		if next := bytes.Index(rest[1:], begin); next >= 0 {
			end = 1 + next
		}
		block, after := pem.Decode(rest[:end])
		// OpenSSL's trusted certificates have their uses after them.
		if block == nil || !bytes.HasPrefix(block.Bytes, ca.cert.Raw) {
			kept, rest = append(kept, rest[:end]...), rest[end:]
			continue
		}
		rest = rest[end-len(after):]
		// p11-kit puts a title above each certificate, and an empty line between two.
		if untitled, ok := bytes.CutSuffix(kept, []byte("# "+ca.cert.Subject.CommonName+"\n")); ok {
			kept, rest = untitled, bytes.TrimPrefix(rest, []byte("\n"))
		}
	}
}
