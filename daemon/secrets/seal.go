package secrets

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"strings"

	"glovebox/internal/atomicfile"
	"glovebox/internal/text"
)

const (
	// KeyFile is the name, in the state directory, of the key that seals secrets.
	KeyFile = "secrets.key"

	keyPrefix = "glovebox-secrets-v1:"
	// sealFormat is AES-256-GCM with a random nonce, bound to the tenant and
	// the name so that a row copied to another place does not open.
	sealFormat = 1
)

func readKey(path string) (cipher.AEAD, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	digits, known := strings.CutPrefix(strings.TrimSpace(string(text.Decode(content))), keyPrefix)
	key, err := hex.DecodeString(digits)
	if !known || err != nil || len(key) != 32 {
		return nil, fmt.Errorf("%s is damaged, or from a newer Glovebox", path)
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// createKey makes the key durable before anything is sealed with it. The
// caller holds the store's write lock, which keeps other processes out.
func createKey(path string) error { return atomicfile.Write(path, NewKey(), 0o600) }

// NewKey returns the content of a KeyFile.
func NewKey() []byte {
	key := make([]byte, 32)
	rand.Read(key)
	return fmt.Appendf(nil, "%s%x\n", keyPrefix, key)
}

func seal(key cipher.AEAD, tenant, name, value string) []byte {
	return key.Seal([]byte{sealFormat}, nil, []byte(value), place(tenant, name))
}

func unseal(key cipher.AEAD, tenant, name string, sealed []byte) (string, error) {
	if len(sealed) == 0 || sealed[0] != sealFormat {
		return "", errors.New("it was stored by a newer Glovebox")
	}
	value, err := key.Open(nil, nil, sealed[1:], place(tenant, name))
	if err != nil {
		return "", errors.New("it was not stored with this " + KeyFile)
	}
	return string(value), nil
}

func place(tenant, name string) []byte { return []byte(tenant + "\x00" + name) }
