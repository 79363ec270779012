// Package egress is the engine's side of each VM's gateway: it starts the confined
// process at the guest's first packet, answers its calls, and journals its events.
//
// A gateway parses what a guest sends, so it is trusted no more than one. Each
// call is checked against the session's rules, messages are bounded in size and
// rate, and a gateway that breaks the protocol or hangs is killed. Nothing here
// accepts or reads from a guest's socket.
package egress

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"net/url"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"glovebox/daemon/journal"
	"glovebox/daemon/store"
	"glovebox/jailer"
	"glovebox/jailer/confine"
	"glovebox/network/ca"
	"glovebox/network/gateway"
	"glovebox/network/netns"
	"glovebox/network/policy"
	gatewayv1 "glovebox/proto/glovebox/gateway/v1"
	v1 "glovebox/proto/glovebox/v1"
)

// Config is what all of an engine's gateways share.
type Config struct {
	// Program is the path of glovebox-gateway. The default is beside this program.
	Program string
	CA      *ca.Authority
	Store   *store.Store
	Limits  gateway.Limits
	Proxy   gateway.Proxy
	Logger  hclog.Logger
	// LookUp finds a name's addresses. The default is the host's resolver.
	LookUp func(ctx context.Context, network, host string) ([]netip.Addr, error)
	// ReplyTimeout is how long a gateway has to do as it is told. The default is 15 seconds.
	ReplyTimeout time.Duration
	// OrphanTimeout is how long a gateway outlives its engine. The default is two minutes.
	OrphanTimeout time.Duration
	// LeaseEnd is set in a fleet. It returns when the host's lease runs out, by package
	// boottime, and a channel that is closed at its next renewal.
	LeaseEnd func() (end time.Duration, renewed <-chan struct{})
}

// VM is the machine that a gateway serves. Namespace must stay open until the
// gateway is closed or detached.
type VM struct {
	Host      jailer.Host
	Spec      jailer.Spec
	Namespace *netns.Namespace
}

// Session is the session that a gateway serves.
type Session struct {
	ID, Tenant string
	Owner      Owner
	Log        *journal.NetworkLog
	// Sent counts against Limits.BytesSent. It outlives a gateway, so that a
	// guest cannot renew its allowance by crashing one, or its VM.
	Sent *atomic.Int64
}

// Owner decides for a session. Its methods are called concurrently, and never
// after Close or Detach returns. Those that take a context return when it ends.
type Owner interface {
	// Rules is called often. An error denies everything.
	Rules() (Rules, error)
	// Secret returns a credential's value. Its error is logged.
	Secret(ctx context.Context, c policy.Credential) (string, error)
	// Ask blocks until a person decides. When grant ends, the connections that
	// were opened under it are closed. Only one that cannot end outlives the engine.
	Ask(ctx context.Context, host string, port uint16, rule string) (grant context.Context, ok bool)
	// CallIDs names the calls that are running.
	CallIDs() []string
	// Refused is told of each event that was refused or failed.
	Refused(*v1.NetworkEvent)
}

// Rules is a session's policy and its tenant's ceiling, with the texts that
// they were parsed from.
type Rules struct {
	Set                     policy.Set
	PolicyText, CeilingText string
}

const programName = "glovebox-gateway"

func openProgram(path string) (*os.File, error) {
	if path == "" {
		return confine.OpenBeside(programName)
	}
	return confine.Open(path)
}

// Service opens gateways.
type Service struct {
	config   Config
	program  *os.File
	settings *gatewayv1.Settings
	// proxyHosts are the only names outside a policy that a gateway may look up.
	proxyHosts []string
	roots      func() []byte

	ownMu   sync.Mutex // guards own and ownRead
	own     []netip.Addr
	ownRead time.Time
}

// New checks the settings, and starts nothing.
func New(c Config) (*Service, error) {
	settings, err := gateway.Config{Limits: c.Limits, Proxy: c.Proxy}.Settings()
	if err != nil {
		return nil, err
	}
	if c.Logger == nil {
		c.Logger = hclog.NewNullLogger()
	}
	if c.LookUp == nil {
		c.LookUp = net.DefaultResolver.LookupNetIP
	}
	c.ReplyTimeout = cmp.Or(c.ReplyTimeout, 15*time.Second)
	limits := settings.Limits
	s := &Service{config: c, roots: sync.OnceValue(hostRoots), settings: &gatewayv1.Settings{
		Connections: int64(limits.Connections), ConnectionsPerSecond: int64(limits.ConnectionsPerSecond),
		BytesPerSecond: limits.BytesPerSecond, BytesSent: limits.BytesSent, Names: int64(limits.Names),
		HttpProxy: settings.HTTPProxy, HttpsProxy: settings.HTTPSProxy, NoProxy: settings.NoProxy, ProxyByName: settings.ProxyByName,
		OrphanTimeoutMs: cmp.Or(c.OrphanTimeout, 2*time.Minute).Milliseconds(),
	}}
	for _, proxy := range []string{settings.HTTPProxy, settings.HTTPSProxy} {
		if u, err := url.Parse(proxy); err == nil && proxy != "" {
			s.proxyHosts = append(s.proxyHosts, u.Hostname())
		}
	}
	if s.program, err = openProgram(c.Program); err != nil {
		return nil, err
	}
	return s, nil
}

// Close follows the end of every Gateway.
func (s *Service) Close() error { return s.program.Close() }
