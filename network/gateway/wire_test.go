package gateway

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"glovebox/network/netns"
)

func attachTAP(t *testing.T, ns *netns.Namespace) (tap *os.File) {
	must(t, ns.Do(func() error {
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		request, _ := unix.NewIfreq(netns.TAP)
		request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
		err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
		tap = os.NewFile(uintptr(fd), netns.TAP)
		return err
	}))
	t.Cleanup(func() { tap.Close() })
	return tap
}

// overTheWire returns r as seen from a second namespace that is set up as a
// guest is, and whose frames are copied to and from r's TAP as a VMM would.
func (r *rig) overTheWire(t *testing.T) *rig {
	guest := *r
	var err error
	guest.ns, err = netns.Create(t.Context(), "guest", 61235)
	must(t, err)
	t.Cleanup(func() { guest.ns.Close() })
	near, far := attachTAP(t, r.ns), attachTAP(t, guest.ns)
	must(t, guest.ns.Do(func() error {
		link, err := netlink.LinkByName(netns.TAP)
		if err != nil {
			return err
		}
		// It starts as a session's namespace, so its rules and routes go first.
		var rules nftables.Conn
		rules.FlushRuleset()
		addrs, err := netlink.AddrList(link, netlink.FAMILY_V4)
		if err != nil {
			return err
		}
		return errors.Join(
			rules.Flush(),
			netlink.LinkSetDown(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}),
			netlink.AddrDel(link, &addrs[0]),
			netlink.LinkSetHardwareAddr(link, net.HardwareAddr{0x06, 0, 0xc6, 0x13, 0xff, 0x02}),
			netlink.AddrAdd(link, &netlink.Addr{IPNet: &net.IPNet{IP: netns.GuestAddr.AsSlice(), Mask: net.CIDRMask(30, 32)}}),
			netlink.LinkSetUp(link),
			netlink.RouteReplace(&netlink.Route{Gw: netns.GatewayAddr.AsSlice()}))
	}))
	pump := func(to, from *os.File) {
		for frame := make([]byte, 1<<16); ; {
			n, err := from.Read(frame)
			if err != nil {
				return
			}
			_, _ = to.Write(frame[:n])
		}
	}
	go pump(near, far)
	go pump(far, near)
	return &guest
}

func TestOtherTrafficIsRejectedAtOnce(t *testing.T) {
	r := newRig(t, "allow: [api.example.com]")
	f := r.origin("api.example.com", hello)
	quic, err := net.ListenPacket("udp", f.addr.String()+":443")
	must(t, err)
	defer quic.Close()
	guest := r.overTheWire(t)
	get(t, guest.client(2), "https://api.example.com/", 200)

	const echoRequest = "\x08\x00\xf7\xff\x00\x00\x00\x00"
	for _, addr := range []string{guest.address("api.example.com"), f.addr.String()} {
		for network, to := range map[string]string{"udp": addr + ":443", "ip4:icmp": addr} {
			var conn net.Conn
			must(t, guest.ns.Do(func() (err error) { conn, err = net.Dial(network, to); return err }))
			defer conn.Close()
			must(t, conn.SetDeadline(time.Now().Add(testTimeout)))
			fmt.Fprint(conn, echoRequest)
			if _, err := conn.Read(make([]byte, 64)); !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, syscall.EHOSTUNREACH) {
				t.Errorf("%s to %s got %v, want a rejection", network, to, err)
			}
		}
	}
	for _, host := range []string{"api.example.com", f.addr.String()} {
		for port, what := range map[uint16]string{443: "UDP", 0: "ping"} {
			r.awaitEvent(func(e Event) bool {
				return e.Code == codeNotTCP && e.Host == host && e.Port == port && strings.HasPrefix(e.Explanation, what)
			})
		}
	}
	if _, err := guest.ns.DialContext(t.Context(), "tcp", "[2001:db8::1]:443"); !errors.As(err, new(syscall.Errno)) {
		t.Errorf("IPv6 got %v, want no route", err)
	}

	control, err := net.Dial("udp", quic.LocalAddr().String())
	must(t, err)
	defer control.Close()
	fmt.Fprint(control, "control")
	first := make([]byte, 64)
	n, _, err := quic.ReadFrom(first)
	must(t, err)
	equal(t, "the fixture's first datagram", string(first[:n]), "control")
}

func TestStoppedGatewayMeansNoNetwork(t *testing.T) {
	r := newRig(t, "allow: [api.example.com, {host: db.example.com, ports: [5432], protocol: tcp}]")
	f := r.origin("api.example.com", hello)
	r.tcpOrigin("db.example.com", 5432, echo)
	guest := r.overTheWire(t)
	cached := guest.address("api.example.com")
	open := guest.dial("db.example.com:5432")
	roundTrip(t, open, "up")

	r.gateway.Close()
	wantClosed(t, open)
	for _, address := range []string{cached + ":443", cached + ":80", f.addr.String() + ":80", "198.19.255.1:53", "api.example.com:80"} {
		if _, err := guest.dialContext(t.Context(), "tcp", address); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("%s got %v, want a refused connection", address, err)
		}
	}
	f.wantUntouched()

	r.serve("allow: [api.example.com]")
	get(t, guest.client(1), "https://api.example.com/", 200)
}
