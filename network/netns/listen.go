package netns

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Listeners is where a guest's traffic arrives. They keep the namespace alive.
type Listeners struct {
	// TCP accepts every connection, to any address and port.
	TCP *net.TCPListener
	// DNS takes UDP port 53 of any address. A reply goes to the net.Addr that
	// ReadFrom gave, which also holds the server that the guest asked.
	DNS net.PacketConn
	// Rejected sees what neither takes.
	Rejected *Rejected
}

// Close closes them all. Connections that were accepted stay open.
func (l *Listeners) Close() error {
	l.Rejected.Close()
	return errors.Join(l.TCP.Close(), l.DNS.Close())
}

// Listen opens the listeners for this process.
func (n *Namespace) Listen() (*Listeners, error) {
	sockets, err := n.OpenSockets()
	if err != nil {
		return nil, err
	}
	return sockets.Listeners()
}

// Sockets is the files behind Listeners, to hand to the process that will read them.
type Sockets [3]*os.File

// OpenSockets opens them. While none are open, every connection is refused.
func (n *Namespace) OpenSockets() (s Sockets, err error) {
	err = n.Do(func() error {
		var errs [len(s)]error
		s[0], errs[0] = openSocket(unix.AF_INET, unix.SOCK_STREAM, listenTCP)
		s[1], errs[1] = openSocket(unix.AF_INET, unix.SOCK_DGRAM, listenDNS)
		s[2], errs[2] = openSocket(unix.AF_PACKET, unix.SOCK_DGRAM, watchRejected)
		return errors.Join(errs[:]...)
	})
	if err != nil {
		s.Close()
		return Sockets{}, fmt.Errorf("listen in the VM's network: %w", err)
	}
	return s, nil
}

func openSocket(family, kind int, setUp func(fd int) error) (*os.File, error) {
	fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	if err := setUp(fd); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), TAP), nil
}

func listenTCP(fd int) error {
	return errors.Join(unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_TRANSPARENT, 1), unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
		unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: listenPort}), unix.Listen(fd, math.MaxUint16))
}

func listenDNS(fd int) error {
	return errors.Join(unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_TRANSPARENT, 1), unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_PKTINFO, 1),
		unix.Bind(fd, &unix.SockaddrInet4{Port: dnsPort}))
}

// Wait returns once the guest has sent something, and reads none of it. It can
// be called once.
func (s Sockets) Wait(ctx context.Context) error {
	arrived := make(chan error, len(s))
	var waiting sync.WaitGroup
	for _, socket := range s {
		waiting.Go(func() {
			raw, err := socket.SyscallConn()
			if err == nil {
				err = raw.Read(readable)
			}
			arrived <- err
		})
	}
	defer func() {
		for _, socket := range s {
			_ = socket.SetReadDeadline(time.Unix(1, 0))
		}
		waiting.Wait()
	}()
	select {
	case err := <-arrived:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func readable(fd uintptr) bool {
	for {
		poll := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
		if _, err := unix.Poll(poll, 0); !errors.Is(err, unix.EINTR) {
			return poll[0].Revents&unix.POLLIN != 0
		}
	}
}

// Close closes this process's copies.
func (s Sockets) Close() {
	s[0].Close()
	s[1].Close()
	(&Rejected{s[2]}).Close()
}

// Listeners takes the sockets over.
func (s Sockets) Listeners() (*Listeners, error) {
	defer s[0].Close()
	defer s[1].Close()
	rejected := &Rejected{s[2]}
	tcp, err := net.FileListener(s[0])
	if err != nil {
		rejected.Close()
		return nil, err
	}
	udp, err := net.FilePacketConn(s[1])
	if err != nil {
		rejected.Close()
		return nil, errors.Join(err, tcp.Close())
	}
	return &Listeners{TCP: tcp.(*net.TCPListener), DNS: dnsConn{udp, udp.(*net.UDPConn)}, Rejected: rejected}, nil
}

// Destination returns what the guest dialled, for a connection from Listeners.TCP.
func Destination(conn net.Conn) (netip.AddrPort, error) {
	local, ok := conn.LocalAddr().(*net.TCPAddr)
	if !ok || local == nil {
		return netip.AddrPort{}, fmt.Errorf("find a connection's destination: %T is not TCP", conn)
	}
	return netip.AddrPortFrom(local.AddrPort().Addr().Unmap(), uint16(local.Port)), nil
}

// dnsConn replies from the address that was asked, or the guest's resolver would
// drop the reply. It hides the UDPConn's other methods, which would not.
type dnsConn struct {
	net.PacketConn
	udp *net.UDPConn
}

type dnsPeer struct {
	client netip.AddrPort
	server [4]byte
}

func (dnsPeer) Network() string  { return "udp" }
func (p dnsPeer) String() string { return p.client.String() }

func (c dnsConn) ReadFrom(b []byte) (int, net.Addr, error) {
	var oob [64]byte
	n, oobn, _, client, err := c.udp.ReadMsgUDPAddrPort(b, oob[:])
	if err != nil {
		return 0, nil, err
	}
	peer := dnsPeer{client: client}
	// IP_PKTINFO is the only message asked for: an index, then the local address.
	if header, data, _, err := unix.ParseOneSocketControlMessage(oob[:max(oobn, unix.CmsgLen(0))]); err == nil &&
		header.Type == unix.IP_PKTINFO && len(data) >= unix.SizeofInet4Pktinfo {
		peer.server = [4]byte(data[4:8])
	}
	return n, peer, nil
}

func (c dnsConn) WriteTo(b []byte, to net.Addr) (int, error) {
	peer, ok := to.(dnsPeer)
	if !ok {
		return 0, fmt.Errorf("send a DNS reply: %v did not come from ReadFrom", to)
	}
	n, _, err := c.udp.WriteMsgUDPAddrPort(b, unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: peer.server}), peer.client)
	return n, err
}
