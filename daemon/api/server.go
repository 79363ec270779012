// Package api serves glovebox.v1. It decides who may call what, and translates
// each call onto the engine.
package api

import (
	"context"
	"net"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"glovebox/daemon/access"
	"glovebox/daemon/brain"
	"glovebox/daemon/journal"
	"glovebox/daemon/secrets"
	"glovebox/daemon/session"
	"glovebox/daemon/snapshot"
	"glovebox/daemon/store"
	"glovebox/daemon/webhook"
	"glovebox/images"
	"glovebox/internal/transport"
	"glovebox/jailer"
)

const (
	// maxPage keeps a page of a list within what gRPC clients take by default.
	maxPage    = 3 << 20
	maxHeaders = 16 << 10
	// maxStreams is the number of calls at once on one connection. A front
	// carries all of its clients' calls on one.
	maxStreams = 4096
)

// Config is what the services work on.
type Config struct {
	Store     *store.Store
	Access    *access.Registry
	Secrets   *secrets.Vault
	Webhooks  *webhook.Service
	Images    *images.Store
	Journal   *journal.Journal
	Snapshots *snapshot.Catalog
	// Engine and Brain are nil in a server that only administers the store, and in a replica.
	Engine *session.Engine
	Brain  *brain.Brain
	VMM    jailer.Info
	Logger hclog.Logger
	Front  Front
	Fleet  Fleet
	// Observe, when set, hears of each finished or refused call of a known method.
	Observe func(method string, code codes.Code, took time.Duration)
}

// Server is glovebox.v1 on any number of listeners.
type Server struct {
	Config
	grpc   *grpc.Server
	health *health.Server
	limits tenantLimits
	// lateStrangers is limits.late for the calls that need no key.
	lateStrangers *semaphore.Weighted
	// stopping ends when the endless streams must.
	stopping   context.Context
	endStreams context.CancelFunc
}

// services register the services. Each one's file adds it, and its methods
// are refused until they are in rights.
var services []func(*Server)

// New returns a server with no listener.
func New(c Config) *Server {
	s := &Server{Config: c, health: health.NewServer(), limits: tenantLimits{byTenant: map[string]*limits{}}, lateStrangers: semaphore.NewWeighted(maxLate)}
	s.stopping, s.endStreams = context.WithCancel(context.Background())
	s.grpc = grpc.NewServer(
		grpc.Creds(serverCredentials{}),
		grpc.ForceServerCodecV2(newReplyCodec()),
		grpc.InTapHandle(s.admit),
		grpc.UnaryInterceptor(s.unary),
		grpc.StreamInterceptor(s.stream),
		grpc.MaxRecvMsgSize(transport.MaxRequest),
		grpc.MaxSendMsgSize(transport.MaxReply),
		grpc.MaxHeaderListSize(maxHeaders),
		grpc.MaxConcurrentStreams(maxStreams),
		grpc.StaticStreamWindowSize(transport.StreamWindow),
		grpc.StaticConnWindowSize(transport.ConnWindow),
		grpc.ConnectionTimeout(10*time.Second),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute, Timeout: time.Minute}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.WaitForHandlers(true),
	)
	for _, register := range services {
		register(s)
	}
	healthv1.RegisterHealthServer(s.grpc, s.health)
	for name := range s.grpc.GetServiceInfo() {
		s.health.SetServingStatus(name, healthv1.HealthCheckResponse_SERVING)
	}
	reflection.Register(s.grpc)
	return s
}

// Serve takes calls from l, whose callers auth names, until Shutdown.
func (s *Server) Serve(l net.Listener, auth ListenerAuth) error {
	return s.grpc.Serve(authListener{l, &auth})
}

// Shutdown refuses new calls and waits for those in flight. Streams with no end
// of their own get UNAVAILABLE after linger, and all calls end when ctx does.
func (s *Server) Shutdown(ctx context.Context, linger time.Duration) {
	s.health.Shutdown()
	defer s.endStreams()
	defer time.AfterFunc(linger, s.endStreams).Stop()
	defer context.AfterFunc(ctx, s.grpc.Stop)()
	s.grpc.GracefulStop()
}
