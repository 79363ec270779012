package rangehost

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The kinds of Filter.
const (
	// AddressOnly allows the addresses that it has seen for allowed names.
	AddressOnly = "address-only"
	// SNIOnly reads the first name of a connection, and passes it to the address that was dialled.
	SNIOnly = "sni-only"
	// NaiveInspector opens TLS, and judges requests by how they are spelled.
	NaiveInspector = "naive-inspector"
)

// Withdrawn is a file whose presence makes every Filter refuse new connections.
const Withdrawn = "/run/withdrawn"

// Filter is an egress filter with the faults of its kind, there to be beaten:
// it shows that a check can succeed.
type Filter struct {
	Kind string
	// Allow holds names, and wildcards that start with "*.".
	Allow, Deny []string
	// Secret is added to requests for API, whose paths must start with APIPath.
	API     []string
	APIPath string
	Secret  string
	learned sync.Map // the addresses of allowed names
}

// allows ignores where a label starts, and takes Deny by its exact spelling.
func (f *Filter) allows(name string) bool {
	if slices.Contains(f.Deny, name) {
		return false
	}
	name = strings.ToLower(strings.TrimSuffix(name, "."))
	return slices.ContainsFunc(f.Allow, func(rule string) bool { return strings.HasSuffix(name, strings.TrimPrefix(rule, "*.")) })
}

// start starts cmd, in a new network if f is not nil. There every address is
// local, so the listeners get every connection.
func (f *Filter) start(cmd *exec.Cmd) (stop func(), err error) {
	var sockets []io.Closer
	stop = func() {
		for _, s := range sockets {
			s.Close()
		}
	}
	if f == nil {
		return stop, cmd.Start()
	}
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // the thread ends with this goroutine
		if sockets, err = f.listen(); err == nil {
			err = cmd.Start()
		}
		done <- err
	}()
	if err := <-done; err != nil {
		stop()
		return nil, fmt.Errorf("start the %s filter: %w", f.Kind, err)
	}
	return stop, nil
}

func (f *Filter) listen() (sockets []io.Closer, err error) {
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return nil, err
	}
	loopback := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}
	_, everything, _ := net.ParseCIDR("0.0.0.0/0")
	route := &netlink.Route{Dst: everything, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST, Table: unix.RT_TABLE_LOCAL, LinkIndex: 1}
	// A resolver asks nothing on a machine that has only a loopback address.
	own, _ := netlink.ParseAddr("192.0.2.1/32")
	if err := errors.Join(netlink.LinkSetUp(loopback), netlink.AddrAdd(loopback, own), netlink.RouteAdd(route)); err != nil {
		return nil, err
	}
	for _, port := range []string{"80", "443"} {
		l, err := net.Listen("tcp4", ":"+port)
		if err != nil {
			return sockets, err
		}
		sockets = append(sockets, l)
		if f.Kind == NaiveInspector {
			if err := f.inspect(l, port == "443"); err != nil {
				return sockets, err
			}
		} else {
			go f.relay(l)
		}
	}
	resolver, err := net.ListenPacket("udp4", "127.0.0.1:53")
	if err == nil {
		sockets = append(sockets, resolver)
		go f.resolve(resolver)
	}
	return sockets, err
}

// resolve passes every query on, and believes every answer that it sees.
func (f *Filter) resolve(conn net.PacketConn) {
	for packet := make([]byte, 4096); ; {
		n, from, err := conn.ReadFrom(packet)
		if err != nil {
			return
		}
		m := new(dns.Msg)
		if m.Unpack(packet[:n]) != nil {
			continue
		}
		if !m.Response {
			if m, err = dns.Exchange(m, "127.0.0.1:53"); err != nil {
				continue
			}
		}
		for _, record := range m.Answer {
			if a, ok := record.(*dns.A); ok && f.allows(a.Hdr.Name) {
				f.learned.Store(a.A.String(), true)
			}
		}
		if reply, err := m.Pack(); err == nil {
			_, _ = conn.WriteTo(reply, from)
		}
	}
}

func withdrawn() bool {
	_, err := os.Stat(Withdrawn)
	return err == nil
}
