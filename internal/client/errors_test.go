package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"glovebox/daemon/fault"
	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
)

func TestMessage(t *testing.T) {
	full := fault.DiskFull.Wrap(errors.New("/state"), "no room")
	for want, err := range map[string]error{
		"open: no room (/state)": full,
		"open: no room":          status.Convert(full).Err(),
		"open: stopping":         status.Convert(fault.Stopping.New("stopping")).Err(),
		"open: EOF":              io.EOF,
	} {
		if got := Message(fmt.Errorf("open: %w", err)); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestADaemonThatDiesInACallIsNamed(t *testing.T) {
	for name, call := range map[string]func(Session) error{
		"pause": func(s Session) error {
			_, err := s.Sessions.PauseSession(t.Context(), &v1.PauseSessionRequest{})
			return err
		},
		"cp": func(s Session) error {
			stream, err := s.Files.ExportArchive(t.Context(), &v1.ExportArchiveRequest{})
			if err == nil {
				_, err = stream.Recv()
			}
			return err
		},
	} {
		listener := bufconn.Listen(64 << 10)
		var server *grpc.Server
		server = grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
			go server.Stop()
			<-stream.Context().Done()
			return nil
		}))
		go server.Serve(listener) //nolint:errcheck // it ends at Stop
		conn := must.Get(grpc.NewClient("passthrough:///daemon", grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) })))(t)
		defer conn.Close()
		if got := Message(fmt.Errorf("%s: %w", name, call(New(conn).Session("id")))); !strings.HasPrefix(got, name+": the connection to the daemon was lost") {
			t.Errorf("got %q", got)
		}
	}
}
