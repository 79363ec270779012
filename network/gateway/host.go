package gateway

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"net"
	"net/netip"

	"glovebox/network/policy"
)

// These let the engine's own requests for a tenant keep to a gateway's rules.

// Dial connects to one of a name's addresses that judge allows, through the proxy if
// there is one. Its error names no address of the host's, and quotes no upstream.
func (s Settings) Dial(ctx context.Context, name string, port uint16, judge func(addr netip.Addr, own []netip.Addr) policy.Decision) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	r := newRouter(s, func(ctx context.Context, host string) ([]netip.Addr, error) {
		return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	}, func() *x509.CertPool { return nil })
	own, err := OwnAddresses()
	if err != nil {
		return nil, fail(codeUnreachable, "the host could not list its own addresses")
	}
	found, _ := r.lookUp(ctx, name) // sift explains that there are none
	addrs, why := r.sift(name, port, found, func(addr netip.Addr) policy.Decision { return judge(addr, own) })
	conn, _, why := r.dial(ctx, name, port, addrs, why)
	if why != nil {
		return nil, why
	}
	return conn, nil
}

// Explain words the error of a request over a connection from Dial, as safely.
func Explain(err error) string {
	if why, ok := errors.AsType[*refusal](err); ok {
		return why.explanation
	}
	return cause(err)
}

// Mask returns data with each form of a credential overwritten.
func Mask(data []byte, secret string) []byte {
	out := bytes.Clone(data)
	newMask(secret).cover(out, data)
	return out
}
