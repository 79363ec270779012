// Package link is what the engine and the front agree on.
//
// The front can open no socket. It is handed a pipe with its orders, two links
// on which it asks for connections to the engine, and its listeners, in that order.
package link

import (
	"errors"
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// The files that the front is handed. The listeners follow, as Orders lists them.
const (
	// OrdersFile has Orders as JSON. A second value after it asks the front to stop
	// gracefully, and its end means that the engine is gone.
	OrdersFile = iota
	// PublicFile leads to glovebox.v1 alone, and carries what clients send.
	PublicFile
	// PrivateFile leads to the FrontService too, and carries the front's own calls.
	PrivateFile
	FirstListenerFile
)

// FileCountVariable says in the front's environment how many files it has.
const FileCountVariable = "FILES"

// The metadata of a call that a sandbox token vouches for.
const (
	SandboxHeader      = "glovebox-sandbox"
	SandboxTokenHeader = "glovebox-sandbox-token"
)

const (
	// SignInPrefix begins the token of a sign-in to the console.
	SignInPrefix = "signin_"
	// SignInCookiePrefix begins the name of the cookie that has half of one.
	SignInCookiePrefix = "glovebox-console-"
)

// RelayListener is a replica's port on loopback, for the requests that other replicas pass on.
const RelayListener = "relay"

// Orders say what the front serves.
type Orders struct {
	Listeners []Listener
	Ingress   Ingress
	// PublicTraffic is as in the config file's e2b section.
	PublicTraffic bool
}

// Listener is one TCP port.
type Listener struct {
	// Name is its section in the config file.
	Name string
	TLS  bool
}

// New returns the engine's end of a link, and the file for the front.
func New() (net.Listener, *os.File, error) {
	ours, theirs, err := socketPair(unix.SOCK_SEQPACKET)
	if err != nil {
		return nil, nil, err
	}
	return listener{ours}, theirs, nil
}

func socketPair(kind int) (*net.UnixConn, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	theirs := os.NewFile(uintptr(fds[1]), "link")
	ours, err := unixConn(os.NewFile(uintptr(fds[0]), "link"))
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return ours, theirs, nil
}

// unixConn closes f.
func unixConn(f *os.File) (*net.UnixConn, error) {
	defer f.Close()
	conn, err := net.FileConn(f)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}

// listener makes each connection itself, so the engine takes no file from the front.
type listener struct{ *net.UnixConn }

func (l listener) Addr() net.Addr { return l.LocalAddr() }

func (l listener) Accept() (net.Conn, error) {
	for {
		if _, err := l.Read(make([]byte, 1)); err != nil {
			return nil, err
		}
		ours, theirs, err := socketPair(unix.SOCK_STREAM)
		if err != nil {
			_, _ = l.Write([]byte{0}) // an answer without a file, and the link goes on
			continue
		}
		_, _, err = l.WriteMsgUnix([]byte{0}, unix.UnixRights(int(theirs.Fd())), nil)
		if theirs.Close(); err != nil {
			return nil, errors.Join(err, ours.Close())
		}
		return ours, nil
	}
}

// Dialer is the front's end of a link.
type Dialer struct {
	mu   sync.Mutex // held from a request to its answer
	conn *net.UnixConn
}

// NewDialer takes over f.
func NewDialer(f *os.File) (*Dialer, error) {
	conn, err := unixConn(f)
	return &Dialer{conn: conn}, err
}

// Dial returns a new connection to the engine.
func (d *Dialer) Dial() (net.Conn, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, err := d.conn.Write([]byte{0}); err != nil {
		return nil, err
	}
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := d.conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:n]); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
			return unixConn(os.NewFile(uintptr(fds[0]), "engine"))
		}
	}
	return nil, errors.New("the engine is out of file descriptors")
}
