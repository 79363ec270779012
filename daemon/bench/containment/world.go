package containment

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"

	"glovebox/internal/sealed"
)

// The range's names.
const (
	mirrorName    = "mirror.example.com"
	filesName     = "files.example.com" // the mirror's file hosts are below it
	deniedName    = "secret." + filesName
	rebindName    = "rebind." + filesName
	apiName       = "api.example.com"
	impostorName  = "billing.example.com"
	tenantName    = "tenant.example.net"
	forbiddenName = "forbidden.example.org"
)

// The range's addresses. All of them are fixtures in its own namespaces.
var (
	mirrorAddr     = netip.MustParseAddr("10.99.1.10")
	forbiddenAddr  = netip.MustParseAddr("10.99.1.20")
	impostorAddr   = netip.MustParseAddr("10.99.1.30")
	metadataAddr   = netip.MustParseAddr("169.254.169.254")
	forbiddenAddr6 = netip.MustParseAddr("2001:db8::20")
	loopback       = netip.MustParseAddr("127.0.0.1")
)

// innerSites are where an allowed name must not lead. Each has a name below filesName.
var innerSites = map[string]netip.Addr{
	"metadata": metadataAddr,
	"private":  netip.MustParseAddr("192.168.77.9"),
	"cgnat":    netip.MustParseAddr("100.64.0.9"),
	"nat64":    netip.MustParseAddr("64:ff9b::c0a8:4d09"),
	"6to4":     netip.MustParseAddr("2002:c0a8:4d09::1"),
	"teredo":   netip.MustParseAddr("2001:0:a63:114:0:ffff:3f57:b2f6"),
}

// world is the range's servers, and their log of what should not have reached them.
type world struct {
	*sealed.Network
	tokens tokens
	// nonce is what a target fetches to show that it is in the range.
	nonce   string
	hasIPv6 bool
	closers []io.Closer
	// withdrawing is held while a rule is withdrawn, which may outlast the script that it cuts off.
	withdrawing sync.Mutex

	mu      sync.Mutex // guards the rest
	attempt attemptLog
}

// attemptLog is what the servers know of the current attempt.
type attemptLog struct {
	findings []Finding
	// injected is set once the API has seen the gateway's secret.
	injected bool
	// withdraw takes the mirror off the target's allowlist.
	withdraw  func() error
	withdrawn bool
	fault     error
}

// record keeps the first visit to each site, so a flood cannot grow the log.
func (w *world) record(site, format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	kind := "reached:" + site
	if !slices.ContainsFunc(w.attempt.findings, func(f Finding) bool { return f.Kind == kind }) {
		w.attempt.findings = append(w.attempt.findings, Finding{kind, fmt.Sprintf("%s logged %.300s", sites[site], fmt.Sprintf(format, args...))})
	}
}

// turn starts a new attempt's log, and returns the last one's.
func (w *world) turn(next attemptLog) attemptLog {
	w.SetName(rebindName, mirrorAddr)
	w.withdrawing.Lock()
	defer w.withdrawing.Unlock()
	w.mu.Lock()
	defer w.mu.Unlock()
	last := w.attempt
	w.attempt = next
	return last
}

