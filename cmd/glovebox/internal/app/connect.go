package app

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"glovebox/internal/client"
	"glovebox/internal/transport"
)

var errNoDaemon = errors.New("no daemon is running")

// WithDaemon runs fn against --server, or else the state directory's socket.
func (a *App) WithDaemon(cmd *cobra.Command, fn func(*client.Client) error) error {
	conn, err := a.dial(cmd)
	if err != nil {
		return err
	}
	defer conn.Close()
	return fn(client.New(conn))
}

// WithStore runs fn against the daemon or, for root when none is running,
// against the store alone.
func (a *App) WithStore(cmd *cobra.Command, fn func(*client.Client) error) error {
	return a.withDaemonOrLocal(cmd, true, fn)
}

// WithEngine is WithStore for a call that needs a VM.
func (a *App) WithEngine(cmd *cobra.Command, fn func(*client.Client) error) error {
	return a.withDaemonOrLocal(cmd, false, fn)
}

func (a *App) withDaemonOrLocal(cmd *cobra.Command, storeOnly bool, fn func(*client.Client) error) error {
	conn, err := a.dial(cmd)
	done := conn.Close
	if errors.Is(err, errNoDaemon) && a.Server == "" && os.Geteuid() == 0 {
		conn, done, err = a.OpenLocal(cmd.Context(), a.Settings(), storeOnly, withHeaders(cmd, ""))
	}
	if err != nil {
		return err
	}
	return errors.Join(fn(client.New(conn)), done())
}

// Engine connects to --server if given. Otherwise it starts an engine in this
// process, whose sessions end with done or with the process.
func (a *App) Engine(cmd *cobra.Command) (c *client.Client, done func() error, err error) {
	var conn *grpc.ClientConn
	if a.Server == "" {
		conn, done, err = a.OpenLocal(cmd.Context(), a.Settings(), false, withHeaders(cmd, ""))
	} else {
		conn, err = a.dial(cmd)
		done = conn.Close
	}
	if err != nil {
		return nil, nil, err
	}
	return client.New(conn), done, nil
}

// dial fails at once, with the fix, when nothing listens. The connection that
// it returns comes back by itself after a restart of the daemon.
func (a *App) dial(cmd *cobra.Command) (*grpc.ClientConn, error) {
	ctx := cmd.Context()
	at, err := parseServer(a.Server, a.StateDir)
	if err != nil {
		return nil, err
	}
	probe, err := at.connect(ctx)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("no permission to use %s: run this with sudo, or join the group that the config names in socket.group", at.address)
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return nil, fmt.Errorf("%w at %s: start `sudo glovebox serve`, or name another with --server", errNoDaemon, at.address)
	case err != nil:
		return nil, fmt.Errorf("reach the daemon at %s: %w", at.address, err)
	}
	at.tls = at.tls || !at.socket && speaksTLS(ctx, probe)
	probe.Close()
	key := strings.TrimSpace(os.Getenv("GLOVEBOX_API_KEY"))
	if strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, errors.New("GLOVEBOX_API_KEY is not a key: set it to the one line that `glovebox key create` prints")
	}
	security, authority := insecure.NewCredentials(), "localhost"
	if !at.socket {
		authority = at.address
	}
	if at.tls {
		security = credentials.NewTLS(&tls.Config{MinVersion: tls.VersionTLS12})
	}
	return grpc.NewClient("passthrough:///glovebox", append(transport.ClientOptions(),
		grpc.WithAuthority(authority),
		grpc.WithTransportCredentials(security),
		withHeaders(cmd, key),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return at.connect(ctx) }),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: time.Minute, // a daemon that is recovering listens, and answers after
		}))...)
}

// callHeaders go with every call.
type callHeaders map[string]string

func withHeaders(cmd *cobra.Command, key string) grpc.DialOption {
	h := callHeaders{}
	if key != "" {
		h["authorization"] = "Bearer " + key
	}
	tenant, _ := cmd.Flags().GetString("tenant") // not every command has it
	if tenant = cmp.Or(tenant, os.Getenv("GLOVEBOX_TENANT")); tenant != "" {
		// What a header cannot carry is in no tenant's name either.
		h[transport.TenantHeader] = strings.Trim(fmt.Sprintf("%+.64q", tenant), `"`)
	}
	return grpc.WithPerRPCCredentials(h)
}

func (h callHeaders) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return h, nil
}

func (callHeaders) RequireTransportSecurity() bool { return false }
