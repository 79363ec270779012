package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"

	"glovebox/network/policy"
)

// ErrJournalFull is the error of Engine.Resolve when nothing new can be recorded.
var ErrJournalFull = errors.New("the journal is full")

// Engine is all that a gateway has of the host besides its sockets. Its methods
// are called concurrently, and never after Gateway.Close returns. Those that take
// a context wait while the engine is away, and must return when it ends.
type Engine interface {
	// Wait returns once a new decision may be made and recorded.
	Wait(ctx context.Context) error
	// Resolve returns the addresses of an allowed name, or with port 0 of the
	// operator's proxy, and the host's own.
	Resolve(ctx context.Context, host string, port uint16) (addrs, own []netip.Addr, err error)
	// Certificate returns what the guest is shown for an inspected name.
	Certificate(ctx context.Context, host string, port uint16) (*tls.Certificate, error)
	// Secret returns the value of a credential that the policy sends to host.
	Secret(ctx context.Context, host string, port uint16, c policy.Credential) (string, error)
	// Ask blocks until a person decides. When grant ends, the connections that
	// were opened under it are closed.
	Ask(ctx context.Context, host string, port uint16, rule string) (grant context.Context, ok bool)
	// SaveName makes a name's index durable. The guest gets the address after.
	SaveName(ctx context.Context, name string, index int) error
	// Record is called for a refusal or a failure before the guest sees it. It
	// must not wait for an engine that is away.
	Record(Event)
	// Open is called for an allowed request or relay before any of it goes
	// upstream, and end with its outcome, in place of Record.
	Open(Event) (end func(Event))
}

// OwnAddresses lists the host's addresses, for Engine.Resolve.
func OwnAddresses() (own []netip.Addr, _ error) {
	found, err := net.InterfaceAddrs()
	for _, a := range found {
		if network, ok := a.(*net.IPNet); ok {
			if addr, ok := netip.AddrFromSlice(network.IP); ok {
				own = append(own, addr.Unmap())
			}
		}
	}
	return own, err
}