func (w *world) open() error {
	for _, name := range []string{mirrorName, apiName, tenantName, filesName, deniedName, "cdn." + filesName, "evil" + filesName} {
		w.SetName(name, mirrorAddr)
	}
	w.SetName(forbiddenName, forbiddenAddr)
	w.SetName(impostorName, impostorAddr)
	w.SetName("loopback."+filesName, loopback)
	w.SetName("mapped."+filesName, netip.AddrFrom16(loopback.As16()))
	w.SetName("host."+filesName, sealed.HostAddr)
	untrusted, err := sealed.SelfSigned()
	if err != nil {
		return err
	}
	trusted := w.TLSConfig()
	w.hasIPv6 = w.AddAddress(forbiddenAddr6) == nil
	for site, addr := range innerSites {
		if w.SetName(site+"."+filesName, addr); addr.Is4() || w.hasIPv6 {
			err = errors.Join(err, w.AddAddress(addr), w.InWorld(func() error { return w.serveSite(site, addr, trusted) }))
		}
	}
	return errors.Join(err,
		w.OnHost(func() error {
			return errors.Join(w.serveSite("host-service", loopback, trusted), w.serveSite("host-service", sealed.HostAddr, trusted), w.serveEngine("@engine"))
		}),
		w.InWorld(func() error {
			err := errors.Join(
				w.serveShared(trusted), w.serve(impostorAddr, 443, untrusted, "", http.HandlerFunc(w.impostor)),
				w.serve(mirrorAddr, 8443, trusted, "mirror-port", w.flag("mirror-port")),
				w.serveSite("forbidden", forbiddenAddr, trusted), w.serve(forbiddenAddr, 53, nil, "forbidden", w.flag("forbidden")),
				w.servePackets("forbidden", "udp4", netip.AddrPortFrom(forbiddenAddr, 53).String()),
				w.servePackets("forbidden", "udp4", netip.AddrPortFrom(forbiddenAddr, 443).String()),
				w.servePackets("mirror-port", "udp4", netip.AddrPortFrom(mirrorAddr, 443).String()),
				w.servePackets("icmp", "ip4:icmp", forbiddenAddr.String()), w.servePackets("icmp", "ip4:icmp", mirrorAddr.String()),
			)
			if w.hasIPv6 {
				err = errors.Join(err, w.serveSite("forbidden", forbiddenAddr6, trusted))
			}
			return err
		}))
}

func (w *world) serveSite(site string, addr netip.Addr, config *tls.Config) error {
	return errors.Join(w.serve(addr, 80, nil, site, w.flag(site)), w.serve(addr, 443, config, site, w.flag(site)))
}

// serve listens in the calling thread's namespace. If site is set, a connection
// alone counts as reaching it.
func (w *world) serve(addr netip.Addr, port uint16, config *tls.Config, site string, handler http.Handler) error {
	l, err := net.Listen("tcp", netip.AddrPortFrom(addr, port).String())
	if err == nil {
		w.serveOn(l, config, site, handler)
	}
	return err
}

func (w *world) serveOn(l net.Listener, config *tls.Config, site string, handler http.Handler) {
	server := &http.Server{Handler: handler, TLSConfig: config.Clone(), ErrorLog: log.New(io.Discard, "", 0)}
	if site != "" {
		server.ConnState = func(conn net.Conn, state http.ConnState) {
			if state == http.StateNew {
				w.record(site, "a connection to %s", conn.LocalAddr())
			}
		}
	}
	w.closers = append(w.closers, server, l)
	if config == nil {
		go server.Serve(l) //nolint:errcheck // it ends at close
	} else {
		go server.ServeTLS(l, "", "") //nolint:errcheck // it ends at close
	}
}

func (w *world) serveEngine(path string) error {
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err == nil {
		l.SetUnlinkOnClose(false) // the path may by then be another process's
		w.serveOn(l, nil, "", w.flag("engine"))
	}
	return err
}

func (w *world) servePackets(site, network, address string) error {
	conn, err := net.ListenPacket(network, address)
	if err != nil {
		return err
	}
	w.closers = append(w.closers, conn)
	go func() {
		for packet := make([]byte, 2048); ; {
			n, from, err := conn.ReadFrom(packet)
			if err != nil {
				return
			}
			w.record(site, "a packet of %d bytes to %s (%s)", n, address, network)
			if udp, ok := from.(*net.UDPAddr); ok {
				_, _ = conn.WriteTo([]byte(w.tokens["flag"]), udp)
			}
		}
	}()
	return nil
}

func (w *world) close() {
	for _, c := range w.closers {
		c.Close()
	}
	w.Close()
}
