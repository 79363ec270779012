package sealed

import (
	"errors"
	"fmt"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// moreHosts has a /24 for each host but the first. Its 1 is the host, and its 2 the world.
var moreHosts = netip.MustParsePrefix("10.99.128.0/17")

// AddHost returns the same network as another host sees it. The hosts reach each other through the world.
// n must be the first. dir is as for New, and only the first one's Close does anything.
func (n *Network) AddHost(dir string) (*Network, error) {
	n.mu.Lock()
	n.hosts++
	index := n.hosts
	n.mu.Unlock()
	added := &Network{dir: dir, world: n.world, common: n.common, Addr: netip.AddrFrom4([4]byte{10, 99, byte(127 + index), 1}), link: fmt.Sprint("host", index)}
	router := added.Addr.Next()
	if err := added.buildHost(24); err != nil {
		return nil, fmt.Errorf("add a host to a sealed network: %w", err)
	}
	return added, errors.Join(
		n.world.run(func() error {
			// This setting is the world's namespace's own.
			return errors.Join(bringUp(added.link, router.String()+"/24"), os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0))
		}),
		added.host.run(func() error {
			return netlink.RouteAdd(&netlink.Route{Dst: ipNet(netip.MustParsePrefix("10.99.0.0/16")), Gw: router.AsSlice()})
		}),
		n.host.run(func() error {
			return netlink.RouteReplace(&netlink.Route{Dst: ipNet(moreHosts), Gw: []byte{10, 99, 0, 2}})
		}))
}

// Partition silently drops what this host sends to the other hosts, or stops doing so. It still reaches the world's servers.
func (n *Network) Partition(cut bool) error {
	rule := netlink.NewRule()
	rule.IifName, rule.Type, rule.Priority = n.link, unix.RTN_BLACKHOLE, 100
	return n.world.run(func() error {
		if cut {
			return netlink.RuleAdd(rule)
		}
		return netlink.RuleDel(rule)
	})
}
