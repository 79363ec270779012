// Package ca is the installation's certificate authority. Guests trust its
// certificate, and the gateway shows them its leaves. Its key stays in the engine.
package ca

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"glovebox/internal/atomicfile"
	"glovebox/internal/text"
)

const (
	// FileName has both the key and the certificate, so that they appear together.
	// Its name carries the format's version.
	FileName = "authority.v1.pem"

	authorityLife = 20 * 365 * 24 * time.Hour
	leafLife      = 30 * 24 * time.Hour
	// backdate covers a guest whose clock is behind.
	backdate = 48 * time.Hour
	// maxCommonName is the bound that RFC 5280 sets.
	maxCommonName = 64
)

// Authority signs leaf certificates. It is safe for concurrent use.
type Authority struct {
	root tls.Certificate
}

// Open loads the authority kept in dir, and creates it on first use. Processes
// that race to create it all end up with the same one.
func Open(dir string) (*Authority, error) {
	path := filepath.Join(dir, FileName)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err := create(path); err != nil {
			return nil, fmt.Errorf("create the certificate authority in %s: %w", dir, err)
		}
		data, err = os.ReadFile(path)
	}
	if err != nil {
		return nil, fmt.Errorf("read the certificate authority: %w", err)
	}
	data = text.Decode(data)
	root, err := tls.X509KeyPair(data, data)
	switch {
	case err != nil:
	case !root.Leaf.IsCA:
		err = errors.New("its certificate may not sign others")
	case time.Now().After(root.Leaf.NotAfter):
		err = errors.New("it has expired")
	}
	if err != nil {
		return nil, fmt.Errorf("the certificate authority %s is unusable: %w; restore the file, or remove it to get a new authority", path, err)
	}
	return &Authority{root: root}, nil
}

// PEM returns the authority's certificate, without its key.
func (a *Authority) PEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.root.Leaf.Raw})
}

// Sign returns a server certificate, in DER, for one canonical host name and
// its holder's key. It is valid for 30 days; callers cache it.
func (a *Authority) Sign(name string, key *ecdsa.PublicKey) ([]byte, error) {
	id, err := keyID(key)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	template := &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"Glovebox"}},
		DNSNames:              []string{name},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.Add(leafLife),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
		SubjectKeyId:          id,
	}
	if len(name) <= maxCommonName {
		template.Subject.CommonName = name
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.root.Leaf, key, a.root.PrivateKey)
	if err != nil {
		return nil, fmt.Errorf("sign a certificate for %s: %w", name, err)
	}
	return der, nil
}

// Issue is Sign with a new key.
func (a *Authority) Issue(name string) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := a.Sign(name, &key.PublicKey)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}

func keyID(key *ecdsa.PublicKey) ([]byte, error) {
	point, err := key.Bytes()
	sum := sha256.Sum256(point)
	return sum[:20], err
}

func create(path string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	id, err := keyID(&key.PublicKey)
	if err != nil {
		return err
	}
	now := time.Now()
	template := &x509.Certificate{
		// Trust stores look issuers up by name, so two installations must differ.
		Subject:               pkix.Name{Organization: []string{"Glovebox"}, CommonName: fmt.Sprintf("Glovebox gateway CA %x", id[:4])},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.Add(authorityLife),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
		SubjectKeyId:          id,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	return publish(path, append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})...))
}

// publish makes path appear whole and durable, unless it exists by then: a
// link, unlike a rename, never replaces the winner of a race.
func publish(path string, data []byte) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(dir, ".authority-*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(data)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Link(f.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return atomicfile.Sync(dir)
}
