// Package probe ends the TCP connections that a restore left without their other end.
//
// It sends each connection to the gateway a stray segment, as if from the gateway, which
// the socket drops and answers with its true sequence numbers. A gateway that has
// the connection ignores that answer, and a new one resets it. So the guest need not know
// whether it was restored, and no socket's options change.
package probe

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"log"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// answerGap is more than the kernel leaves between two such answers of one socket.
const answerGap = 600 * time.Millisecond

// gatewayRange has the gateway, and the addresses that it makes up for names.
var gatewayRange = netip.MustParsePrefix("198.18.0.0/15")

var requests = sync.OnceValue(func() chan<- struct{} {
	c := make(chan struct{}, 1)
	go func() {
		for range c {
			// A socket may have answered just before its snapshot was taken.
			if probeAll() > 0 {
				time.AfterFunc(answerGap, func() { probeAll() })
			}
		}
	}()
	return c
})

// Start probes the connections of every network namespace, in the background.
func Start() {
	select {
	case requests() <- struct{}{}:
	default:
	}
}

func probeAll() (count int) {
	processes, _ := os.ReadDir("/proc")
	seen := map[string]bool{}
	for _, p := range processes {
		if name := p.Name(); name[0] < '1' || name[0] > '9' {
			continue
		}
		dir := filepath.Join("/proc", p.Name())
		namespace, err := os.Readlink(dir + "/ns/net")
		if err != nil || seen[namespace] {
			continue
		}
		table, err := os.ReadFile(dir + "/net/tcp")
		if err != nil {
			continue
		}
		seen[namespace] = true
		mapped, _ := os.ReadFile(dir + "/net/tcp6")
		found := parseTable(string(table) + string(mapped))
		if count += len(found); len(found) == 0 {
			continue
		}
		if err := send(dir+"/ns/net", found); err != nil {
			log.Printf("probe the connections of process %s: %v", p.Name(), err)
		}
	}
	return count
}

type connection struct{ local, remote netip.AddrPort }

// parseTable returns the connections to the gateway that may be waiting in silence.
func parseTable(table string) (found []connection) {
	const established, finWait2, closeWait = "01", "05", "08"
	for line := range strings.Lines(table) {
		fields := strings.Fields(line)
		if len(fields) < 4 || !slices.Contains([]string{established, finWait2, closeWait}, fields[3]) {
			continue
		}
		if c := (connection{parseAddress(fields[1]), parseAddress(fields[2])}); c.local.Addr().Is4() && gatewayRange.Contains(c.remote.Addr()) {
			found = append(found, c)
		}
	}
	return found
}

// parseAddress reads 32-bit words in the machine's order, and a port.
func parseAddress(text string) netip.AddrPort {
	raw, err := hex.DecodeString(strings.Replace(text, ":", "", 1))
	if err != nil || len(raw)%4 != 2 {
		return netip.AddrPort{}
	}
	var ip []byte
	for ; len(raw) > 2; raw = raw[4:] {
		ip = binary.NativeEndian.AppendUint32(ip, binary.BigEndian.Uint32(raw))
	}
	addr, _ := netip.AddrFromSlice(ip)
	return netip.AddrPortFrom(addr.Unmap(), binary.BigEndian.Uint16(raw))
}

func send(namespace string, connections []connection) error {
	fd, err := rawSocketIn(namespace)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	for _, c := range connections {
		err = errors.Join(err, unix.Sendto(fd, c.segment(), 0, &unix.SockaddrInet4{Addr: c.local.Addr().As4()}))
	}
	return err
}

func rawSocketIn(namespace string) (fd int, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	own, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return 0, err
	}
	defer own.Close()
	other, err := os.Open(namespace)
	if err != nil {
		return 0, err
	}
	defer other.Close()
	if err := unix.Setns(int(other.Fd()), unix.CLONE_NEWNET); err != nil {
		return 0, err
	}
	fd, err = unix.Socket(unix.AF_INET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_RAW)
	if err := unix.Setns(int(own.Fd()), unix.CLONE_NEWNET); err != nil {
		// No command may be started from this thread.
		runtime.LockOSThread()
		return 0, errors.Join(err, unix.Close(fd))
	}
	return fd, err
}

// segment is an IPv4 packet with a bare SYN, which an open connection answers with an ACK
// whatever its sequence number (RFC 5961). The kernel fills in the IP header's length and sum.
func (c connection) segment() []byte {
	const headerSize, syn, checksumAt = 20, 0x02, 16
	addresses := append(c.remote.Addr().AsSlice(), c.local.Addr().AsSlice()...)
	tcp := make([]byte, headerSize)
	binary.BigEndian.PutUint16(tcp, c.remote.Port())
	binary.BigEndian.PutUint16(tcp[2:], c.local.Port())
	tcp[12], tcp[13] = headerSize/4<<4, syn
	sum := uint32(unix.IPPROTO_TCP + headerSize)
	for word := range slices.Chunk(slices.Concat(addresses, tcp), 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
	}
	for sum > 0xffff {
		sum = sum>>16 + sum&0xffff
	}
	binary.BigEndian.PutUint16(tcp[checksumAt:], ^uint16(sum))
	return slices.Concat([]byte{0x45, 0, 0, 0, 0, 0, 0, 0, 64, unix.IPPROTO_TCP, 0, 0}, addresses, tcp)
}
