package trust

import (
	"bytes"
	"crypto/sha1"
	"encoding/binary"
	"slices"
)

// A JKS file is this header, a count, the entries, and a digest keyed by the password.
var jksHeader = []byte{0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2}

const (
	jksPrivateKey  = 1
	jksCertificate = 2
	jksPassword    = "changeit"
)

func jksDigest(body []byte) []byte {
	sum := sha1.Sum(slices.Concat(utf16(jksPassword), []byte("Mighty Aphrodite"), body))
	return sum[:]
}

// editJKS keeps the order and the bytes of the entries, which a library's map would not.
func editJKS(store []byte, edit func(entries [][]byte) [][]byte) ([]byte, error) {
	end := len(store) - sha1.Size
	if end < len(jksHeader) || !bytes.Equal(store[end:], jksDigest(store[:end])) {
		return nil, errKeystore
	}
	r := jksReader{rest: store[len(jksHeader):end]}
	var entries [][]byte
	for count := r.number(4); count > 0 && !r.failed; count-- {
		entries = append(entries, r.entry())
	}
	if r.failed || len(r.rest) > 0 {
		return nil, errKeystore
	}
	entries = edit(entries)
	body := binary.BigEndian.AppendUint32(slices.Clone(jksHeader), uint32(len(entries)))
	body = append(body, slices.Concat(entries...)...)
	return append(body, jksDigest(body)...), nil
}

func (ca CA) jksEntry() []byte {
	text := func(b []byte, s string) []byte { return append(binary.BigEndian.AppendUint16(b, uint16(len(s))), s...) }
	entry := text(binary.BigEndian.AppendUint32(nil, jksCertificate), ca.alias())
	entry = text(binary.BigEndian.AppendUint64(entry, uint64(ca.cert.NotBefore.UnixMilli())), "X.509")
	return append(binary.BigEndian.AppendUint32(entry, uint32(len(ca.cert.Raw))), ca.cert.Raw...)
}

type jksReader struct {
	rest   []byte
	failed bool
}

func (r *jksReader) take(size uint64) (taken []byte) {
	if size > uint64(len(r.rest)) {
		r.failed = true
		return nil
	}
	taken, r.rest = r.rest[:size], r.rest[size:]
	return taken
}

func (r *jksReader) number(size uint64) (n uint64) {
	for _, b := range r.take(size) {
		n = n<<8 | uint64(b)
	}
	return n
}

func (r *jksReader) entry() []byte {
	start, certificates := r.rest, uint64(1)
	kind := r.number(4)
	r.take(r.number(2)) // the alias
	r.take(8)           // the date
	if kind == jksPrivateKey {
		r.take(r.number(4))
		certificates = r.number(4)
	} else if kind != jksCertificate {
		r.failed = true
	}
	for ; certificates > 0 && !r.failed; certificates-- {
		r.take(r.number(2)) // the type
		r.take(r.number(4))
	}
	return start[:len(start)-len(r.rest)]
}
