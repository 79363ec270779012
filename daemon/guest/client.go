// Package guest is the host's client of a guest agent, which it takes to be
// hostile.
//
// Every reply is bounded in size, count and time, and unknown fields are dropped.
// Errors are faults, or statuses whose code the guest chooses only among those that
// describe a request. Unavailable means that the link dropped and nothing else,
// and DeadlineExceeded that the caller's deadline passed or the agent hung.
// Neither a context's metadata nor call options reach the guest.
package guest

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/proto/serialframe"
)

// Client is safe for concurrent use.
type Client struct {
	Processes v1.ProcessServiceClient
	Files     v1.FileServiceClient
	Control   guestv1.GuestServiceClient

	dial     func(context.Context) (net.Conn, error)
	timeouts timeouts
	// version is the agent's protocol version, and zero before its first Prepare.
	version atomic.Uint32

	mu     sync.Mutex
	link   *link
	closed bool
}

// Connect returns a client that dials on its first call, and again on the first
// call after the link drops. With serial, dial returns a raw serial port.
func Connect(dial func(context.Context) (net.Conn, error), serial bool) *Client {
	c := &Client{dial: dial, timeouts: defaultTimeouts}
	if serial {
		c.timeouts.keepalive = serialKeepalive
		c.dial = func(ctx context.Context) (net.Conn, error) {
			raw, err := dial(ctx)
			if err != nil {
				return nil, err
			}
			return serialframe.Dial(ctx, raw)
		}
	}
	c.Processes = v1.NewProcessServiceClient(channel{c})
	c.Files = v1.NewFileServiceClient(channel{c})
	c.Control = guestv1.NewGuestServiceClient(channel{c})
	return c
}

// WaitReady returns once the agent has answered a Ping, or ctx has ended.
func (c *Client) WaitReady(ctx context.Context) error {
	// Nothing tells the host when a guest starts to listen on vsock. The pause
	// between tries stays a small part of the time already spent.
	start, last := time.Now(), "none ended"
	for {
		_, err := c.Control.Ping(ctx, &guestv1.PingRequest{})
		if err == nil {
			return nil
		}
		if contextError(ctx) == nil {
			if code := status.Code(err); c.isClosed() || (code != codes.Unavailable && code != codes.DeadlineExceeded) {
				return err
			}
			last = status.Convert(err).Message()
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("the guest agent did not answer: %w (last try: %s)", context.Cause(ctx), last)
		case <-time.After(time.Millisecond + min(time.Since(start)/200, 50*time.Millisecond)):
		}
	}
}

// Reset drops the link. Calls in flight fail with Unavailable.
func (c *Client) Reset() {
	if l := c.drop(errReset); l != nil {
		<-l.released
	}
}

// Drop is Reset with a cause for those calls. It does not wait for the link to close.
func (c *Client) Drop(cause error) { c.drop(cause) }

func (c *Client) drop(cause error) *link {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.link != nil {
		c.link.drop(cause)
	}
	return c.link
}

// Close drops the link for good. Later calls fail with Unavailable.
func (c *Client) Close() error {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.Reset()
	return nil
}

func (c *Client) isClosed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.closed
}

// connect returns a link that is, or was a moment ago, established.
func (c *Client) connect(ctx context.Context) (*link, error) {
	c.mu.Lock()
	if c.closed {
		c.mu.Unlock()
		return nil, errClosed
	}
	if c.link == nil || c.link.life.Err() != nil {
		c.link = newLink(c.dial, c.timeouts.reply, c.link)
	}
	l := c.link
	c.mu.Unlock()

	select {
	case <-l.established:
		return l, nil
	case <-l.life.Done():
		return nil, l.err()
	case <-ctx.Done():
		return nil, contextError(ctx)
	}
}
