package gateway

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
)

func TestGRPC(t *testing.T) {
	cert, err := originCA.Issue("rpc.example.com")
	must(t, err)
	for name, c := range map[string]struct {
		rule           string
		server, client credentials.TransportCredentials
	}{
		"TLS":        {"", credentials.NewServerTLSFromCert(cert), credentials.NewTLS(&tls.Config{RootCAs: gatewayRoots})},
		"credential": {", credential: {secret: token}", credentials.NewServerTLSFromCert(cert), credentials.NewTLS(&tls.Config{RootCAs: gatewayRoots})},
		"cleartext":  {"", insecure.NewCredentials(), insecure.NewCredentials()},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, `allow: [{host: rpc.example.com, ports: [50051], paths: ["/*/Check", "/*/Watch"]`+c.rule+`}]`)
			f := &fixture{t: t, addr: freshAddress()}
			r.point("rpc.example.com", f.addr)
			server, service := grpc.NewServer(grpc.Creds(c.server)), health.NewServer()
			healthpb.RegisterHealthServer(server, service)
			go server.Serve(f.listen(50051)) //nolint:errcheck // it ends with the test
			defer server.Stop()

			conn, err := grpc.NewClient("passthrough:///rpc.example.com:50051", grpc.WithTransportCredentials(c.client),
				grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return r.dialContext(ctx, "tcp", address) }))
			must(t, err)
			defer conn.Close()
			client := healthpb.NewHealthClient(conn)
			ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
			defer cancel()

			reply, err := client.Check(ctx, &healthpb.HealthCheckRequest{})
			must(t, err)
			equal(t, "a unary call", reply.Status, healthpb.HealthCheckResponse_SERVING)
			_, err = client.Check(ctx, &healthpb.HealthCheckRequest{Service: "absent"})
			equal(t, "a reply of trailers alone", status.Code(err), codes.NotFound)

			watch, err := client.Watch(ctx, &healthpb.HealthCheckRequest{})
			must(t, err)
			for _, want := range []healthpb.HealthCheckResponse_ServingStatus{healthpb.HealthCheckResponse_SERVING, healthpb.HealthCheckResponse_NOT_SERVING} {
				reply, err := watch.Recv()
				must(t, err)
				equal(t, "a stream", reply.Status, want)
				service.Shutdown()
			}

			_, err = client.List(ctx, &healthpb.HealthListRequest{})
			equal(t, "a refused call", status.Code(err), codes.PermissionDenied)
			contains(t, status.Convert(err).Message(), "Glovebox refused")
		})
	}
}

func TestWebSocket(t *testing.T) {
	const lines = "allow: [{host: ws.example.com, paths: [/chat]}, {host: ws.example.com, paths: [/token], credential: {secret: token}}]"
	r := newRig(t, lines)
	f := r.origin("ws.example.com", func(w http.ResponseWriter, r *http.Request) {
		ws, err := websocket.Accept(w, r, &websocket.AcceptOptions{CompressionMode: websocket.CompressionContextTakeover, CompressionThreshold: 1})
		for err == nil {
			var data []byte
			if _, data, err = ws.Read(context.Background()); err == nil {
				err = ws.Write(context.Background(), websocket.MessageText, append(data, r.Header.Get("Authorization")...))
			}
		}
	})
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	options := &websocket.DialOptions{HTTPClient: r.client(1), CompressionMode: websocket.CompressionContextTakeover}
	_, reply, _ := websocket.Dial(ctx, "wss://ws.example.com/admin", options)
	equal(t, "a forbidden upgrade", reply.StatusCode, 403)
	f.wantUntouched()

	var open []*websocket.Conn
	for _, c := range [][2]string{{"wss://ws.example.com/chat", ""}, {"ws://ws.example.com/chat", ""}, {"wss://ws.example.com/token", stars}} {
		ws, _, err := websocket.Dial(ctx, c[0], options)
		must(t, err)
		defer ws.CloseNow() //nolint:errcheck // it is closed already
		for _, text := range []string{"one", "two"} {
			must(t, ws.Write(ctx, websocket.MessageText, []byte(text)))
			_, got, err := ws.Read(ctx)
			must(t, err)
			equal(t, c[0], string(got), text+c[1])
		}
		open = append(open, ws)
	}
	must(t, open[0].Close(websocket.StatusNormalClosure, ""))
	if e := r.awaitEvent(func(e Event) bool { return e.Status == 101 }); e.BytesSent == 0 || e.BytesReceived == 0 {
		t.Errorf("got %+v, want its bytes", e)
	}
	r.setPolicy(network(t, "allow: [{host: ws.example.com, paths: [/other]}]"))
	for _, ws := range open[1:] {
		if _, _, err := ws.Read(ctx); err == nil || ctx.Err() != nil {
			t.Errorf("after its rule was withdrawn: %v", err)
		}
	}
}

func TestOnlyARealUpgradeIsRelayed(t *testing.T) {
	const upgrade = " HTTP/1.1\nHost: ws.example.com\nConnection: Upgrade\nUpgrade: websocket\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ=="
	const switching = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "
	for reply, want := range map[string]int{
		"HTTP/1.1 426 Upgrade Required\r\nContent-Length: 0":                    426,
		switching + "websocket":                                                 502,
		switching + "h2c\r\nSec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=": 502,
	} {
		r := newRig(t, "allow: [{host: ws.example.com, paths: [/chat]}]")
		later := make(chan string, 1)
		r.tcpOrigin("ws.example.com", 80, func(c *net.TCPConn) {
			in := bufio.NewReader(c)
			_, _ = http.ReadRequest(in)
			fmt.Fprint(c, reply+"\r\n\r\n")
			rest, _ := io.ReadAll(in)
			later <- string(rest)
		})
		conn := r.dial("ws.example.com:80")
		status, _ := raw(t, conn, "GET /chat"+upgrade)
		equal(t, reply, status, want)
		status, _ = raw(t, conn, "GET /admin HTTP/1.1\nHost: ws.example.com")
		equal(t, "the next request", status, 403)
		r.gateway.Close()
		equal(t, "what followed at the fixture", receive(t, later), "")
	}
}
