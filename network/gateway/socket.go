package gateway

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// socket is a TCP connection on which a cut never passes for an end. Its peer
// sees a reset unless Close or CloseWrite ends it, so also when this process dies.
type socket struct {
	net.Conn
	tcp *net.TCPConn

	// closed lets the first of Close and reset decide what the peer sees.
	closed sync.Once

	writing sync.Mutex // held across each write, and guards the fields below
	// lastWrite is when one last ended, by clock.
	lastWrite int64
	// broken is the connection's failure, if a write met it. The kernel reports
	// one only once, and gives later reads a clean end.
	broken error
}

func newSocket(tcp *net.TCPConn) *socket {
	_ = tcp.SetLinger(0)
	return &socket{Conn: tcp, tcp: tcp}
}

func dialSocket(ctx context.Context, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return newSocket(conn.(*net.TCPConn)), nil
}

// socketUnder returns the socket that conn is, or that its TLS runs on.
func socketUnder(conn net.Conn) *socket {
	if secure, ok := conn.(interface{ NetConn() net.Conn }); ok {
		conn = secure.NetConn()
	}
	return conn.(*socket)
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.tcp.Read(p)
	if errors.Is(err, io.EOF) {
		if broken := s.checkEnd(); broken != nil {
			return n, broken
		}
	}
	return n, err
}

func (s *socket) Write(p []byte) (n int, err error) {
	err = s.write(func() error {
		n, err = s.tcp.Write(p)
		return err
	})
	return n, err
}

// write surrounds every write to s.tcp.
func (s *socket) write(do func() error) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	err := do()
	s.lastWrite = clock()
	// EPIPE is a reset that came after the peer's end, or that a read has reported.
	var errno syscall.Errno
	if errors.As(err, &errno) && errno != syscall.EPIPE {
		s.broken = err
	}
	return err
}

// checkEnd returns nil if the end of stream that a read gave was sent by the peer.
func (s *socket) checkEnd() error {
	// Only on a dead connection is a write sure not to wait for the peer.
	if !s.dead() {
		return nil
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.broken
}

func (s *socket) dead() (dead bool) {
	if raw, err := s.tcp.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
			dead = err == nil && info.State == unix.BPF_TCP_CLOSE
		})
	}
	return dead
}

// awaitFailure is for a socket that was read to its end, where no read reports a reset or
// an unanswered keepalive probe. It returns false if the socket is closed first.
func (s *socket) awaitFailure() bool {
	raw, err := s.tcp.SyscallConn()
	return err == nil && raw.Read(func(fd uintptr) bool {
		errno, err := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_ERROR)
		return err == nil && errno != 0
	}) == nil
}

// CloseWrite says that the data is whole, so no later cut takes any of it back.
func (s *socket) CloseWrite() error { return errors.Join(s.tcp.CloseWrite(), s.tcp.SetLinger(-1)) }

// Close leaves the kernel to deliver all that was written, and then the end.
func (s *socket) Close() (err error) {
	s.closed.Do(func() { err = errors.Join(s.tcp.SetLinger(-1), s.tcp.Close()) })
	return err
}

// reset drops what is unsent, and gives the peer an error.
func (s *socket) reset() { s.closed.Do(func() { _ = s.tcp.Close() }) }
