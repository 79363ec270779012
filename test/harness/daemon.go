package harness

import (
	"context"
	"net"
	"path/filepath"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
)

// Daemon is `glovebox serve`. Its Process is the one most recently started.
type Daemon struct {
	*Process
	Socket string
	args   []string
	// user is nil for root.
	user *syscall.Credential
}

// Serve starts the daemon with these flags, and waits until its socket accepts.
// If the test fails, the daemon's log is shown.
func (h *Host) Serve(flags ...string) *Daemon {
	h.t.Helper()
	if InFleet() {
		return h.serveAsFleet(flags)
	}
	d := &Daemon{Socket: filepath.Join(h.StateDir, "glovebox.sock"), args: append([]string{"serve"}, flags...)}
	d.start(h)
	return d
}

func (d *Daemon) start(h *Host) {
	h.t.Helper()
	cmd := h.Command(d.args...)
	cmd.SysProcAttr.Credential = d.user
	p := h.StartCmd(cmd)
	d.Process = p
	h.t.Cleanup(func() {
		if h.t.Failed() {
			h.t.Logf("log of the daemon with pid %d:\n%s", p.Cmd.Process.Pid, p.Stderr())
		}
	})
	p.until("its socket accepted", func() bool {
		conn, err := net.Dial("unix", d.Socket)
		if err == nil {
			conn.Close()
		}
		return err == nil
	})
}

// Kill ends the daemon with SIGKILL.
func (d *Daemon) Kill() {
	d.host.t.Helper()
	d.Signal(syscall.SIGKILL)
	d.Wait()
}

// Stop ends the daemon with SIGTERM.
func (d *Daemon) Stop() Result {
	d.host.t.Helper()
	d.Signal(syscall.SIGTERM)
	return d.Wait()
}

// Restart starts the daemon again with the same flags, killing it if it runs.
func (d *Daemon) Restart() {
	d.host.t.Helper()
	if !d.ended() {
		d.Kill()
	}
	d.start(d.host)
}

// Dial returns a connection to the socket. It outlasts a Restart: a call waits
// for the daemon to be up.
func (d *Daemon) Dial(options ...grpc.DialOption) *grpc.ClientConn {
	d.host.t.Helper()
	return d.host.dial("unix://"+d.Socket, options)
}

// DialGRPC is Dial for a TCP address on the host. It is plain text unless an
// option says otherwise.
func (h *Host) DialGRPC(address string, options ...grpc.DialOption) *grpc.ClientConn {
	h.t.Helper()
	return h.dial("passthrough:///"+address, append(options, grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
		return h.Net.DialHost(ctx, "tcp", address)
	})))
}

func (h *Host) dial(target string, options []grpc.DialOption) *grpc.ClientConn {
	h.t.Helper()
	conn, err := grpc.NewClient(target, append([]grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.5, MaxDelay: 500 * time.Millisecond},
			MinConnectTimeout: StepTimeout(),
		}),
	}, options...)...)
	h.check(err)
	h.t.Cleanup(func() { conn.Close() })
	return conn
}
