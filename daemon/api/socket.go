package api

import (
	"errors"
	"io/fs"
	"net"
	"os"

	"glovebox/internal/transport"
)

// ListenSocket replaces the socket at path, which the caller must know to be
// dead, and removes it on Close. Only root and the group, if any, can connect.
// One who connects before the mode is set gains nothing: ListenerAuth.Peers gives rights.
func ListenSocket(path string, group *Group) (net.Listener, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	l := socketListener{path: path}
	err := transport.WithShortName(path, func(name string) (err error) {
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
