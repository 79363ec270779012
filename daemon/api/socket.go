package api

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// SocketName is the API socket's name in the state folder.
const SocketName = "glovebox.sock"

// shorten calls fn with a name for path that fits the 108 bytes of a socket
// address, however deep its folder is.
func shorten(path string, fn func(string) error) error {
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

// DialSocket connects to a Unix socket whose path may be of any length.
func DialSocket(ctx context.Context, path string) (conn net.Conn, err error) {
	err = shorten(path, func(name string) error {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", name)
		return err
	})
	return conn, err
}

// ListenSocket replaces the socket at path, which the caller must know to be
// dead, and removes it on Close. Only root and the group, if any, can connect.
// One who connects before the mode is set gains nothing: ListenerAuth.Peers gives rights.
func ListenSocket(path string, group *Group) (net.Listener, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	l := socketListener{path: path}
	err := shorten(path, func(name string) (err error) {
		l.UnixListener, err = net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: name})
		return err
	})
	if err != nil {
		return nil, err
	}
	l.SetUnlinkOnClose(false) // the short name is gone by then
	mode := fs.FileMode(0o600)
	if group != nil {
		mode, err = 0o660, os.Chown(path, -1, int(group.GID))
	}
	if err := errors.Join(err, os.Chmod(path, mode)); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

type socketListener struct {
	*net.UnixListener
	path string
}

func (l socketListener) Close() error {
	if err := l.UnixListener.Close(); err != nil {
		return err
	}
	return os.Remove(l.path)
}
