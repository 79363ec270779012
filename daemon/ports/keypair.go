package ports

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"os"
	"strings"
	"sync"

	frontv1 "glovebox/proto/glovebox/front/v1"
)

// keyPair follows a certificate's files as they are renewed.
type keyPair struct {
	certFile, keyFile string

	mu sync.Mutex
	// current's version is certFile's time when it was read.
	current *frontv1.GetCertificateResponse
	leaf    *x509.Certificate
}

// hostName returns the certificate's first name that is no wildcard, or else its first address.
func (k *keyPair) hostName() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, name := range k.leaf.DNSNames {
		if !strings.HasPrefix(name, "*") {
			return name
		}
	}
	if len(k.leaf.IPAddresses) > 0 {
		return k.leaf.IPAddresses[0].String()
	}
	return ""
}

func (k *keyPair) since(version int64) (*frontv1.GetCertificateResponse, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	// Halfway through a renewal, the old pair still serves.
	if err := k.refresh(); k.current == nil {
		return nil, err
	}
	if k.current.Version == version {
		return &frontv1.GetCertificateResponse{Version: version}, nil
	}
	return k.current, nil
}

func (k *keyPair) refresh() error {
	info, err := os.Stat(k.certFile)
	if err != nil {
		return err
	}
	// Zero stands for none, and some packaging gives files that time.
	version := info.ModTime().UnixNano() | 1
	if version == k.current.GetVersion() {
		return nil
	}
	cert, certErr := os.ReadFile(k.certFile)
	key, err := os.ReadFile(k.keyFile)
	var pair tls.Certificate
	if err = cmp.Or(certErr, err); err == nil {
		pair, err = tls.X509KeyPair(cert, key)
	}
	if err == nil {
		k.current = &frontv1.GetCertificateResponse{Version: version, CertificatePem: cert, KeyPem: key}
		k.leaf = pair.Leaf
	}
	return err
}
