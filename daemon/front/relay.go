package front

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/daemon/front/link"
	"glovebox/internal/client"
	"glovebox/proto/filetar"
	frontv1 "glovebox/proto/glovebox/front/v1"
)

const (
	// listenerHeader says for which listener a relayed request is.
	listenerHeader = "Glovebox-Listener"
	tellTimeout    = 5 * time.Second
)

// relay passes requests to the fronts of a fleet's other replicas, for the little that a front keeps
// between requests. They go with their own credentials, so the other front trusts nothing about them.
type relay struct {
	service   frontv1.FrontServiceClient
	transport *http.Transport
	logger    hclog.Logger
}

func newRelay(service frontv1.FrontServiceClient, logger hclog.Logger) *relay {
	r := &relay{service: service, logger: logger}
	r.transport = &http.Transport{DialContext: r.dial, DisableCompression: true, IdleConnTimeout: time.Minute}
	return r
}

// dial takes a replica's id as the host.
func (r *relay) dial(ctx context.Context, _, address string) (net.Conn, error) {
	replica, _, _ := net.SplitHostPort(address) // net/http joined them
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stream, err := r.service.Relay(ctx)
	if err == nil {
		err = stream.Send(&frontv1.RelayRequest{Replica: replica})
	}
	if err != nil {
		cancel()
		return nil, err
	}
	return link.StreamConn{
		Reader: &filetar.Receiver{Next: func() ([]byte, error) {
			m, err := stream.Recv()
			return m.GetData(), err
		}},
		Writer: client.StreamWriter(func(data []byte) error { return stream.Send(&frontv1.RelayRequest{Data: data}) }),
		Cancel: cancel,
	}, nil
}

func address(out *http.Request, replica, listener string) {
	out.URL.Scheme, out.URL.Host, out.RequestURI = "http", replica, ""
	if out.Header.Set(listenerHeader, listener); out.TLS != nil {
		out.Header.Set("X-Forwarded-Proto", "https")
	}
}

func isRelayed(r *http.Request) bool { return r.Context().Value(relayedKey{}) != nil }

type relayedKey struct{}

// serveRelayed serves what other replicas pass on, each by its listener's handler.
func serveRelayed(handlers map[string]http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handler := handlers[r.Header.Get(listenerHeader)]
		if handler == nil {
			http.Error(w, "the fleet's replicas do not all have this listener: give them one config", http.StatusBadGateway)
			return
		}
		handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), relayedKey{}, true)))
	})
}

// toOldest has the oldest replica answer an E2B request, unless this is that one.
func (r *relay) toOldest(w http.ResponseWriter, req *http.Request) (passed bool, err error) {
	if isRelayed(req) {
		return false, nil
	}
	replicas, err := r.service.ListReplicas(req.Context(), &frontv1.ListReplicasRequest{})
	if err != nil || len(replicas.Older) == 0 {
		return false, err
	}
	(&httputil.ReverseProxy{
		Transport: r.transport,
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.Header["X-Forwarded-Proto"] = p.In.Header["X-Forwarded-Proto"]
			address(p.Out, replicas.Older[0], "e2b")
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, cause error) {
			r.logger.Warn("a request was not passed to the oldest replica", "replica", replicas.Older[0], "error", cause)
			err = status.Error(codes.Unavailable, "the replica that keeps builds and polled watches does not answer: try again")
		},
	}).ServeHTTP(w, req)
	return true, err
}

// tellOthers repeats an MCP notification to each other replica that answers in time.
func (r *relay) tellOthers(req *http.Request, body []byte) {
	if isRelayed(req) {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(req.Context()), tellTimeout)
	defer cancel()
	replicas, _ := r.service.ListReplicas(ctx, &frontv1.ListReplicasRequest{}) // a notification has no answer
	var all sync.WaitGroup
	for _, replica := range append(replicas.GetOlder(), replicas.GetYounger()...) {
		out := req.Clone(ctx)
		address(out, replica, "mcp")
		out.Body, out.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		all.Go(func() {
			if response, err := r.transport.RoundTrip(out); err == nil {
				response.Body.Close()
			}
		})
	}
	all.Wait()
}
