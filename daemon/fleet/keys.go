package fleet

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"glovebox/daemon/access"
	"glovebox/daemon/secrets"
	"glovebox/daemon/store"
	"glovebox/internal/atomicfile"
	"glovebox/internal/text"
	"glovebox/network/ca"
)

const (
	authorityFile   = "ca.crt"
	objectsKeyFile  = "objects.key"
	objectsKeyMark  = "glovebox-objects-v1:"
	certificateLife = 10 * 365 * 24 * time.Hour
)

// Keys is a directory of a fleet's keys. Each role needs only some of its files.
type Keys string

// Files names those that a role needs.
func Files(role store.Role) []string {
	names := []string{authorityFile, string(role) + ".crt", string(role) + ".key"}
	switch role {
	case store.RoleAPI:
		return append(names, access.SandboxKeyFile, secrets.KeyFile)
	case store.RoleHost:
		return append(names, access.SandboxKeyFile, objectsKeyFile, ca.FileName)
	}
	return names
}

func (k Keys) path(name string) string { return filepath.Join(string(k), name) }

// Check comes first, since the owners of some of the files would make a missing one anew.
func (k Keys) Check(role store.Role) error {
	for _, name := range Files(role) {
		if _, err := os.ReadFile(k.path(name)); err != nil {
			return fmt.Errorf("read the fleet's keys: %w; `glovebox fleet keys` makes them, once for the whole fleet", err)
		}
	}
	_, err := k.identity(role)
	return err
}

// Secrets returns a Kubernetes list with each role's files apart, since a node can read the whole of a Secret that its pods use.
func (k Keys) Secrets(prefix string) (map[string]any, error) {
	var items []any
	for _, role := range []store.Role{store.RoleAPI, store.RoleHost, RoleHolder} {
		data, err := map[string][]byte{}, k.Check(role)
		for _, name := range Files(role) {
			if err == nil {
				data[name], err = os.ReadFile(k.path(name))
			}
		}
		if err != nil {
			return nil, err
		}
		items = append(items, map[string]any{"apiVersion": "v1", "kind": "Secret", "metadata": map[string]string{"name": prefix + "-" + string(role)}, "data": data})
	}
	return map[string]any{"apiVersion": "v1", "kind": "List", "items": items}, nil
}

// CheckAgainst refuses another key than the one that the fleet's data was first encrypted with.
func (k Keys) CheckAgainst(ctx context.Context, s *store.Store, role store.Role) error {
	name := map[store.Role]string{store.RoleAPI: secrets.KeyFile, store.RoleHost: objectsKeyFile}[role]
	key, err := k.text(name)
	if err != nil {
		return err
	}
	digest := sha256.Sum256([]byte(key))
	if same, err := s.AgreeOnKey(ctx, name, digest[:]); err != nil || same {
		return err
	}
	return fmt.Errorf("%s is not the one that this fleet's other members have: give all of them the same keys", k.path(name))
}

func (k Keys) text(name string) (string, error) {
	content, err := os.ReadFile(k.path(name))
	return strings.TrimSpace(string(text.Decode(content))), err
}

// Objects returns the key that objects are encrypted with.
func (k Keys) Objects() ([]byte, error) {
	content, err := k.text(objectsKeyFile)
	if err != nil {
		return nil, err
	}
	digits, known := strings.CutPrefix(content, objectsKeyMark)
	key, err := hex.DecodeString(digits)
	if !known || err != nil || len(key) != sha256.Size {
		return nil, fmt.Errorf("%s is damaged, or from a newer Glovebox", k.path(objectsKeyFile))
	}
	return key, nil
}

// Generate makes the files that are missing. The certificates come as a set, from an authority whose
// key is not kept. With a state directory, its own keys are taken over where it has them.
func (k Keys) Generate(stateDir string) error {
	if err := os.MkdirAll(string(k), 0o700); err != nil {
		return err
	}
	if stateDir != "" {
		for _, name := range []string{secrets.KeyFile, access.SandboxKeyFile, filepath.Join("ca", ca.FileName)} {
			content, err := os.ReadFile(filepath.Join(stateDir, name))
			if err == nil {
				err = k.create(filepath.Base(name), content)
			}
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	key := make([]byte, sha256.Size)
	rand.Read(key)
	_, gatewayErr := ca.Open(string(k))
	_, sandboxErr := access.OpenSandboxTokens(nil, string(k))
	return errors.Join(gatewayErr, sandboxErr, k.create(secrets.KeyFile, secrets.NewKey()),
		k.create(objectsKeyFile, fmt.Appendf(nil, "%s%x\n", objectsKeyMark, key)), k.generateCertificates())
}

// create leaves a file that exists.
func (k Keys) create(name string, content []byte) error {
	if _, err := os.Stat(k.path(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return atomicfile.Write(k.path(name), content, 0o600)
}

func (k Keys) generateCertificates() error {
	if _, err := os.Stat(k.path(authorityFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	root := &x509.Certificate{Subject: pkix.Name{CommonName: "Glovebox fleet " + rand.Text()[:8]}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	rootKey, rootPEM, err := issue(root, root, nil)
	if err != nil {
		return err
	}
	for _, role := range []store.Role{store.RoleAPI, store.RoleHost, RoleHolder} {
		key, certificate, err := issue(&x509.Certificate{
			Subject: pkix.Name{CommonName: nameOf(role)}, DNSNames: []string{nameOf(role)},
			KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		}, root, rootKey)
		if err != nil {
			return err
		}
		der, err := x509.MarshalPKCS8PrivateKey(key)
		err = errors.Join(err, atomicfile.Write(k.path(string(role)+".crt"), certificate, 0o600),
			atomicfile.Write(k.path(string(role)+".key"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), 0o600))
		if err != nil {
			return err
		}
	}
	return k.create(authorityFile, rootPEM)
}

// issue signs with the new key itself if the parent has none.
func issue(template, parent *x509.Certificate, parentKey *ecdsa.PrivateKey) (*ecdsa.PrivateKey, []byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-24*time.Hour), time.Now().Add(certificateLife)
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), cmp.Or(parentKey, key))
	return key, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), err
}
