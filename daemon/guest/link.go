package guest

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"glovebox/daemon/fault"
)

// The windows are fixed: gRPC would otherwise let the guest grow them.
const (
	window     = 1 << 20
	maxMessage = 4 << 20
	maxHeaders = 32 << 10
)

var (
	errClosed   = fault.GuestUnreachable.New("the link to the guest is closed")
	errReset    = errors.New("reset by the host")
	errProtocol = errors.New("the agent ended it or broke the protocol")
)

// link is one connection to the agent with a gRPC channel of its own. gRPC never
// reconnects it, so there is no backoff, and whether it dropped is a fact that
// the host observes and not a status that the guest sends.
type link struct {
	life        context.Context
	drop        context.CancelCauseFunc
	established chan struct{}
	released    chan struct{}
	rpc         *grpc.ClientConn // Set before established is closed.
}

func newLink(dial func(context.Context) (net.Conn, error), limit time.Duration, previous *link) *link {
	l := &link{established: make(chan struct{}), released: make(chan struct{})}
	l.life, l.drop = context.WithCancelCause(context.Background())
	go func() {
		defer close(l.released)
		// A serial port serves one connection at a time.
		if previous != nil {
			<-previous.released
		}
		l.drop(l.run(dial, limit))
	}()
	return l
}

func (l *link) run(dial func(context.Context) (net.Conn, error), limit time.Duration) error {
	ctx, cancel := context.WithTimeout(l.life, limit)
	defer cancel()
	conn, err := dial(ctx)
	if err != nil {
		return err
	}
	var used atomic.Bool
	l.rpc, err = grpc.NewClient("passthrough:///guest",
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if used.Swap(true) {
				l.drop(errProtocol)
				return nil, errProtocol
			}
			return watchedConn{conn, l}, nil
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{MinConnectTimeout: limit}),
		grpc.WithStaticStreamWindowSize(window),
		grpc.WithStaticConnWindowSize(window),
		grpc.WithMaxHeaderListSize(maxHeaders),
		grpc.WithReadBufferSize(8<<10),
		grpc.WithIdleTimeout(0),
		grpc.WithDisableRetry(),
		grpc.WithDisableServiceConfig(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessage), grpc.ForceCodecV2(boundedCodec{})),
	)
	if err != nil {
		_ = conn.Close()
		return err
	}
	close(l.established)
	<-l.life.Done()
	// The socket goes first, or gRPC would wait to say goodbye on it.
	_ = conn.Close()
	return l.rpc.Close()
}

func (l *link) err() error {
	cause := context.Cause(l.life)
	// The text around a socket's error names its path on the host.
	if op, ok := errors.AsType[*net.OpError](cause); ok {
		cause = op.Err
	} else if path, ok := errors.AsType[*fs.PathError](cause); ok {
		cause = path.Err
	}
	return fault.GuestUnreachable.New("the link to the guest dropped: %s", cleanText(cause.Error()))
}

// watchedConn marks its link as dropped before gRPC can fail a call over it.
type watchedConn struct {
	net.Conn
	link *link
}

func (c watchedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err != nil {
		c.link.drop(err)
	}
	return n, err
}

func (c watchedConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if err != nil {
		c.link.drop(err)
	}
	return n, err
}

func (c watchedConn) Close() error {
	c.link.drop(errProtocol)
	return nil
}
