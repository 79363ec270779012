package machine

import (
	"errors"
	"net"

	"github.com/vishvananda/netlink"
)

// Every guest has the same address, so that a snapshot can be restored anywhere.
const (
	address = "198.19.255.2/30"
	gateway = "198.19.255.1"
)

const resolvConf = "/etc/resolv.conf"

func configureNetwork() error {
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	if err := netlink.LinkSetUp(loopback); err != nil {
		return err
	}
	eth, err := netlink.LinkByName("eth0")
	if errors.As(err, &netlink.LinkNotFoundError{}) {
		return nil // A VM may have no network device.
	} else if err != nil {
		return err
	}
	addr, err := netlink.ParseAddr(address)
	if err != nil {
		return err
	}
	if err := netlink.AddrAdd(eth, addr); err != nil {
		return err
	}
	if err := netlink.LinkSetUp(eth); err != nil {
		return err
	}
	return netlink.RouteAdd(&netlink.Route{LinkIndex: eth.Attrs().Index, Gw: net.ParseIP(gateway)})
}
