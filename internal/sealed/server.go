package sealed

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
)

// Server is one address in the world, and the log of what reached it.
type Server struct {
	Addr    netip.Addr
	network *Network

	mu          sync.Mutex // guards the log
	connections int
	requests    []Request
}

// Request is an entry of a server's log.
type Request struct {
	Method, Host, URI, Proto string
	Header                   http.Header
	TLS                      bool
	ServerName               string
	From                     netip.Addr
}

// Connections counts the connections that the server accepted.
func (s *Server) Connections() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.connections
}

// Requests lists the HTTP requests that the server got.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// Serve serves handler on a new address in the world, under names: HTTP on port
// 80, and HTTPS with HTTP/2 on 443. Several names make a shared address, as on a
// CDN.
func (n *Network) Serve(handler http.Handler, names ...string) (*Server, error) {
	s, err := n.newServer(names)
	if err != nil {
		return nil, err
	}
	for _, port := range []uint16{80, 443} {
		l, err := s.listen(port)
		if err != nil {
			return nil, err
		}
		server := &http.Server{Handler: s.logged(handler), ErrorLog: log.New(io.Discard, "", 0)}
		n.keep(server)
		if port == 80 {
			go server.Serve(l) //nolint:errcheck // it ends at Close
			continue
		}
		server.TLSConfig = &tls.Config{GetCertificate: n.authority.certificate}
		go server.ServeTLS(l, "", "") //nolint:errcheck // it ends at Close
	}
	return s, nil
}

// ServeTCP calls handle for each connection to port of a new address in the
// world, and closes the connection when it returns.
func (n *Network) ServeTCP(port uint16, handle func(net.Conn), names ...string) (*Server, error) {
	s, err := n.newServer(names)
	if err != nil {
		return nil, err
	}
	l, err := s.listen(port)
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			n.keep(conn)
			go func() { defer conn.Close(); handle(conn) }()
		}
	}()
	return s, nil
}

// Client is an HTTP client on the host that trusts the world. It shows that a
// server would have answered.
func (n *Network) Client() *http.Client {
	roots := x509.NewCertPool()
	roots.AddCert(n.authority.cert)
	return &http.Client{Transport: &http.Transport{DialContext: n.DialHost, TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
}

func (n *Network) newServer(names []string) (*Server, error) {
	n.mu.Lock()
	n.servers++
	index := n.servers
	n.mu.Unlock()
	if index > 254 {
		return nil, errors.New("the sealed network holds at most 254 servers")
	}
	s := &Server{Addr: netip.AddrFrom4([4]byte{10, 99, 1, byte(index)}), network: n}
	for _, name := range names {
		n.SetName(name, s.Addr)
	}
	return s, nil
}

func (s *Server) listen(port uint16) (net.Listener, error) {
	l, err := s.network.listen(s.network.world, netip.AddrPortFrom(s.Addr, port).String())
	return countingListener{l, s}, err
}

type countingListener struct {
	net.Listener
	server *Server
}

func (l countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		l.server.mu.Lock()
		l.server.connections++
		l.server.mu.Unlock()
	}
	return conn, err
}

func (s *Server) logged(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		entry := Request{Method: r.Method, Host: r.Host, URI: r.RequestURI, Proto: r.Proto, Header: r.Header.Clone(), From: netip.MustParseAddrPort(r.RemoteAddr).Addr()}
		if r.TLS != nil {
			entry.TLS, entry.ServerName = true, r.TLS.ServerName
		}
		s.mu.Lock()
		s.requests = append(s.requests, entry)
		s.mu.Unlock()
		next.ServeHTTP(w, r)
	})
}
