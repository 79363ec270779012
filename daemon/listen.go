package daemon

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"glovebox/daemon/access"
	"glovebox/daemon/api"
	"glovebox/daemon/config"
	"glovebox/daemon/ports"
	"glovebox/internal/transport"
)

// listeners are bound before the engine opens, so that a mistake in one stops
// the daemon before it has touched a session.
type listeners struct {
	socket net.Listener
	group  *api.Group
	ports  *ports.Ports
}

func (d *Daemon) listen() (err error) {
	l := &d.listeners
	if l.group, err = socketGroup(d.Config.Socket); err != nil {
		return err
	}
	if l.group != nil {
		if err := d.openWayToSocket(l.group.GID); err != nil {
			return err
		}
	}
	l.ports, err = ports.Bind(d.Config)
	if d.onClose(l.ports.Close); err != nil {
		return err
	}
	path := filepath.Join(string(d.Config.StateDir), transport.SocketName)
	if l.socket, err = api.ListenSocket(path, l.group); err != nil {
		return fmt.Errorf("listen on %s: %w", path, err)
	}
	d.onClose(func() error { return closeListener(l.socket) })
	return nil
}

// openWayToSocket lets others pass through the state directory, which a restore or
// a umask may have closed. The directories above it are not the daemon's to change.
func (d *Daemon) openWayToSocket(gid uint32) error {
	dir := string(d.Config.StateDir)
	var info unix.Stat_t
	err := unix.Stat(dir, &info)
	if err == nil {
		err = unix.Chmod(dir, info.Mode&0o7777|0o011)
	}
	if err != nil {
		return fmt.Errorf("let the socket's group through %s: %w", dir, err)
	}
	for dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
		if unix.Stat(dir, &info) == nil && info.Mode&0o001 == 0 && (info.Gid != gid || info.Mode&0o010 == 0) {
			d.Notice(fmt.Sprintf("the socket's group cannot pass through %s: run `chmod a+x` on it, or move the state directory", dir))
		}
	}
	return nil
}

func closeListener(l net.Listener) error {
	if err := l.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

func socketGroup(c config.Socket) (*api.Group, error) {
	if c.Group == "" {
		return nil, nil
	}
	id := c.Group
	if group, err := user.LookupGroup(c.Group); err == nil {
		id = group.Gid
	}
	gid, err := strconv.ParseUint(id, 10, 32)
	if err != nil {
		return nil, fmt.Errorf("the socket's group %q is not in /etc/group: create it with groupadd, or give its number", c.Group)
	}
	scope, err := access.ParseScope(string(c.Scope))
	return &api.Group{GID: uint32(gid), Tenant: c.Tenant, Scope: scope}, err
}

// Check finds the mistakes in c that only this host can show, such as a missing
// certificate. It changes nothing and binds no port.
func Check(c config.Config) error {
	_, err := socketGroup(c.Socket)
	return errors.Join(err, gatewayConfig(c.Gateway).Validate(), ports.Check(c.Listeners()), checkFleet(c))
}

// lock makes this the state directory's only daemon.
func (d *Daemon) lock() error {
	// Others may pass through, to the socket, but not list.
	if err := os.MkdirAll(string(d.Config.StateDir), 0o711); err != nil {
		return fmt.Errorf("create the state directory: %w", err)
	}
	f, err := os.OpenFile(filepath.Join(string(d.Config.StateDir), "daemon.lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return err
	}
	d.onClose(f.Close)
	// A POSIX lock names its holder, and a child between fork and exec does not
	// hold it, so a restart right after SIGKILL finds it free.
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	err = unix.FcntlFlock(f.Fd(), unix.F_SETLK, &lock)
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		_ = unix.FcntlFlock(f.Fd(), unix.F_GETLK, &lock) // only for the message
		return fmt.Errorf("a daemon (pid %d) already serves %s: stop it, or give this one another --state-dir", lock.Pid, d.Config.StateDir)
	}
	return err
}
