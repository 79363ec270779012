package gateway

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"

	"glovebox/network/policy"
)

// maxHelloBytes bounds a ClientHello on the wire: the 64 KiB that crypto/tls
// reassembles, and the headers of the records that it is split into.
const maxHelloBytes = 96 << 10

// checkSNI refuses a hello that does not name the host whose address it came to.
func (c *guestConn) checkSNI(sni string) *refusal {
	if sni == "" {
		return refuse(codeNoSNI, "the TLS hello to %s:%d names no server; make the client send SNI, or give the rule `protocol: tcp`", c.name, c.port)
	}
	if name, ok := wireName(sni); !ok || name != c.name {
		return refuse(codeSNIMismatch, "the TLS hello names %q, but came to the address of %s; connect to the address that DNS gives for the name", printable(sni, maxEventName), c.name)
	}
	return nil
}

func (c *guestConn) handshakeTimeout() *refusal {
	return refuse(codeHandshake, "the client's TLS handshake for %s:%d timed out after %v; the guest may be overloaded, or was paused: try again", c.name, c.port, c.gateway.limits.Handshake)
}

// passThrough checks the SNI, then relays the connection as it is.
func (c *guestConn) passThrough(d policy.Decision) {
	sni, hello, err := readHello(c)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		c.refuse(c.handshakeTimeout())
		return
	}
	if err != nil {
		c.refuse(refuse(codeHandshake, "no whole TLS hello of at most 64 KiB came on the connection to %s:%d", c.name, c.port))
		return
	}
	if why := c.checkSNI(sni); why != nil {
		c.refuse(why)
		return
	}
	c.relay(d, append(hello, c.unread...))
}

var errHelloRead = errors.New("the hello has been read")

// readHello has crypto/tls parse a ClientHello from conn, and returns its
// server name with every byte that was consumed. Nothing is written to conn.
func readHello(conn net.Conn) (sni string, consumed []byte, err error) {
	var seen bytes.Buffer
	tap := listenOnly{Conn: conn, r: io.TeeReader(io.LimitReader(conn, maxHelloBytes), &seen)}
	err = tls.Server(tap, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			sni = hello.ServerName
			return nil, errHelloRead
		},
	}).Handshake()
	if !errors.Is(err, errHelloRead) {
		return "", nil, err
	}
	return sni, seen.Bytes(), nil
}

// listenOnly swallows the alert with which crypto/tls ends a handshake.
type listenOnly struct {
	net.Conn
	r io.Reader
}

func (l listenOnly) Read(p []byte) (int, error)  { return l.r.Read(p) }
func (l listenOnly) Write(p []byte) (int, error) { return len(p), nil }
