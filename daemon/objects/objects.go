// Package objects keeps a fleet's large files in S3: the disks and memory of sessions and
// snapshots, and the roots of images.
//
// A file is cut into chunks, and each distinct chunk is one object. The store knows which
// there are and who uses them, so S3 is never listed, and an object is never replaced by another.
package objects

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/semaphore"

	"glovebox/daemon/store"
)

const (
	// chunkBytes belongs to the format.
	chunkBytes = 1 << 20
	// objectFormat is an object's first byte. The rest is a chunk under zstd, and then
	// under AES-256-GCM with a key that is derived from the chunk's hash.
	objectFormat    = 1
	manifestVersion = 1
	// transfers is how many objects one process moves at once.
	transfers = 16
)

// Store is one process's access to the objects.
type Store struct {
	records  *store.Store
	bucket   *bucket
	key      []byte
	encoder  *zstd.Encoder
	decoder  *zstd.Decoder
	underWay *semaphore.Weighted
}

// Open makes no request. Without a key, it can only collect.
func Open(records *store.Store, at Location, key []byte) (*Store, error) {
	b, err := openBucket(at)
	if err != nil {
		return nil, fmt.Errorf("the object store: %w", err)
	}
	encoder, encoderErr := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest))
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(2*chunkBytes))
	return &Store{records, b, key, encoder, decoder, semaphore.NewWeighted(transfers)}, errors.Join(encoderErr, err)
}

// manifest is an upload's files. Its JSON belongs to the store's format.
type manifest struct {
	Version int    `json:"version"`
	Files   []file `json:"files"`
}

type file struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
	Mode uint32 `json:"mode"`
	// Chunks has a chunk's id for each multiple of chunkBytes that is not all zeros.
	Chunks map[int64]int64 `json:"chunks"`
}

// hash is keyed, so that an object's name tells nothing of its content. It differs between
// scopes, so that no tenant can learn from an upload's speed what another has.
func (s *Store) hash(scope string, chunk []byte) []byte {
	mac := hmac.New(sha256.New, s.key)
	mac.Write([]byte(scope + "\x00"))
	mac.Write(chunk)
	return mac.Sum(nil)
}

func objectName(c store.Chunk) string { return fmt.Sprintf("chunks/%x-%d", c.Hash[:16], c.ID) }

func (s *Store) cipherOf(c store.Chunk) (cipher.AEAD, error) {
	key, err := hkdf.Key(sha256.New, s.key, c.Hash, "glovebox object", 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

func (s *Store) seal(c store.Chunk, content []byte) ([]byte, error) {
	aead, err := s.cipherOf(c)
	if err != nil {
		return nil, err
	}
	return aead.Seal([]byte{objectFormat}, nil, s.encoder.EncodeAll(content, nil), nil), nil
}

func (s *Store) unseal(c store.Chunk, object []byte) ([]byte, error) {
	aead, err := s.cipherOf(c)
	if err != nil {
		return nil, err
	} else if len(object) == 0 || object[0] != objectFormat {
		return nil, errors.New("it is of no known format")
	}
	packed, err := aead.Open(nil, nil, object[1:], nil)
	if err != nil {
		return nil, errors.New("it fails its checksum, or was stored with another objects.key")
	}
	return s.decoder.DecodeAll(packed, make([]byte, 0, c.Bytes))
}
