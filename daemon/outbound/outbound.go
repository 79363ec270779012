// Package outbound makes the engine's own HTTP requests to URLs that a tenant chose.
// Each connection passes the gateway's address checks, and no redirect is followed.
package outbound

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"time"

	"glovebox/network/gateway"
	"glovebox/network/policy"
)

const maxURL = 2048

// ParseURL takes what a Transport can call. Its error does not quote the URL, which may hold a key.
func ParseURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || len(text) > maxURL || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "http" || Port(u) == 0 {
		return nil, errors.New("the URL must be like https://example.com/path, in at most 2,048 bytes")
	} else if u.User != nil {
		return nil, errors.New("the URL cannot hold a user or a password, since it is shown and stored as it is")
	}
	return u, nil
}

// Port is zero for one that is not valid.
func Port(u *url.URL) uint16 {
	if u.Port() == "" {
		return map[string]uint16{"http": 80, "https": 443}[u.Scheme]
	}
	port, err := strconv.ParseUint(u.Port(), 10, 16)
	if err != nil {
		return 0
	}
	return uint16(port)
}

// Judge decides whether an address of a URL's host may be dialled. own is the host's addresses.
type Judge func(addr netip.Addr, own []netip.Addr) policy.Decision

// Public allows no private address.
func Public(addr netip.Addr, own []netip.Addr) policy.Decision {
	return policy.Set{Session: &policy.Policy{}, Ceiling: &policy.Policy{}}.Address(addr, own)
}

// UnderCeiling allows public addresses, and for a name that the ceiling lists, its private ranges.
func UnderCeiling(ceiling *policy.Policy, u *url.URL) Judge {
	return func(addr netip.Addr, own []netip.Addr) policy.Decision {
		if d := Public(addr, own); ceiling == nil || d.Verdict == policy.Allow {
			return d
		}
		return policy.Set{Session: ceiling, Ceiling: ceiling}.Upstream(u.Hostname(), Port(u), false, addr, own)
	}
}

// Transport calls u's host and port, and no other. Without TLS it calls no public address.
// Its errors are for gateway.Explain.
func Transport(network gateway.Settings, u *url.URL, judge Judge) http.RoundTripper {
	if u.Scheme == "http" {
		// A proxy would pick an address that nothing here has seen.
		network.ProxyByName = false
	}
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return network.Dial(ctx, u.Hostname(), Port(u), func(addr netip.Addr, own []netip.Addr) policy.Decision {
			if u.Scheme == "http" && Public(addr, own).Verdict == policy.Allow {
				return policy.Decision{Explanation: "a public address needs a URL with https"}
			}
			return judge(addr, own)
		})
	}
	// So each request is judged, and none is lost to a connection that the server has just closed.
	return &http.Transport{DialContext: dial, DisableKeepAlives: true, TLSHandshakeTimeout: 30 * time.Second, MaxResponseHeaderBytes: 64 << 10}
}
