// Package netns makes a VM's network namespace: a TAP, loopback and no way out.
//
// Every address is local in it, so no packet is forwarded. A transparent proxy
// rule hands each TCP connection to one listener, and one socket takes DNS for
// any server. No connection tracking is involved, so a guest cannot fill a table
// that it shares with others.
//
// A namespace has no name and no mount. It lives while a descriptor, a socket or
// a process is in it, and the kernel removes the TAP and the rules with it.
package netns

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// TAP is the name of the VM's device.
const TAP = "tap0"

// Every namespace has the same addresses, so a snapshot restores into any.
var (
	GatewayAddr = netip.AddrFrom4([4]byte{198, 19, 255, 1})
	GuestAddr   = netip.AddrFrom4([4]byte{198, 19, 255, 2})

	tapMAC   = net.HardwareAddr{0x06, 0x00, 0xc6, 0x13, 0xff, 0x01}
	guestMAC = net.HardwareAddr{0x06, 0x00, 0xc6, 0x13, 0xff, 0x02}
)

const threadNamespace = "/proc/thread-self/ns/net"

// Namespace is a handle on a VM's network namespace.
type Namespace struct {
	file *os.File
	path string
}

// Create makes a namespace with the default chain. id names the VM, and uid may
// attach to its TAP.
func Create(ctx context.Context, id string, uid int) (*Namespace, error) {
	return Chain{}.Create(ctx, id, uid)
}

// Open takes a handle on a running VM's namespace. It refuses one that has a way
// out, so a wrong path can never put listeners on the host's network.
func Open(path string) (*Namespace, error) {
	n, err := open(path)
	if err != nil {
		return nil, fmt.Errorf("open network namespace: %w", err)
	}
	if err := n.Do(verify); err != nil {
		n.Close()
		return nil, fmt.Errorf("open network namespace %s: %w", path, err)
	}
	return n, nil
}

func open(path string) (*Namespace, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return &Namespace{os.NewFile(uintptr(fd), path), fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), fd)}, nil
}

func unshare() (n *Namespace, err error) {
	err = visit(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() (err error) {
		n, err = open(threadNamespace)
		return err
	})
	if errors.Is(err, unix.EPERM) {
		err = fmt.Errorf("%w: run as root, with sudo", err)
	}
	return n, err
}

// Path names the namespace for other processes, until Close.
func (n *Namespace) Path() string { return n.path }

// Close drops the handle.
func (n *Namespace) Close() error { return n.file.Close() }

// Do runs f on a thread in the namespace. Sockets and processes that f makes
// stay there; goroutines that it starts do not.
func (n *Namespace) Do(f func() error) error {
	return visit(func() error {
		return control(n.file, func(fd int) error { return unix.Setns(fd, unix.CLONE_NEWNET) })
	}, f)
}

// DialContext connects from inside the namespace, where the gateway sees it as
// it would the guest. address is an IPv4 address and a port.
func (n *Namespace) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	if _, err := netip.ParseAddrPort(address); err != nil {
		return nil, fmt.Errorf("dial %q in a namespace: %w", address, err)
	}
	err = n.Do(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// visit runs f on a thread that enter has moved. The thread goes back rather
// than exits, because its exit would signal any child that it started with a
// parent-death signal. One that cannot go back stays locked, and so is never
// used again.
func visit(enter, f func() error) error {
	done := make(chan error, 1)
	go func() {
		err := errors.New("the function did not return")
		defer func() { done <- err }()
		runtime.LockOSThread()
		home, openErr := unix.Open(threadNamespace, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if openErr != nil {
			runtime.UnlockOSThread()
			err = fmt.Errorf("open %s: %w", threadNamespace, openErr)
			return
		}
		defer unix.Close(home)
		if enterErr := enter(); enterErr != nil {
			runtime.UnlockOSThread()
			err = fmt.Errorf("enter network namespace: %w", enterErr)
			return
		}
		defer func() {
			if unix.Setns(home, unix.CLONE_NEWNET) == nil {
				runtime.UnlockOSThread()
			}
		}()
		err = f()
	}()
	return <-done
}

// control keeps c's descriptor open while f runs.
func control(c syscall.Conn, f func(fd int) error) error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	var inner error
	if err := raw.Control(func(fd uintptr) { inner = f(int(fd)) }); err != nil {
		return err
	}
	return inner
}
