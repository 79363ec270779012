package netns

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// Rejected watches the guest's UDP and pings, which the kernel refuses by
// itself, so that the guest can be told why.
type Rejected struct{ socket *os.File }

// headerBytes covers the longest IPv4 header, and the start of what follows.
const headerBytes = 64

// rejectedFilter keeps all other traffic from waking the reader.
var rejectedFilter = []unix.SockFilter{
	{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: 9}, // the protocol
	{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.IPPROTO_ICMP, Jt: 4},
	{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.IPPROTO_UDP, Jf: 4},
	{Code: unix.BPF_LDX | unix.BPF_B | unix.BPF_MSH},      // the header's length
	{Code: unix.BPF_LD | unix.BPF_H | unix.BPF_IND, K: 2}, // the port
	{Code: unix.BPF_JMP | unix.BPF_JEQ, K: dnsPort, Jt: 1},
	{Code: unix.BPF_RET, K: headerBytes},
	{Code: unix.BPF_RET, K: 0},
}

// watchRejected runs in the namespace.
func watchRejected(fd int) error {
	tap, err := unix.NewIfreq(TAP)
	if err == nil {
		// The small buffer drops a flood. Binding to the TAP keeps the socket off the path of the host's own packets.
		err = errors.Join(unix.IoctlIfreq(fd, unix.SIOCGIFINDEX, tap), unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 8<<10),
			unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(rejectedFilter)), Filter: &rejectedFilter[0]}))
	}
	if err == nil {
		ipv4 := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_IP))
		err = unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: ipv4, Ifindex: int(tap.Uint32())})
	}
	if err != nil {
		return fmt.Errorf("watch %s: %w", TAP, err)
	}
	return nil
}

// Next reads one packet, and returns where it was going. A ping has port 0. The
// address is not valid for a packet that is neither, or a later fragment.
func (r *Rejected) Next() (netip.AddrPort, error) {
	var packet [headerBytes]byte
	n, err := r.socket.Read(packet[:])
	return destination(packet[:n]), err
}

func destination(packet []byte) netip.AddrPort {
	const echoRequest = 8
	if len(packet) < 20 || binary.BigEndian.Uint16(packet[6:])&0x1fff != 0 {
		return netip.AddrPort{}
	}
	to, payload := netip.AddrFrom4([4]byte(packet[16:])), packet[min(len(packet), 4*int(packet[0]&0xf)):]
	switch {
	case len(payload) < 4:
	case packet[9] == unix.IPPROTO_UDP:
		return netip.AddrPortFrom(to, binary.BigEndian.Uint16(payload[2:]))
	case payload[0] == echoRequest:
		return netip.AddrPortFrom(to, 0)
	}
	return netip.AddrPort{}
}

// Close does not wait, since closing a packet socket takes an RCU grace period.
func (r *Rejected) Close() { go r.socket.Close() }
