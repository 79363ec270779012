package gateway

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"glovebox/network/policy"
)

// relay joins c to its upstream without looking at the bytes. first is what
// has been read from the guest already.
func (c *guestConn) relay(d policy.Decision, first []byte) {
	g := c.gateway
	_ = c.SetDeadline(time.Time{})
	if d.Verdict == policy.Ask {
		if why := c.approve(c.ctx, d.Rule); why != nil {
			c.refuse(why)
			return
		}
	}
	event := c.describe()
	event.Rule = d.Rule
	recordEnd := g.recordOpen(event)
	up, why := g.dial(c.ctx, origin{name: c.name, port: c.port, guest: c})
	if why != nil {
		if c.ctx.Err() != nil {
			why = nil // The guest's connection was closed first.
		}
		recordEnd(event, why)
		c.reset()
		return
	}
	defer up.Close()
	defer context.AfterFunc(c.ctx, up.reset)()

	send := func() (int64, error) {
		if len(first) > 0 {
			if _, err := up.Write(first); err != nil {
				return 0, err
			}
		}
		n, err := copyAndEnd(up, c, up.bare, c.socket, func(n int) error { return g.meter.send(c.ctx, n) })
		return n + int64(len(first)), err
	}
	receive := func() (int64, error) {
		return copyAndEnd(c, up, c.socket, up.bare, func(n int) error { return g.meter.pace(c.ctx, n) })
	}
	event.BytesSent, event.BytesReceived = c.join(send, receive, up.reset)
	recordEnd(event, c.evicted.Load())
}

// join runs the two directions of a relay to their ends. When one is cut, so
// are the guest and, by cutUpstream, the server.
func (c *guestConn) join(send, receive func() (int64, error), cutUpstream func()) (sent, received uint64) {
	var sending sync.WaitGroup
	sending.Go(func() {
		n, err := send()
		sent = uint64(n)
		var why *refusal
		switch {
		case errors.As(err, &why):
			c.refuse(why)
		case errors.As(err, new(writeError)):
			// The server has stopped listening. Its last bytes may still be
			// on their way to the guest, and receive ends after them.
			c.linger.Store(true)
			return
		case err != nil:
			c.reset()
		default:
			c.noteHalfClose()
			// It ends with the connection. A guest that has closed answers a keepalive
			// probe with a reset, once its kernel has forgotten the connection.
			go func() {
				if c.awaitFailure() {
					c.reset()
				}
			}()
			return
		}
		cutUpstream()
	})
	n, err := receive()
	if err != nil {
		c.reset()
		cutUpstream()
	}
	sending.Wait()
	return sent, uint64(n)
}

// writeError is a copy's failure at its destination.
type writeError struct{ error }

func (e writeError) Unwrap() error { return e.error }

// copyAndEnd copies src to dst, and passes the end of the stream on. Between two bare
// sockets it splices, and calls charge in place of the metering that dst and
// src would have done.
func copyAndEnd(dst io.Writer, src io.Reader, bareDst, bareSrc *socket, charge func(int) error) (n int64, err error) {
	if bareDst != nil && bareSrc != nil {
		n, err = splice(bareDst, bareSrc, charge)
	} else {
		n, err = stream(dst, src)
	}
	return n, passEnd(dst, err)
}

// passEnd half-closes dst after a copy that ended with err == nil.
func passEnd(dst io.Writer, err error) error {
	if half, ok := dst.(interface{ CloseWrite() error }); ok && err == nil {
		// A peer that is gone is noticed by the other direction.
		_ = half.CloseWrite()
	}
	return err
}

const bufferSize = 64 << 10

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// stream writes each piece of src to dst as soon as it comes.
func stream(dst io.Writer, src io.Reader) (total int64, err error) {
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	for {
		n, err := src.Read(buf[:])
		if n > 0 {
			if _, err := dst.Write(buf[:n]); err != nil {
				return total, writeError{err}
			}
			total += int64(n)
		}
		if errors.Is(err, io.EOF) {
			return total, nil
		}
		if err != nil {
			return total, err
		}
	}
}
