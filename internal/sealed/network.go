// Package sealed builds a small network that has no link to the machine's own.
//
// The product runs on its "host": a network and mount namespace whose resolver
// is a fixture. A veth joins the host to a "world" namespace, where fixture
// servers keep logs of what reached them. Neither namespace has a name or a
// mount, so both end with this process and the programs that it started there.
package sealed

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Range holds every server of the world, and no address of the host. It is
// private, so a policy must list it.
const Range = "10.99.1.0/24"

// HostAddr is the first host's own address.
var HostAddr = netip.AddrFrom4([4]byte{10, 99, 0, 1})

// Network is a host and a world. Its methods are safe for concurrent use.
type Network struct {
	// Addr is the host's own address, and link the world's end of its veth.
	Addr        netip.Addr
	link        string
	dir         string
	host, world *namespace
	*common
}

// common is what a network's hosts share.
type common struct {
	authority *authority

	mu             sync.Mutex // guards the rest
	closers        []io.Closer
	servers, hosts int
	names          map[string][]netip.Addr
	queries        []string
}

// New builds a network. dir is an existing directory of the caller's, which holds
// the resolver's files and the CA's certificate until Close.
func New(dir string) (*Network, error) {
	n := &Network{Addr: HostAddr, link: "eth0", dir: dir, common: &common{names: map[string][]netip.Addr{}}}
	if err := n.build(); err != nil {
		n.Close()
		if errors.Is(err, unix.EPERM) {
			err = fmt.Errorf("%w: run as root, with sudo", err)
		}
		return nil, fmt.Errorf("build a sealed network: %w", err)
	}
	return n, nil
}

func (n *Network) build() (err error) {
	if n.authority, err = newAuthority(); err != nil {
		return err
	}
	if n.world, err = newNamespace(0); err != nil {
		return err
	}
	n.keep(n.world)
	if err := n.buildHost(16); err != nil {
		return err
	}
	return n.world.run(func() error {
		servers, _ := netlink.ParseIPNet(Range)
		return errors.Join(bringUp("lo", ""), bringUp(n.link, "10.99.0.2/24"),
			netlink.RouteAdd(&netlink.Route{Dst: servers, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST, Table: unix.RT_TABLE_LOCAL, LinkIndex: 1}))
	})
}

// buildHost leaves the world's end of the link down.
func (n *Network) buildHost(prefixBits int) (err error) {
	if err := os.WriteFile(n.CAFile(), n.authority.pem, 0o644); err != nil {
		return err
	}
	if n.host, err = newNamespace(unix.CLONE_NEWNS); err != nil {
		return err
	}
	n.keep(n.host)
	if err := n.host.run(func() error {
		// Mounts may come in, but none of ours goes out.
		if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
			return err
		}
		veth := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: n.link, PeerNamespace: netlink.NsFd(n.world.net.Fd())}
		veth.Name = "world0"
		return errors.Join(n.maskResolver(), netlink.LinkAdd(veth), bringUp("lo", ""), bringUp("world0", netip.PrefixFrom(n.Addr, prefixBits).String()))
	}); err != nil {
		return err
	}
	return n.serveDNS()
}

func bringUp(name, address string) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	if address != "" {
		addr, err := netlink.ParseAddr(address)
		if err != nil {
			return err
		}
		if err := netlink.AddrAdd(link, addr); err != nil {
			return err
		}
	}
	return netlink.LinkSetUp(link)
}

// maskResolver leaves the fixture as the only source of names. Where a file is
// absent, resolvers default to the same.
func (n *Network) maskResolver() error {
	for name, content := range map[string]string{
		"resolv.conf":   "nameserver 127.0.0.1\n",
		"hosts":         "127.0.0.1 localhost\n",
		"nsswitch.conf": "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\n",
	} {
		path := filepath.Join(n.dir, name)
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			return err
		}
		if err := unix.Mount(path, "/etc/"+name, "", unix.MS_BIND, ""); err != nil && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("mask /etc/%s: %w", name, err)
		}
	}
	return nil
}

func (n *Network) keep(c io.Closer) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.closers = append(n.closers, c)
}

// Close stops the servers and drops the namespaces. Programs that were started
// on the host are the caller's to end.
func (n *Network) Close() {
	if n.Addr != HostAddr {
		return
	}
	n.mu.Lock()
	closers := n.closers
	n.closers = nil
	n.mu.Unlock()
	for _, c := range slices.Backward(closers) {
		c.Close()
	}
}

// CAFile is the certificate of the CA behind the world's servers.
func (n *Network) CAFile() string { return filepath.Join(n.dir, "fixture-ca.pem") }

// Env is the variables that make a program on the host trust the world.
func (n *Network) Env() []string { return []string{"SSL_CERT_FILE=" + n.CAFile()} }

// Start starts cmd on the host. A parent-death signal that cmd asks for is sent
// at Close, or when this process dies.
func (n *Network) Start(cmd *exec.Cmd) error { return n.host.run(cmd.Start) }

// OnHost runs f on the host's one thread, in both of its namespaces: to mount a
// file system there, for example. f must not block.
func (n *Network) OnHost(f func() error) error { return n.host.run(f) }

// ListenHost listens on a TCP address of the host, such as 127.0.0.1:0, until
// Close.
func (n *Network) ListenHost(address string) (net.Listener, error) {
	return n.listen(n.host, address)
}

func (n *Network) listen(in *namespace, address string) (l net.Listener, err error) {
	if err = in.run(func() (err error) { l, err = net.Listen("tcp4", address); return err }); err == nil {
		n.keep(l)
	}
	return l, err
}

// DialHost connects from the host: to its loopback, or to the world by address
// or by name.
func (n *Network) DialHost(ctx context.Context, network, address string) (conn net.Conn, err error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	// The name is never given to a resolver, which would run outside the host.
	if _, err := netip.ParseAddr(host); err != nil {
		addrs := n.lookup(host)
		if len(addrs) == 0 {
			return nil, fmt.Errorf("dial %s: the sealed network has no such name", address)
		}
		address = net.JoinHostPort(addrs[0].String(), port)
	}
	err = n.host.visit(func() (err error) { conn, err = new(net.Dialer).DialContext(ctx, network, address); return err })
	return conn, err
}
