// Package mcpclient calls a task's MCP servers: remote ones from the host, and others in
// the guest. A server is trusted no more than a guest. Each exchange is bounded in time and
// in bytes, and nothing leaves this package with the server's secret in it.
package mcpclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"glovebox/internal/text"
	"glovebox/internal/version"
	"glovebox/network/gateway"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	defaultTimeout = 5 * time.Minute
	closeTimeout   = 2 * time.Second
	// maxBytes is what a server may send in one exchange, which holds a picture in base64.
	maxBytes = 6 << 20
)

var errFlood = fmt.Errorf("it sent over %d MiB", maxBytes>>20)

// link is how a server is reached.
type link interface {
	transport() mcp.Transport
	// listen passes on what the server sends until ctx ends.
	listen(ctx context.Context)
	close()
}

// Server is a connection, for one goroutine. After a method's error it can only be closed.
type Server struct {
	spec    *v1.McpServer
	link    link
	session *mcp.ClientSession
	// life ends with the first thing that goes wrong.
	life context.Context
	fail context.CancelCauseFunc

	mu sync.Mutex // guards the fields below
	// received and sent are of the current exchange.
	received, sent int
	secrets        []string
}

func newServer(spec *v1.McpServer) *Server {
	s := &Server{spec: spec}
	s.life, s.fail = context.WithCancelCause(context.Background())
	return s
}

func (s *Server) connect(ctx context.Context, through link) (*Server, error) {
	s.link = through
	client := mcp.NewClient(&mcp.Implementation{Name: "glovebox", Version: version.Version}, &mcp.ClientOptions{Capabilities: &mcp.ClientCapabilities{}})
	err := s.exchange(ctx, func(ctx context.Context) (err error) {
		s.session, err = client.Connect(ctx, through.transport(), nil)
		return err
	})
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// exchange runs fn within the limits. Its error is fit for the journal.
func (s *Server) exchange(ctx context.Context, fn func(context.Context) error) error {
	s.mu.Lock()
	s.received, s.sent = 0, 0
	s.mu.Unlock()
	limit := cmp.Or(s.spec.Timeout.AsDuration(), defaultTimeout)
	defer time.AfterFunc(limit, func() { s.fail(fmt.Errorf("it did not answer within %s", limit)) }).Stop()
	// The server gets a moment to hear that the call is withdrawn, and cannot hold it up by not reading.
	defer context.AfterFunc(ctx, func() { time.AfterFunc(closeTimeout, func() { s.fail(context.Canceled) }) })()
	ctx, cancel := context.WithCancel(ctx)
	var listening sync.WaitGroup
	defer listening.Wait()
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()
	listening.Go(func() { s.link.listen(ctx) })
	if err := fn(ctx); err != nil {
		return errors.New(text.Clip(s.mask(cmp.Or(context.Cause(s.life), err).Error()), 2000))
	}
	return nil
}

// count adds to what the exchange has moved. Many messages to a server are its doing too, since each request of its own gets an answer.
func (s *Server) count(bytes, messages int) error {
	const maxMessages = 256
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.received, s.sent = s.received+bytes, s.sent+messages; s.received > maxBytes {
		s.fail(errFlood)
	} else if s.sent > maxMessages {
		s.fail(fmt.Errorf("it asked for over %d messages", maxMessages))
	}
	return context.Cause(s.life)
}

func (s *Server) mask(said string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	data := []byte(said)
	for _, secret := range s.secrets {
		data = gateway.Mask(data, secret)
	}
	return string(data)
}

// refusal returns the server's own error, if that is what err is.
func (s *Server) refusal(err error) *jsonrpc.Error {
	if said, ok := errors.AsType[*jsonrpc.Error](err); ok && s.life.Err() == nil && !errors.Is(err, mcp.ErrConnectionClosed) {
		return said
	}
	return nil
}

// Close takes a few seconds at most.
func (s *Server) Close() {
	stop := func() { s.fail(errors.New("it was closed")) }
	defer s.link.close()
	defer stop()
	defer time.AfterFunc(closeTimeout, stop).Stop()
	if s.session != nil {
		_ = s.session.Close() // nothing more is wanted of it
	}
}
