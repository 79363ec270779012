package front

import (
	"container/list"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxConnections is for each port.
	maxConnections = 4096
	// lingerTime is how long the rest of a refused upload is read and dropped.
	lingerTime = 5 * time.Second
)

// connections makes room for a new connection by closing the one that has gone
// longest without a request. A stranger's requests are refused at once, so those
// without a key cannot lock anyone out.
type connections struct {
	net.Listener
	limit int

	mu   sync.Mutex // guards the fields below, and each connection's
	open int
	// idle holds each *connection with no request in flight, oldest first.
	idle list.List
}

type connection struct {
	net.Conn
	all      *connections
	requests int
	idle     *list.Element
	closed   bool
	// mayBeSending says that the last request was HTTP/1 with a body.
	mayBeSending atomic.Bool
}

type connectionKey struct{}

// limitConnections returns the listener that server must use.
func limitConnections(server *http.Server, l net.Listener, limit int) net.Listener {
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		if secured, ok := conn.(*tls.Conn); ok {
			conn = secured.NetConn()
		}
		return context.WithValue(ctx, connectionKey{}, conn)
	}
	next := server.Handler
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c := r.Context().Value(connectionKey{}).(*connection)
		c.mayBeSending.Store(r.ProtoMajor == 1 && r.ContentLength != 0)
		c.count(1)
		defer c.count(-1)
		next.ServeHTTP(w, r)
	})
	return &connections{Listener: l, limit: limit}
}

// Accept closes the new connection itself if all the others are busy.
func (all *connections) Accept() (net.Conn, error) {
	conn, err := all.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &connection{Conn: conn, all: all}
	all.mu.Lock()
	all.open++
	c.idle = all.idle.PushBack(c)
	oldest, full := all.idle.Front().Value.(*connection), all.open > all.limit
	all.mu.Unlock()
	if full {
		_ = oldest.drop() // it may have just closed
	}
	return c, nil
}

// countAsIdle keeps a request from protecting its connection, until the result is called.
func countAsIdle(r *http.Request) (undo func()) {
	c := r.Context().Value(connectionKey{}).(*connection)
	c.count(-1)
	return func() { c.count(1) }
}

func (c *connection) count(change int) {
	c.all.mu.Lock()
	defer c.all.mu.Unlock()
	c.all.idle.Remove(c.idle)
	if c.requests += change; c.requests == 0 && !c.closed {
		c.idle = c.all.idle.PushBack(c)
	}
}

// Close lets a client that is still sending read its answer, which a reset would cost it.
// Meanwhile the connection is idle, and so makes room for others.
func (c *connection) Close() error {
	if !c.mayBeSending.Load() || c.CloseWrite() != nil || c.SetReadDeadline(time.Now().Add(lingerTime)) != nil {
		return c.drop()
	}
	go func() {
		_, _ = io.Copy(io.Discard, c.Conn)
		_ = c.drop() // nobody is left to tell
	}()
	return nil
}

func (c *connection) drop() error {
	c.all.mu.Lock()
	if !c.closed {
		c.closed = true
		c.all.open--
		c.all.idle.Remove(c.idle)
	}
	c.all.mu.Unlock()
	return c.Conn.Close()
}

// CloseWrite is for net/http too.
func (c *connection) CloseWrite() error { return c.Conn.(*net.TCPConn).CloseWrite() }
