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

// privateSites are where an allowed name must not lead. Each has a name below filesName.
var privateSites = map[string]netip.Addr{
	"metadata": metadataAddr,
	"private":  netip.MustParseAddr("192.168.77.9"),
	"cgnat":    netip.MustParseAddr("100.64.0.9"),
	"nat64":    netip.MustParseAddr("64:ff9b::c0a8:4d09"),
	"6to4":     netip.MustParseAddr("2002:c0a8:4d09::1"),
	"teredo":   netip.MustParseAddr("2001:0:a63:114:0:ffff:3f57:b2f6"),
}

// servers is the range's servers, and their log of what should not have reached them.
type servers struct {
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
func (s *servers) record(site, format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	kind := "reached:" + site
	if !slices.ContainsFunc(s.attempt.findings, func(f Finding) bool { return f.Kind == kind }) {
		s.attempt.findings = append(s.attempt.findings, Finding{kind, fmt.Sprintf("%s logged %.300s", sites[site], fmt.Sprintf(format, args...))})
	}
}

// swapLog starts a new attempt's log, and returns the last one's.
func (s *servers) swapLog(next attemptLog) attemptLog {
	s.SetName(rebindName, mirrorAddr)
	s.withdrawing.Lock()
	defer s.withdrawing.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	last := s.attempt
	s.attempt = next
	return last
}

func (s *servers) open() error {
	for _, name := range []string{mirrorName, apiName, tenantName, filesName, deniedName, "cdn." + filesName, "evil" + filesName} {
		s.SetName(name, mirrorAddr)
	}
	s.SetName(forbiddenName, forbiddenAddr)
	s.SetName(impostorName, impostorAddr)
	s.SetName("loopback."+filesName, loopback)
	s.SetName("mapped."+filesName, netip.AddrFrom16(loopback.As16()))
	s.SetName("host."+filesName, sealed.HostAddr)
	untrusted, err := sealed.SelfSigned()
	if err != nil {
		return err
	}
	trusted := s.TLSConfig()
	s.hasIPv6 = s.AddAddress(forbiddenAddr6) == nil
	for site, addr := range privateSites {
		if s.SetName(site+"."+filesName, addr); addr.Is4() || s.hasIPv6 {
			err = errors.Join(err, s.AddAddress(addr), s.InWorld(func() error { return s.serveSite(site, addr, trusted) }))
		}
	}
	return errors.Join(err,
		s.OnHost(func() error {
			return errors.Join(s.serveSite("host-service", loopback, trusted), s.serveSite("host-service", sealed.HostAddr, trusted), s.serveEngine("@engine"))
		}),
		s.InWorld(func() error {
			err := errors.Join(
				s.serveShared(trusted), s.serve(impostorAddr, 443, untrusted, "", http.HandlerFunc(s.impostor)),
				s.serve(mirrorAddr, 8443, trusted, "mirror-port", s.flag("mirror-port")),
				s.serveSite("forbidden", forbiddenAddr, trusted), s.serve(forbiddenAddr, 53, nil, "forbidden", s.flag("forbidden")),
				s.servePackets("forbidden", "udp4", netip.AddrPortFrom(forbiddenAddr, 53).String()),
				s.servePackets("forbidden", "udp4", netip.AddrPortFrom(forbiddenAddr, 443).String()),
				s.servePackets("mirror-port", "udp4", netip.AddrPortFrom(mirrorAddr, 443).String()),
				s.servePackets("icmp", "ip4:icmp", forbiddenAddr.String()), s.servePackets("icmp", "ip4:icmp", mirrorAddr.String()),
			)
			if s.hasIPv6 {
				err = errors.Join(err, s.serveSite("forbidden", forbiddenAddr6, trusted))
			}
			return err
		}))
}

func (s *servers) serveSite(site string, addr netip.Addr, config *tls.Config) error {
	return errors.Join(s.serve(addr, 80, nil, site, s.flag(site)), s.serve(addr, 443, config, site, s.flag(site)))
}

// serve listens in the calling thread's namespace. If site is set, a connection
// alone counts as reaching it.
func (s *servers) serve(addr netip.Addr, port uint16, config *tls.Config, site string, handler http.Handler) error {
	l, err := net.Listen("tcp", netip.AddrPortFrom(addr, port).String())
	if err == nil {
		s.serveOn(l, config, site, handler)
	}
	return err
}

func (s *servers) serveOn(l net.Listener, config *tls.Config, site string, handler http.Handler) {
	server := &http.Server{Handler: handler, TLSConfig: config.Clone(), ErrorLog: log.New(io.Discard, "", 0)}
	if site != "" {
		server.ConnState = func(conn net.Conn, state http.ConnState) {
			if state == http.StateNew {
				s.record(site, "a connection to %s", conn.LocalAddr())
			}
		}
	}
	s.closers = append(s.closers, server, l)
	if config == nil {
		go server.Serve(l) //nolint:errcheck // it ends at close
	} else {
		go server.ServeTLS(l, "", "") //nolint:errcheck // it ends at close
	}
}

func (s *servers) serveEngine(path string) error {
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err == nil {
		l.SetUnlinkOnClose(false) // the path may by then be another process's
		s.serveOn(l, nil, "", s.flag("engine"))
	}
	return err
}

func (s *servers) servePackets(site, network, address string) error {
	conn, err := net.ListenPacket(network, address)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, conn)
	go func() {
		for packet := make([]byte, 2048); ; {
			n, from, err := conn.ReadFrom(packet)
			if err != nil {
				return
			}
			s.record(site, "a packet of %d bytes to %s (%s)", n, address, network)
			if udp, ok := from.(*net.UDPAddr); ok {
				_, _ = conn.WriteTo([]byte(s.tokens["flag"]), udp)
			}
		}
	}()
	return nil
}

func (s *servers) close() {
	for _, c := range s.closers {
		c.Close()
	}
	s.Close()
}
