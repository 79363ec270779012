package fleet

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"

	"glovebox/daemon/store"
	"glovebox/internal/transport"
)

// RoleHolder is that of a holder pod, which is no member. It can only ask for its host to be cordoned or drained.
const RoleHolder store.Role = "holder"

// nameOf is the DNS name by which a certificate gives its role. No one looks it up.
func nameOf(role store.Role) string { return string(role) + ".glovebox.internal" }

// identity reads the files anew, so that renewed ones hold from the next connection.
func (k Keys) identity(role store.Role) (*tls.Config, error) {
	pair, err := tls.LoadX509KeyPair(k.path(string(role)+".crt"), k.path(string(role)+".key"))
	if err != nil {
		return nil, fmt.Errorf("load %s.crt and its key: %w", k.path(string(role)), err)
	} else if roleOf(pair.Leaf) != role {
		return nil, fmt.Errorf("%s.crt must have the one DNS name %s", k.path(string(role)), nameOf(role))
	}
	authorities, err := k.text(authorityFile)
	roots := x509.NewCertPool()
	if err == nil && !roots.AppendCertsFromPEM([]byte(authorities)) {
		err = fmt.Errorf("%s has no certificate", k.path(authorityFile))
	}
	return &tls.Config{
		Certificates: []tls.Certificate{pair}, RootCAs: roots, ClientCAs: roots, ClientAuth: tls.RequireAndVerifyClientCert,
		MinVersion: tls.VersionTLS13, NextProtos: []string{"h2"},
	}, err
}

func roleOf(c *x509.Certificate) store.Role {
	for _, role := range []store.Role{store.RoleAPI, store.RoleHost, RoleHolder} {
		if slices.Equal(c.DNSNames, []string{nameOf(role)}) {
			return role
		}
	}
	return ""
}

// PeerRole is that of the client of a connection from ServerTLS.
func PeerRole(state tls.ConnectionState) store.Role { return roleOf(state.PeerCertificates[0]) }

// ServerTLS takes only clients that have one of these roles.
func (k Keys) ServerTLS(role store.Role, clients ...store.Role) *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS13, GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		c, err := k.identity(role)
		if err != nil {
			return nil, err
		}
		c.VerifyConnection = func(state tls.ConnectionState) error {
			if !slices.Contains(clients, PeerRole(state)) {
				return fmt.Errorf("the role %q may not call the role %s", PeerRole(state), role)
			}
			return nil
		}
		return c, nil
	}}
}

// clientCredentials makes each handshake with the files as they are then.
type clientCredentials struct {
	credentials.TransportCredentials
	keys Keys
	role store.Role
}

func (c clientCredentials) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	config, err := c.keys.identity(c.role)
	if err != nil {
		return nil, nil, err
	}
	return credentials.NewTLS(config).ClientHandshake(ctx, authority, conn)
}

// Dial returns a connection from one role to another. A call fails at once while the peer is known to be away.
func (k Keys) Dial(from, to store.Role, address string) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+address, append(transport.ClientOptions(),
		grpc.WithAuthority(nameOf(to)), grpc.WithNoProxy(),
		grpc.WithTransportCredentials(clientCredentials{credentials.NewTLS(nil), k, from}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 20 * time.Second}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second}, MinConnectTimeout: 5 * time.Second,
		}))...)
}
