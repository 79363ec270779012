package link

import (
	"context"
	"io"
	"net"
)

// StreamConn is a connection that a gRPC stream carries. The embedded interface is
// nil: an HTTP client calls none of its other methods.
type StreamConn struct {
	net.Conn
	io.Reader
	io.Writer
	Cancel context.CancelFunc
}

func (c StreamConn) Read(p []byte) (int, error)  { return c.Reader.Read(p) }
func (c StreamConn) Write(p []byte) (int, error) { return c.Writer.Write(p) }

// Close ends the stream.
func (c StreamConn) Close() error {
	c.Cancel()
	return nil
}
