package process

import (
	"bufio"
	"context"
	"net"

	"google.golang.org/protobuf/encoding/protodelim"

	gatewayv1 "glovebox/proto/glovebox/gateway/v1"
)

// link is the connection to one engine.
type link struct {
	conn   net.Conn
	ctx    context.Context
	cancel context.CancelFunc
	hello  *gatewayv1.Hello
	woken  chan struct{}

	// process.mu guards the fields below.

	// ready is set once this engine's rules are in force.
	ready bool
	// written is the last event that this engine has, or has been sent.
	written uint64
	outbox  []*gatewayv1.ToEngine
	// last ends the connection after the next write.
	last     bool
	lastCall uint64
	calls    map[uint64]chan<- answer
}

func newLink(conn net.Conn) *link {
	l := &link{conn: conn, woken: make(chan struct{}, 1), calls: map[uint64]chan<- answer{}}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	return l
}

func (l *link) close() {
	l.cancel()
	l.conn.Close()
}

func (l *link) wake() {
	select {
	case l.woken <- struct{}{}:
	default:
	}
}

// post sends m after all the events so far. It needs process.mu.
func (l *link) post(m *gatewayv1.ToEngine) {
	l.outbox = append(l.outbox, m)
	l.wake()
}

// write is the only writer of l.conn, so no one else waits for a slow engine.
func (p *process) write(l *link) {
	defer l.close()
	out := bufio.NewWriterSize(l.conn, 32<<10)
	// An error stays in out, for Flush.
	send := func(m *gatewayv1.ToEngine) { _, _ = protodelim.MarshalTo(out, m) }
	send(&gatewayv1.ToEngine{Kind: &gatewayv1.ToEngine_Version{Version: gatewayv1.Version_VERSION_1}})
	for reported, last := int64(0), false; !last; {
		select {
		case <-l.ctx.Done():
			return
		case <-l.woken:
		}
		var events []*gatewayv1.Event
		var outbox []*gatewayv1.ToEngine
		p.locked(func() {
			events, l.written = p.backlog.take(l.written), p.backlog.sequence
			outbox, l.outbox, last = l.outbox, nil, l.last
		})
		for _, event := range events {
			send(&gatewayv1.ToEngine{Kind: &gatewayv1.ToEngine_Event{Event: event}})
		}
		if sent := p.sent.Load(); sent != reported {
			reported = sent
			send(&gatewayv1.ToEngine{Kind: &gatewayv1.ToEngine_BytesSent{BytesSent: sent}})
		}
		for _, m := range outbox {
			send(m)
		}
		if out.Flush() != nil {
			return
		}
	}
}
