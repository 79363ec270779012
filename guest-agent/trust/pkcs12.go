package trust

import (
	"bytes"
	"encoding/asn1"
	"slices"
)

// A PKCS #12 file (RFC 7292) is a list of safes, each a list of bags. Java's own cacerts
// has no password, so no MAC, and safes that are not encrypted.
var (
	oidData          = oid(1, 2, 840, 113549, 1, 7, 1)
	oidCertBag       = oid(1, 2, 840, 113549, 1, 12, 10, 1, 3)
	oidX509          = oid(1, 2, 840, 113549, 1, 9, 22, 1)
	oidFriendlyName  = oid(1, 2, 840, 113549, 1, 9, 20)
	oidJavaTrusts    = oid(2, 16, 840, 1, 113894, 746875, 1, 1)
	oidAnyUsage      = oid(2, 5, 29, 37, 0)
	pkcs12Version    = []byte{asn1.TagInteger, 1, 3}
	sequence, set    = asn1.RawValue{Tag: asn1.TagSequence, IsCompound: true}, asn1.RawValue{Tag: asn1.TagSet, IsCompound: true}
	octets, explicit = asn1.RawValue{Tag: asn1.TagOctetString}, asn1.RawValue{Class: asn1.ClassContextSpecific, IsCompound: true}
)

func oid(numbers ...int) []byte {
	// Each program that the agent acts as would pay for reflection at its start.
	body := []byte{byte(40*numbers[0] + numbers[1])}
	for _, n := range numbers[2:] {
		body = appendBase128(body, uint64(n))
	}
	return append([]byte{asn1.TagOID, byte(len(body))}, body...)
}

// appendBase128 writes seven bits a byte, highest first, as both ASN.1 and SQLite do.
func appendBase128(b []byte, n uint64) []byte {
	for shift := 56; shift > 0; shift -= 7 {
		if n>>shift != 0 {
			b = append(b, byte(n>>shift)|0x80)
		}
	}
	return append(b, byte(n)&0x7f)
}

func wrap(kind asn1.RawValue, parts ...[]byte) []byte {
	kind.Bytes = slices.Concat(parts...)
	der, _ := asn1.Marshal(kind) // a raw value cannot fail
	return der
}

// unwrap returns the values inside the first of der, as far as they can be read. Callers
// check the result by wrapping it again.
func unwrap(der []byte) (parts [][]byte) {
	var value asn1.RawValue
	_, err := asn1.Unmarshal(der, &value)
	for rest := value.Bytes; err == nil && len(rest) > 0; {
		if rest, err = asn1.Unmarshal(rest, &value); err == nil {
			parts = append(parts, value.FullBytes)
		}
	}
	return parts
}

// wrapData returns a list as a ContentInfo of plain data.
func wrapData(list [][]byte) []byte {
	return wrap(sequence, oidData, wrap(explicit, wrap(octets, wrap(sequence, list...))))
}

func unwrapData(info []byte) (list [][]byte, ok bool) {
	parts := unwrap(info)
	// Down through the explicit tag, the octets and the sequence.
	for range 3 {
		if len(parts) > 0 {
			parts = unwrap(parts[len(parts)-1])
		}
	}
	return parts, bytes.Equal(wrapData(parts), info)
}

func wrapPKCS12(safes [][]byte) []byte { return wrap(sequence, pkcs12Version, wrapData(safes)) }

func unwrapPKCS12(store []byte) ([][]byte, error) {
	if parts := unwrap(store); len(parts) == 2 {
		if safes, _ := unwrapData(parts[1]); bytes.Equal(wrapPKCS12(safes), store) {
			return safes, nil
		}
	}
	return nil, errKeystore
}

func (ca CA) addToPKCS12(store []byte) ([]byte, error) {
	safes, err := unwrapPKCS12(store)
	if err != nil {
		return nil, err
	}
	bag := wrap(sequence, oidCertBag,
		wrap(explicit, wrap(sequence, oidX509, wrap(explicit, wrap(octets, ca.cert.Raw)))),
		wrap(set,
			wrap(sequence, oidJavaTrusts, wrap(set, oidAnyUsage)),
			wrap(sequence, oidFriendlyName, wrap(set, wrap(asn1.RawValue{Tag: asn1.TagBMPString}, utf16(ca.alias()))))))
	return wrapPKCS12(append(safes, wrapData([][]byte{bag}))), nil
}

// removeFromPKCS12 looks in every safe, since keytool merges them.
func removeFromPKCS12(store []byte, unwanted func(bag []byte) bool) ([]byte, error) {
	safes, err := unwrapPKCS12(store)
	if err != nil {
		return nil, err
	}
	var kept [][]byte
	for _, safe := range safes {
		if bags, plain := unwrapData(safe); !plain || !slices.ContainsFunc(bags, unwanted) {
			kept = append(kept, safe)
		} else if bags = slices.DeleteFunc(bags, unwanted); len(bags) > 0 {
			kept = append(kept, wrapData(bags))
		}
	}
	return wrapPKCS12(kept), nil
}
