// Package front serves every TCP port: gRPC, HTTP, the console, links, E2B, MCP and metrics. It
// runs in a confined process, and reaches the engine only with each caller's own rights.
package front

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"glovebox/daemon/front/console"
	"glovebox/daemon/front/e2b"
	"glovebox/daemon/front/httpapi"
	"glovebox/daemon/front/ingress"
	"glovebox/daemon/front/link"
	"glovebox/daemon/front/mcp"
	"glovebox/daemon/front/tenants"
	"glovebox/internal/client"
	"glovebox/internal/transport"
	frontv1 "glovebox/proto/glovebox/front/v1"
)

// Engine is how the front reaches it.
type Engine struct {
	Public, Private func() (net.Conn, error)
}

// Front is the servers of some ports.
type Front struct {
	engine Engine
	ports  *ingress.Handler
	// Each of these is nil unless its listener is on.
	e2b, mcp http.Handler
	logger   hclog.Logger
	conn     *grpc.ClientConn
	service  frontv1.FrontServiceClient
	tenants  *tenants.Table
	badKeys  *badKeys
	servers  []*http.Server
	// Failed gets the error of the first server that stops.
	Failed chan error
}

// New returns a front with no port.
func New(engine Engine, orders link.Orders, logger hclog.Logger) (f *Front, err error) {
	f = &Front{engine: engine, logger: logger, badKeys: newBadKeys(logger), Failed: make(chan error, 1)}
	f.conn, err = f.dial()
	f.service = frontv1.NewFrontServiceClient(f.conn)
	f.tenants = tenants.NewTable(f.conn, func() (client.Conn, error) { return f.dial() })
	f.ports = &ingress.Handler{Site: orders.Ingress, Front: f.service, Tenants: f.tenants}
	has := func(name string) bool {
		return slices.ContainsFunc(orders.Listeners, func(l link.Listener) bool { return l.Name == name })
	}
	others := newRelay(f.service, logger)
	if has("e2b") {
		f.e2b = f.badKeys.guard(e2b.New(e2b.Config{
			Conn: f.conn, Tenants: f.tenants, Ingress: orders.Ingress, PublicTraffic: orders.PublicTraffic, ToOldest: others.toOldest, Logger: logger.Named("e2b"),
		}))
	}
	if has("mcp") {
		f.mcp = f.badKeys.guard(mcp.NewHandler(f.tenants, others.tellOthers))
	}
	return f, err
}

func (f *Front) dial() (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///engine", append(transport.ClientOptions(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return f.engine.Private() }))...)
}

// Serve starts the server of one port.
func (f *Front) Serve(port link.Listener, l net.Listener) error {
	logger := f.logger.Named(port.Name)
	server := &http.Server{
		Protocols:         new(http.Protocols),
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       5 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          logger.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Warn}),
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	switch port.Name {
	case "api":
		server.Handler, server.HTTP2 = f.badKeys.guard(newGRPCProxy(f.engine.Public)), grpcLimits()
	case "http":
		server.Handler = f.badKeys.guard(console.New(f.service, httpapi.New(f.tenants)))
	case "ingress":
		if server.Handler = f.ports; f.e2b != nil {
			server.Handler = routeIngress(f.e2b, f.ports)
		}
	case "e2b":
		server.Handler = routeE2B(f.e2b, f.ports)
	case "mcp":
		server.Handler = f.mcp
	case link.RelayListener:
		server.Handler = serveRelayed(map[string]http.Handler{"e2b": f.e2b, "mcp": f.mcp})
	case "metrics":
		server.Handler = f.metrics()
	default:
		return fmt.Errorf("this front has no listener %q: install glovebox-front with the glovebox beside it", port.Name)
	}
	l = limitConnections(server, l, maxConnections)
	f.servers = append(f.servers, server)
	go func() {
		var err error
		if port.TLS {
			server.TLSConfig = &tls.Config{GetCertificate: (&certificate{service: f.service, listener: port.Name}).get, MinVersion: tls.VersionTLS12}
			err = server.ServeTLS(l, "", "")
		} else {
			err = server.Serve(l)
		}
		if !errors.Is(err, http.ErrServerClosed) {
			f.Failed <- fmt.Errorf("the %s listener stopped: %w", port.Name, err)
		}
	}()
	return nil
}

// Shutdown closes the ports, and returns once the requests in flight have ended.
func (f *Front) Shutdown() {
	var all sync.WaitGroup
	for _, server := range f.servers {
		all.Go(func() { _ = server.Shutdown(context.Background()) }) // the engine sets the time limit
	}
	all.Wait()
}

func (f *Front) metrics() http.Handler {
	const maxScrapes = 8
	scrapes := semaphore.NewWeighted(maxScrapes)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		if !scrapes.TryAcquire(1) {
			http.Error(w, "too many scrapes at once", http.StatusServiceUnavailable)
			return
		}
		reply, err := f.service.GetMetrics(r.Context(), &frontv1.GetMetricsRequest{})
		if scrapes.Release(1); err != nil {
			http.Error(w, status.Convert(err).Message(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		_, _ = w.Write(reply.Text)
	})
	return mux
}

// certificate is one listener's, as the engine last gave it.
type certificate struct {
	service  frontv1.FrontServiceClient
	listener string
	asking   singleflight.Group
	// These are used only within asking.
	version int64
	pair    *tls.Certificate
}

func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	pair, err, _ := c.asking.Do("", func() (any, error) {
		reply, err := c.service.GetCertificate(context.Background(), &frontv1.GetCertificateRequest{Listener: c.listener, Version: c.version})
		if len(reply.GetKeyPem()) > 0 {
			var pair tls.Certificate
			if pair, err = tls.X509KeyPair(reply.CertificatePem, reply.KeyPem); err == nil {
				c.version, c.pair = reply.Version, &pair
			}
		}
		if c.pair == nil {
			return c.pair, err
		}
		return c.pair, nil
	})
	return pair.(*tls.Certificate), err
}
