package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"glovebox/daemon/api"
	"glovebox/daemon/fault"
	"glovebox/daemon/ports"
	"glovebox/daemon/store"
	"glovebox/internal/version"
	"glovebox/internal/wait"
)

// linger is how long a stream with no end of its own holds up a shutdown.
const linger = 5 * time.Second

// Run opens a daemon and serves until stop ends. A fleet's member waits for its database, and a host that
// was fenced opens anew, as after a restart: it carries on with the sessions that are still its own.
func Run(stop context.Context, o Options) error {
	for {
		// Recovery is not interrupted: a stop during it takes effect in Serve.
		d, err := Open(context.WithoutCancel(stop), o)
		if err == nil {
			err = errors.Join(d.Serve(stop), d.Close())
		}
		if !errors.Is(err, fault.DatabaseDown) && !errors.Is(err, store.ErrIDTaken) {
			return err
		}
		if o.Logger.Warn("waiting for the fleet", "error", err); wait.Sleep(stop, time.Second) != nil {
			return nil
		}
	}
}

// Serve answers on the socket and the configured ports until ctx ends, and then
// finishes the requests in flight. It needs the mode Serving.
func (d *Daemon) Serve(ctx context.Context) error {
	l := d.listeners
	front, err := l.ports.Serve(d.api, d.Logger)
	if err != nil {
		return err
	}
	defer front.Kill()
	failed := make(chan error, 2)
	go func() {
		failed <- fmt.Errorf("the socket stopped: %w", d.api.Serve(l.socket, api.ListenerAuth{Peers: true, Group: l.group}))
	}()
	leave := func() {}
	switch d.role() {
	case store.RoleHost:
		leave, err = d.serveHost(ctx, failed)
	case store.RoleAPI:
		err = d.serveReplica(ctx, failed)
	}
	if err != nil {
		return err
	}
	d.Logger.Info("ready", "version", version.Version, "vmm", d.api.VMM.Name, "vmm_version", d.api.VMM.Version, "state_dir", string(d.Config.StateDir))
	d.notify("READY=1")

	select {
	case <-ctx.Done():
	case err = <-failed:
	case <-d.fenced:
		return errFenced
	}
	leave()
	d.notify("STOPPING=1")
	d.Logger.Info("stopping; sessions keep running")
	d.shutDown(front)
	return err
}

// shutDown lets the front go first, since one of its requests may need several more calls.
func (d *Daemon) shutDown(front *ports.Front) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(d.Config.ShutdownTimeout))
	defer cancel()
	stopFront := func(until time.Time) {
		ctx, cancel := context.WithDeadline(ctx, until)
		defer cancel()
		front.Stop(ctx)
	}
	end := time.Now().Add(linger)
	stopFront(end)
	d.api.Shutdown(ctx, time.Until(end))
	stopFront(time.Now().Add(time.Second)) // for the replies to the last calls
}

// notify tells systemd of a change of state, when it started this process.
func (d *Daemon) notify(state string) {
	path := os.Getenv("NOTIFY_SOCKET")
	if path == "" {
		return
	}
	conn, err := net.Dial("unixgram", path)
	if err == nil {
		_, err = conn.Write([]byte(state))
		err = errors.Join(err, conn.Close())
	}
	if err != nil {
		d.Logger.Warn("cannot notify systemd", "error", err)
	}
}
