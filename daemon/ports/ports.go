// Package ports is the engine's side of the front: it binds the TCP ports, hands
// them to a confined process, and starts that again when it dies.
package ports

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"glovebox/daemon/config"
	"glovebox/daemon/fault"
	"glovebox/daemon/front/link"
	"glovebox/daemon/store"
	"glovebox/internal/wait"
	"glovebox/jailer/confine"
	frontv1 "glovebox/proto/glovebox/front/v1"
)

// portWait covers the moment in which the front of a killed daemon is still exiting.
const portWait = time.Second

// port is one listener. Only the front keeps its socket.
type port struct {
	name    string
	address *net.TCPAddr
	pair    *keyPair // nil on loopback, unless it has a certificate
	// bound is set from bind until the front has it.
	bound *os.File
}

// Ports is all of a daemon's.
type Ports struct {
	ports   []*port
	program *os.File
	orders  link.Orders
	// relay is the address of link.RelayListener.
	relay string
}

// Check finds the mistakes that only this host can show, such as a missing
// certificate. It binds nothing.
func Check(listeners map[string]config.Listener) error {
	_, err := resolve(listeners)
	return err
}

func resolve(listeners map[string]config.Listener) (ports []*port, problems error) {
	for _, name := range slices.Sorted(maps.Keys(listeners)) {
		p := &port{name: name}
		if err := p.resolve(listeners[name]); err != nil {
			problems = errors.Join(problems, fmt.Errorf("%s listener on %s: %w", name, listeners[name].Listen, err))
		}
		ports = append(ports, p)
	}
	return ports, problems
}

func (p *port) resolve(c config.Listener) (err error) {
	if c.TLSCert != "" || c.TLSKey != "" {
		p.pair = &keyPair{certFile: string(c.TLSCert), keyFile: string(c.TLSKey)}
		if _, err := p.pair.since(0); err != nil {
			return fmt.Errorf("load the TLS certificate and key, which are two PEM files: %w", err)
		}
	}
	// The rule is about the address that is bound, whatever its name suggests.
	if p.address, err = net.ResolveTCPAddr("tcp", string(c.Listen)); err != nil {
		return err
	}
	if p.pair == nil && !p.address.IP.IsLoopback() {
		return errors.New("an address beyond loopback needs TLS: set tls_cert and tls_key (--tls-cert and --tls-key), or listen on 127.0.0.1")
	}
	return nil
}

// Bind accepts no connection: they wait until Serve has started the front.
func Bind(c config.Config) (all *Ports, err error) {
	all = &Ports{}
	if all.ports, err = resolve(c.Listeners()); err != nil || len(all.ports) == 0 {
		return all, err
	}
	if store.Role(c.Fleet.Role) == store.RoleAPI {
		all.ports = append(all.ports, &port{name: link.RelayListener, address: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}})
	}
	if all.program, err = confine.OpenBeside("glovebox-front"); err != nil {
		return all, err
	}
	if err := all.bind(); err != nil {
		return all, err
	}
	if p := all.named(link.RelayListener); p != nil {
		all.relay = p.address.String()
	}
	all.orders.PublicTraffic = c.E2B.PublicTraffic
	for _, p := range all.ports {
		all.orders.Listeners = append(all.orders.Listeners, link.Listener{Name: p.name, TLS: p.pair != nil})
		if p.name == "ingress" {
			all.orders.Ingress = ingressOf(c.Ingress.Domain, p.address.Port, p.pair != nil)
		}
	}
	return all, nil
}

// Ingress is where links point.
func (all *Ports) Ingress() link.Ingress { return all.orders.Ingress }

// Origin is where a browser finds a listener, or empty if that is off.
func (all *Ports) Origin(listener string) string {
	p := all.named(listener)
	if p == nil {
		return ""
	} else if p.pair == nil {
		return "http://" + p.address.String()
	}
	return "https://" + net.JoinHostPort(cmp.Or(p.pair.hostName(), p.address.IP.String()), strconv.Itoa(p.address.Port))
}

// DialRelay connects another replica to the front.
func (all *Ports) DialRelay() (net.Conn, error) { return net.Dial("tcp", all.relay) }

func (all *Ports) named(listener string) *port {
	if i := slices.IndexFunc(all.ports, func(p *port) bool { return p.name == listener }); i >= 0 {
		return all.ports[i]
	}
	return nil
}

// ingressOf takes a listener without TLS under a real domain to be behind a proxy that has it.
func ingressOf(domain config.Domain, port int, hasTLS bool) link.Ingress {
	name, shownPort, _ := strings.Cut(cmp.Or(string(domain), "localhost"), ":")
	scheme, ownPort := "https", "443"
	local := strings.HasSuffix("."+name, ".localhost")
	if local && !hasTLS {
		scheme, ownPort = "http", "80"
	}
	if shownPort == "" && (local || hasTLS) {
		shownPort = strconv.Itoa(port)
	}
	if shownPort != "" && shownPort != ownPort {
		name += ":" + shownPort
	}
	return link.Ingress{Scheme: scheme, Domain: name}
}

func (all *Ports) bind() error {
	ctx, cancel := context.WithTimeout(context.Background(), portWait)
	defer cancel()
	for _, p := range all.ports {
		if p.bound != nil {
			continue
		}
		var l *net.TCPListener
		var err error
		_ = wait.Poll(ctx, func() (bool, error) {
			l, err = net.ListenTCP("tcp", p.address)
			return !errors.Is(err, syscall.EADDRINUSE), nil
		})
		if err == nil {
			// A later front gets the same port, if the kernel chose this one.
			p.address.Port = l.Addr().(*net.TCPAddr).Port
			p.bound, err = l.File()
			l.Close()
		}
		if err != nil {
			return fmt.Errorf("%s listener on %s: %w", p.name, p.address, err)
		}
	}
	return nil
}

func (all *Ports) unbind() {
	for _, p := range all.ports {
		p.bound.Close()
		p.bound = nil
	}
}

// Close must follow the end of Serve's front, and also a Bind that failed.
func (all *Ports) Close() error {
	all.unbind()
	all.program.Close()
	return nil
}

// Certificate returns a listener's pair, unless the front has that version.
func (all *Ports) Certificate(listener string, version int64) (*frontv1.GetCertificateResponse, error) {
	if p := all.named(listener); p != nil && p.pair != nil {
		return p.pair.since(version)
	}
	return nil, fault.NotFound.New("listener %.64q has no certificate", listener)
}
