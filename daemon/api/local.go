package api

import (
	"context"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"glovebox/internal/transport"
)

// Connect returns an in-memory connection to a listener of its own. The caller closes it.
func (s *Server) Connect(auth ListenerAuth, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	l := bufconn.Listen(256 << 10)
	go s.Serve(l, auth) //nolint:errcheck // it ends at Shutdown, and calls then fail
	options = append(append(transport.ClientOptions(), options...),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithIdleTimeout(0),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return l.DialContext(ctx) }))
	return grpc.NewClient("passthrough:///glovebox", options...)
}
