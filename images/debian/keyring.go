package debian

import (
	"context"
	"crypto/sha1"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const hostKeyring = "/usr/share/keyrings/debian-archive-keyring.gpg"

// debianKeys are the only keys that set-up trusts, by OpenPGP fingerprint.
var debianKeys = []string{
	"04B54C3CDCA79751B16BC6B5225629DF75B188BD", // Debian 13, archive
	"5E04A1E3223A19A20706E20F9904613D4CCE68C6", // Debian 13, security
	"41587F7DB8C774BCCF131416762F67A0B2C39DE4", // Debian 13, stable release
}

// keyring writes keyring.gpg. Where the host's keyring lacks a key, the mirror
// supplies it: a key proves itself by its fingerprint, wherever it came from.
func (b bootstrap) keyring(ctx context.Context, hostFile string) error {
	data, _ := os.ReadFile(hostFile)
	keys := pinnedKeys(data, debianKeys)
	if len(keys) < len(debianKeys) {
		b.say("Fetching Debian 13's signing keys, which this host lacks")
		if err := b.run(ctx, io.Discard, "--variant=extract", "--skip=update", hook("setup", "keyring")); err != nil {
			return err
		}
		err := ReadDeb(ctx, filepath.Join(b.work, "keyring.deb"), func(name string, r io.Reader) error {
			if !strings.HasPrefix(name, "usr/share/keyrings/") {
				return nil
			}
			data, err := io.ReadAll(io.LimitReader(r, 4<<20))
			maps.Copy(keys, pinnedKeys(data, debianKeys))
			return err
		})
		if err != nil {
			return err
		}
	}
	if len(keys) < len(debianKeys) {
		return errors.New("the mirror's debian-archive-keyring lacks Debian 13's signing keys: choose another with --mirror")
	}
	return os.WriteFile(filepath.Join(b.work, "keyring.gpg"), slices.Concat(slices.Collect(maps.Values(keys))...), 0o600)
}

// pinnedKeys returns, by fingerprint, the wanted keys of an untrusted binary
// keyring. Each keeps its subkeys, user ids and signatures, which the verifier
// checks against the primary key, and no packet of another kind.
func pinnedKeys(data []byte, wanted []string) map[string][]byte {
	const signature, publicKey, userID, subkey = 2, 6, 13, 14
	keys := map[string][]byte{}
	current := ""
	for {
		tag, body, size := nextPacket(data)
		if size == 0 {
			return keys
		}
		switch tag {
		case publicKey:
			prefix := binary.BigEndian.AppendUint16([]byte{0x99}, uint16(len(body)))
			current = fmt.Sprintf("%X", sha1.Sum(append(prefix, body...)))
			if !slices.Contains(wanted, current) || keys[current] != nil {
				current = ""
			}
		case signature, userID, subkey:
		default:
			current = ""
		}
		if current != "" {
			keys[current] = append(keys[current], data[:size]...)
		}
		data = data[size:]
	}
}

// nextPacket reads one OpenPGP packet of definite length (RFC 9580, 4.2). Its
// size is zero if there is none.
func nextPacket(data []byte) (tag byte, body []byte, size int) {
	if len(data) < 6 || data[0]&0x80 == 0 {
		return 0, nil, 0
	}
	var start, length int
	modern := data[0]&0x40 != 0
	if tag = data[0] & 0x3f; !modern {
		tag >>= 2
	}
	switch first, kind := int(data[1]), data[0]&3; {
	case modern && first < 192, !modern && kind == 0:
		start, length = 2, first
	case modern && first < 224:
		start, length = 3, (first-192)<<8+int(data[2])+192
	case modern && first == 255:
		start, length = 6, int(binary.BigEndian.Uint32(data[2:]))
	case !modern && kind == 1:
		start, length = 3, int(binary.BigEndian.Uint16(data[1:]))
	case !modern && kind == 2:
		start, length = 5, int(binary.BigEndian.Uint32(data[1:]))
	default:
		return 0, nil, 0
	}
	if length > len(data)-start {
		return 0, nil, 0
	}
	return tag, data[start : start+length], start + length
}
