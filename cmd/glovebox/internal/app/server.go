package app

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"time"

	"glovebox/daemon/config"
	"glovebox/internal/transport"
)

// endpoint is where a daemon listens.
type endpoint struct {
	address     string
	socket, tls bool
}

// parseServer takes a socket's path, HOST:PORT, or https://HOST[:PORT]. A key
// never leaves the machine without TLS.
func parseServer(server, stateDir string) (endpoint, error) {
	if server == "" {
		return endpoint{address: filepath.Join(stateDir, transport.SocketName), socket: true}, nil
	}
	scheme, rest, found := strings.Cut(server, "://")
	if !found {
		scheme, rest = "", server
	}
	if scheme == "unix" || scheme == "" && (strings.Contains(rest, "/") || strings.HasSuffix(rest, ".sock")) {
		return endpoint{address: filepath.Clean(strings.TrimPrefix(rest, "unix:")), socket: true}, nil
	}
	rest = strings.TrimSuffix(rest, "/")
	if _, _, err := net.SplitHostPort(rest); err != nil && scheme == "https" {
		rest += ":443"
	}
	var address config.Address
	if err := address.UnmarshalText([]byte(rest)); err != nil || rest == "" || scheme != "" && scheme != "http" && scheme != "https" {
		return endpoint{}, fmt.Errorf("--server %q is not known: give a socket's path, HOST:PORT or https://HOST:PORT", server)
	}
	if scheme == "http" && !address.Loopback() {
		return endpoint{}, fmt.Errorf("--server %q would send the API key in the clear: use https://", server)
	}
	return endpoint{address: rest, tls: scheme == "https" || !address.Loopback()}, nil
}

func (e endpoint) connect(ctx context.Context) (net.Conn, error) {
	if e.socket {
		return transport.DialSocket(ctx, e.address)
	}
	return (&net.Dialer{Timeout: 15 * time.Second}).DialContext(ctx, "tcp", e.address)
}

// speaksTLS tells whether a daemon on loopback, where TLS is optional, uses it.
func speaksTLS(ctx context.Context, conn net.Conn) bool {
	err := tls.Client(conn, &tls.Config{ServerName: "localhost", NextProtos: []string{"h2"}}).HandshakeContext(ctx)
	var untrusted *tls.CertificateVerificationError
	return err == nil || errors.As(err, &untrusted)
}
