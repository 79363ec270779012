// Package egress is the engine's side of each VM's gateway.
package egress

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"glovebox/daemon/journal"
	"glovebox/daemon/store"
	"glovebox/jailer"
	"glovebox/network/ca"
	"glovebox/network/gateway"
	"glovebox/network/netns"
	"glovebox/network/policy"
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

// FindProgram returns the path of the glovebox-gateway beside this program.
func FindProgram() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", fmt.Errorf("find the gateway: %w", err)
	}
	return filepath.Join(filepath.Dir(self), "glovebox-gateway"), nil
}

// Service opens gateways.
type Service struct {
	store   *store.Store
	gateway *gateway.Gateway
}

// New checks the settings, and starts nothing.
func New(c Config) (*Service, error) {
	config := gateway.Config{CA: c.CA, Limits: c.Limits, Proxy: c.Proxy, Logger: c.Logger}
	return &Service{c.Store, gateway.New(config)}, config.Validate()
}

// Close follows the end of every Gateway.
func (*Service) Close() error { return nil }

// Gateway is the engine's handle on one VM's gateway.
type Gateway struct {
	owner  Owner
	handle *gateway.Handle
}

// Open gives a VM its network.
func (s *Service) Open(vm VM, session Session) (*Gateway, error) {
	names, err := s.store.Names(context.Background(), session.ID)
	if err != nil {
		return nil, err
	}
	listeners, err := vm.Namespace.Listen()
	if err != nil {
		return nil, err
	}
	rules, _ := session.Owner.Rules()
	return &Gateway{session.Owner, s.gateway.Serve(listeners, adapter{session.Owner, session, s.store}, rules.Set.Session, names)}, nil
}

// Sync returns once what the session's rules withdraw is closed.
func (g *Gateway) Sync() error {
	rules, err := g.owner.Rules()
	g.handle.SetPolicy(rules.Set.Session)
	return err
}

// Detach lets go of a VM that keeps running.
func (g *Gateway) Detach() { g.handle.Close() }

// Close resets the guest's connections.
func (g *Gateway) Close() { g.handle.Close() }

type adapter struct {
	Owner
	session Session
	store   *store.Store
}

func (a adapter) Ceiling() (*policy.Policy, error) {
	rules, err := a.Rules()
	return rules.Set.Ceiling, err
}

func (a adapter) Sent() *atomic.Int64 { return a.session.Sent }

func (a adapter) SaveName(name string, index int) error {
	return a.store.Write(context.Background(), func(tx *store.Tx) error { return tx.SaveName(a.session.ID, index, name) })
}

func (a adapter) Record(e gateway.Event) { a.record(e, a.session.Log.Record) }

func (a adapter) Open(e gateway.Event) func(gateway.Event) {
	end := a.session.Log.Open(networkEvent(e), a.CallIDs())
	return func(e gateway.Event) { a.record(e, end) }
}

func (a adapter) record(e gateway.Event, record func(*v1.NetworkEvent, []string)) {
	event := networkEvent(e)
	if record(event, a.CallIDs()); !e.Allowed || e.Code != "" {
		a.Refused(event)
	}
}

func networkEvent(e gateway.Event) *v1.NetworkEvent {
	return &v1.NetworkEvent{
		Kind: v1.NetworkKind(e.Kind), Allowed: e.Allowed, Host: e.Host, Port: uint32(e.Port),
		Method: e.Method, Path: e.Path, Status: uint32(e.Status),
		BytesSent: e.BytesSent, BytesReceived: e.BytesReceived,
		Rule: e.Rule, Code: e.Code, Explanation: e.Explanation,
	}
}
