package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"

	"glovebox/network/ca"
	"glovebox/network/netns"
)

// namespaceVariable holds the path of the session's namespace.
const namespaceVariable = "BENCHGATEWAY_NAMESPACE"

// keyExchange is one that Squid's OpenSSL has too, so all routes do the same work.
var keyExchange = []tls.CurveID{tls.X25519}

func openAuthority() (*ca.Authority, *x509.CertPool, error) {
	authority, err := ca.Open(".")
	if err != nil {
		return nil, nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority.PEM())
	return authority, roots, nil
}

// serveOrigin answers GET /N with N bytes.
func serveOrigin() error {
	authority, _, err := openAuthority()
	if err != nil {
		return err
	}
	config := &tls.Config{CurvePreferences: keyExchange}
	for _, name := range []string{inspectedName, passthroughName} {
		cert, err := authority.Issue(name)
		if err != nil {
			return err
		}
		config.Certificates = append(config.Certificates, *cert)
	}
	block := make([]byte, 256<<10)
	server := &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		left, err := strconv.Atoi(r.URL.Path[1:])
		w.Header().Set("Content-Length", r.URL.Path[1:])
		w.Header().Set("Content-Type", "application/octet-stream")
		for n := 0; left > 0 && err == nil; left -= n {
			n, err = w.Write(block[:min(left, len(block))])
		}
	})}
	ns, err := netns.Open(os.Getenv(namespaceVariable))
	if err != nil {
		return err
	}
	var inside net.Listener
	outside, err := net.Listen("tcp", originAddress+":443")
	if err := errors.Join(err, ns.Do(func() (err error) { inside, err = net.Listen("tcp", peerOrigin); return err })); err != nil {
		return err
	}
	stopped := make(chan error)
	for _, l := range []net.Listener{inside, outside} {
		go func() { stopped <- server.Serve(tls.NewListener(l, config)) }()
	}
	return <-stopped
}
