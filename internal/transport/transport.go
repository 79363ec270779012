// Package transport is what both ends of a glovebox.v1 connection agree on.
package transport

import (
	"context"
	"fmt"
	"io/fs"
	"net"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
)

const (
	// SocketName is the API socket's name in the state directory.
	SocketName = "glovebox.sock"
	// TenantHeader is the metadata with which the operator acts as a tenant.
	TenantHeader = "glovebox-tenant"

	// MaxRequest and MaxReply bound one message, in bytes.
	MaxRequest = 4 << 20
	MaxReply   = 16 << 20

	// StreamWindow and ConnWindow are fixed, to bound what a stalled stream
	// holds. gRPC's own grow to 16 MiB.
	StreamWindow = 1 << 20
	ConnWindow   = 4 << 20
)

// ClientOptions are the message limits and windows that suit the server.
func ClientOptions() []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(MaxReply)),
		grpc.WithStaticStreamWindowSize(StreamWindow),
		grpc.WithStaticConnWindowSize(ConnWindow),
		grpc.WithDisableServiceConfig(),
	}
}

// DialSocket connects to a Unix socket whose path may be of any length.
func DialSocket(ctx context.Context, path string) (conn net.Conn, err error) {
	err = WithShortName(path, func(name string) error {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", name)
		return err
	})
	return conn, err
}

// WithShortName calls fn with a name for path that fits the 108 bytes of a socket
// address, however deep its directory is.
func WithShortName(path string, fn func(string) error) error {
	if len(path) < len(unix.RawSockaddrUnix{}.Path) {
		return fn(path)
	}
	dir, err := unix.Open(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return &fs.PathError{Op: "open", Path: filepath.Dir(path), Err: err}
	}
	defer unix.Close(dir)
	return fn(fmt.Sprintf("/proc/self/fd/%d/%s", dir, filepath.Base(path)))
}

// IsHeaderValue reports whether a client's text can be passed on as metadata.
func IsHeaderValue(s string) bool {
	return len(s) <= 512 && !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' })
}
