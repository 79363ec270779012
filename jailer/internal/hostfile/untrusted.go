package hostfile

import (
	"context"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// A VMM may control the last element of the paths given here, and no other.

// pin returns a handle on path that opens nothing, provided it is of the given kind.
func pin(path string, flags int, kind fs.FileMode) (*os.File, error) {
	f, err := os.OpenFile(path, unix.O_PATH|flags, 0)
	if err != nil {
		return nil, err
	}
	if info, err := f.Stat(); err != nil || info.Mode().Type() != kind {
		f.Close()
		return nil, fmt.Errorf("%s is not the kind of file that belongs there", path)
	}
	return f, nil
}

// OpenUntrusted opens a regular file for reading, and never a device or a FIFO.
func OpenUntrusted(path string, flags int) (*os.File, error) {
	f, err := pin(path, flags, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	// Without O_NONBLOCK, a lease on the file would hold this up.
	return os.OpenFile(DescriptorPath(f), os.O_RDONLY|unix.O_NONBLOCK, 0)
}

// DialSocket follows no symbolic link, and takes a path of any length.
func DialSocket(ctx context.Context, path string) (*net.UnixConn, error) {
	f, err := pin(path, unix.O_NOFOLLOW, fs.ModeSocket)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", DescriptorPath(f))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Base(path), err)
	}
	return conn.(*net.UnixConn), nil
}

// ListenSocket takes a path of any length, and returns a socket for a VMM to inherit.
func ListenSocket(path string) (*os.File, error) {
	dir, err := pin(filepath.Dir(path), 0, fs.ModeDir)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("listen on %s: %w", path, err)
	}
	if err = unix.Bind(fd, &unix.SockaddrUnix{Name: DescriptorPath(dir) + "/" + filepath.Base(path)}); err == nil {
		err = unix.Listen(fd, 16)
	}
	if err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("listen on %s: %w", path, err)
	}
	return os.NewFile(uintptr(fd), path), nil
}

// DescriptorPath names an open file, whatever has become of its own path.
func DescriptorPath(f *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", f.Fd()) }
