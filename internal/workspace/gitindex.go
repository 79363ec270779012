package workspace

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"

	"glovebox/internal/gitpath"
)

// cleanIndex returns a git index without its optional extensions, or nil if it
// is unsafe. Git does not check an index's paths when it reads them, so
// `git checkout .` would write to "../x" or ".git/hooks/x". The extensions are
// caches, and one of them can make git find entries where this code saw none.
func cleanIndex(data []byte, wide bool) []byte {
	sum := sha1.New()
	if wide {
		sum = sha256.New()
	}
	const headerSize, statSize, extendedFlag, lengthMask = 12, 40, 0x4000, 0xfff
	if len(data) < headerSize+sum.Size() || string(data[:4]) != "DIRC" {
		return nil
	}
	version, count := binary.BigEndian.Uint32(data[4:]), binary.BigEndian.Uint32(data[8:])
	if version < 2 || version > 4 {
		return nil
	}
	rest := data[headerSize : len(data)-sum.Size()]
	var name string
	for range count {
		at := statSize + sum.Size() + 2
		if len(rest) < at+2 {
			return nil
		}
		flags := binary.BigEndian.Uint16(rest[at-2:])
		if flags&extendedFlag != 0 {
			at += 2
		}
		keep := 0
		if version == 4 {
			// The name starts with the previous one, less this many bytes.
			strip := -1
			for more := true; more; at++ {
				if at >= len(rest) || strip > maxPath {
					return nil
				}
				strip, more = (strip+1)<<7|int(rest[at]&0x7f), rest[at]&0x80 != 0
			}
			keep = len(name) - strip
		}
		length := bytes.IndexByte(rest[at:], 0)
		if keep < 0 || length < 0 {
			return nil
		}
		name = name[:keep] + string(rest[at:at+length])
		at += length + 1
		if version < 4 {
			at = (at + 7) &^ 7
		}
		if at > len(rest) || len(name) >= lengthMask || len(name) != int(flags&lengthMask) || !gitpath.InWorkTree(name) {
			return nil
		}
		rest = rest[at:]
	}
	entries := data[:len(data)-sum.Size()-len(rest)]
	for len(rest) > 0 {
		// An extension that is not named in capitals is needed to read the entries.
		if len(rest) < 8 || rest[0] < 'A' || rest[0] > 'Z' || int64(binary.BigEndian.Uint32(rest[4:])) > int64(len(rest)-8) {
			return nil
		}
		rest = rest[8+int(binary.BigEndian.Uint32(rest[4:])):]
	}
	sum.Write(entries)
	return sum.Sum(bytes.Clone(entries))
}
