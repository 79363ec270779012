package guest

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"glovebox/daemon/fault"
	guestv1 "glovebox/proto/glovebox/guest/v1"
	v1 "glovebox/proto/glovebox/v1"
)

// timeouts say how long the host waits for the agent. Only time spent waiting
// counts, so a slow caller never causes a timeout.
type timeouts struct {
	reply     time.Duration // for a reply, or the next message of a transfer
	disk      time.Duration // for a reply that follows much work on the disk
	probe     time.Duration // between Pings, while waiting for something that may never come
	keepalive time.Duration // between Pings whose answer does not matter; zero sends none
}

var defaultTimeouts = timeouts{reply: 2 * time.Minute, disk: 10 * time.Minute, probe: time.Minute}

// An emulated guest has been seen to stop running its timers until its next
// interrupt. A byte on the serial port is one, so this bounds such a stall.
const serialKeepalive = 5 * time.Second

// whileAlive is the limit of a wait on a guest's process: it lasts for as long as
// the agent answers Pings.
const whileAlive time.Duration = 0

var errHung = fault.Timeout.New("the guest agent did not answer in time; the guest is overloaded or hung")

// channel is what the generated clients call.
type channel struct{ client *Client }

func (ch channel) Invoke(ctx context.Context, method string, request, reply any, _ ...grpc.CallOption) error {
	if err := ch.client.checkRequest(request); err != nil {
		return err
	}
	c, err := ch.begin(ctx)
	if err != nil {
		return err
	}
	defer c.cancel(nil)
	limit := ch.client.timeouts.reply
	switch method {
	case guestv1.GuestService_Sync_FullMethodName, v1.FileService_RemoveFile_FullMethodName:
		limit = ch.client.timeouts.disk
	case v1.ProcessService_WriteStdin_FullMethodName:
		limit = whileAlive
	}
	if err := c.wait(limit, func() error { return c.link.rpc.Invoke(c.ctx, method, request, reply) }); err != nil {
		return err
	}
	if prepared, ok := reply.(*guestv1.PrepareResponse); ok {
		ch.client.version.Store(prepared.ProtocolVersion)
	}
	return checkReply(request, reply)
}

func (ch channel) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	c, err := ch.begin(ctx)
	if err != nil {
		return nil, err
	}
	s := &stream{call: c, method: method, oneReply: !desc.ServerStreams}
	err = c.wait(ch.client.timeouts.reply, func() (err error) {
		s.inner, err = c.link.rpc.NewStream(c.ctx, desc, method)
		return err
	})
	if err != nil {
		c.cancel(nil)
		return nil, err
	}
	return s, nil
}

func (ch channel) begin(ctx context.Context) (*call, error) {
	l, err := ch.client.connect(ctx)
	if err != nil {
		return nil, err
	}
	c := &call{client: ch.client, link: l, caller: ctx}
	// The caller's metadata may hold an API key.
	c.ctx, c.cancel = context.WithCancelCause(metadata.NewOutgoingContext(ctx, nil))
	return c, nil
}

type call struct {
	client *Client
	link   *link
	caller context.Context
	ctx    context.Context
	cancel context.CancelCauseFunc
}

// wait runs one blocking step of the call, and ends the call if it outlasts limit.
func (c *call) wait(limit time.Duration, step func() error) error {
	done := make(chan struct{})
	defer close(done)
	if every := c.client.timeouts.keepalive; every > 0 {
		defer time.AfterFunc(every, func() { c.keepalive(every, done) }).Stop()
	}
	if limit == whileAlive {
		defer time.AfterFunc(c.client.timeouts.probe, func() { c.probe(done) }).Stop()
	} else {
		defer time.AfterFunc(limit, func() { c.cancel(errHung) }).Stop()
	}
	err := step()
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	return c.classify(err)
}

func (c *call) ping() error {
	return c.link.rpc.Invoke(c.ctx, guestv1.GuestService_Ping_FullMethodName, &guestv1.PingRequest{}, &guestv1.PingResponse{})
}

func (c *call) keepalive(every time.Duration, done <-chan struct{}) {
	for c.ping() == nil {
		select {
		case <-done:
			return
		case <-time.After(every):
		}
	}
}

func (c *call) probe(done <-chan struct{}) {
	for {
		if c.wait(c.client.timeouts.reply, c.ping) != nil {
			c.cancel(errHung)
			return
		}
		select {
		case <-done:
			return
		case <-time.After(c.client.timeouts.probe):
		}
	}
}

// classify prefers what the host knows to what the guest says.
func (c *call) classify(err error) error {
	if err := contextError(c.caller); err != nil {
		return err
	}
	if c.link.life.Err() != nil && !describesRequest(status.Code(err)) {
		return c.link.err()
	}
	if errors.Is(context.Cause(c.ctx), errHung) {
		return errHung
	}
	return cleanStatus(err)
}

// contextError reads the clock too: the guest can report a deadline before the
// context's own timer has fired.
func contextError(ctx context.Context) error {
	if deadline, ok := ctx.Deadline(); ok && ctx.Err() == nil && !time.Now().Before(deadline) {
		return status.FromContextError(context.DeadlineExceeded).Err()
	}
	return status.FromContextError(ctx.Err()).Err()
}
