// Package process is a gateway's side of glovebox.gateway.v1. It runs one
// gateway for each engine that connects in turn, and keeps it going between them.
package process

import (
	"bufio"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"glovebox/network/gateway"
	"glovebox/network/netns"
	"glovebox/network/policy"
	gatewayv1 "glovebox/proto/glovebox/gateway/v1"
)

const (
	// firstTimeout is the wait for the first engine, which names the later ones.
	firstTimeout = time.Minute
	// trimAfter is how many seconds without an event pass before free memory goes back to the host.
	trimAfter = 3
)

// process is the gateway.Engine of its gateway.
type process struct {
	listeners *netns.Listeners
	logger    hclog.Logger
	// key serves all of this process's certificates.
	key  *ecdsa.PrivateKey
	sent atomic.Int64
	// leaseEnd is ToGateway.lease_end, and zero outside a fleet.
	leaseEnd atomic.Int64

	// changing is held across each update and the stop, and guards the fields below.
	changing sync.Mutex
	// first is the hello that gateway was made from, at the first update.
	first   *gatewayv1.Hello
	gateway *gateway.Gateway
	rules   gateway.Rules
	// fenced is set while gateway denies everything for the lack of a lease.
	fenced, stopped bool

	mu sync.Mutex // guards the fields below, and those of link that say so
	// link is nil while the engine is away.
	link *link
	// changed is closed and replaced when a wait may be over.
	changed chan struct{}
	backlog backlog
	grants  map[uint64]grant
}

type grant struct {
	ctx context.Context
	end context.CancelFunc
}

// Run serves the guest until an engine says stop, or none has connected for too long.
func Run(control *net.UnixListener, listeners *netns.Listeners, logger hclog.Logger) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	p := &process{listeners: listeners, logger: logger, key: key, changed: make(chan struct{}), grants: map[uint64]grant{}}
	defer p.stop()
	for !p.stopped {
		if err := control.SetDeadline(time.Now().Add(p.orphanTimeout())); err != nil {
			return err
		}
		conn, err := control.Accept()
		if err != nil {
			return fmt.Errorf("wait for an engine: %w", err)
		}
		p.serve(conn)
	}
	return nil
}

// orphanTimeout is how long to wait for an engine. It is called between two.
func (p *process) orphanTimeout() time.Duration {
	if p.first == nil {
		return firstTimeout
	}
	return time.Duration(p.first.Settings.GetOrphanTimeoutMs()) * time.Millisecond
}

// serve returns when the connection has ended, and the work that it began.
func (p *process) serve(conn net.Conn) {
	l := newLink(conn)
	var work sync.WaitGroup
	defer work.Wait()
	defer func() {
		l.close()
		p.locked(func() { p.link = nil })
	}()
	var retireAfter time.Duration
	if p.first != nil {
		retireAfter = p.orphanTimeout() / 2
	}
	stop := func() {
		p.stop()
		p.locked(func() { l.last = true })
		l.wake()
	}
	in, options := bufio.NewReader(conn), protodelim.UnmarshalOptions{UnmarshalOptions: proto.UnmarshalOptions{DiscardUnknown: true}, MaxSize: -1}
	for {
		var message gatewayv1.ToGateway
		if options.UnmarshalFrom(in, &message) != nil {
			return
		}
		// Whatever closes connections records why, and waits for this loop to read the reply.
		switch m := message.Kind.(type) {
		case *gatewayv1.ToGateway_Hello:
			p.greet(l, m.Hello)
			work.Go(func() { p.write(l) })
			work.Go(func() { p.tick(l, retireAfter, stop) })
		case *gatewayv1.ToGateway_Update:
			p.endGrants(m.Update.EndedGrants...)
			work.Go(func() {
				if err := p.update(l, m.Update); err != nil {
					p.logger.Warn("the gateway makes way for a new one", "cause", err)
					stop()
				}
			})
		case *gatewayv1.ToGateway_Reply:
			p.deliver(l, m.Reply)
		case *gatewayv1.ToGateway_Stored:
			p.locked(func() {
				p.backlog.drop(m.Stored)
				p.announce()
			})
		case *gatewayv1.ToGateway_LeaseEnd:
			p.renew(m.LeaseEnd)
		case *gatewayv1.ToGateway_Stop:
			work.Go(stop)
		}
	}
}

func (p *process) locked(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
}

// announce needs p.mu.
func (p *process) announce() {
	close(p.changed)
	p.changed = make(chan struct{})
}

// greet takes up where the engine's journal stands. The grants of the engine
// before it end, since no one is left to end them.
func (p *process) greet(l *link, hello *gatewayv1.Hello) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.link, l.hello, l.written = l, hello, hello.Sequence
	p.backlog.sequence = max(p.backlog.sequence, hello.Sequence)
	for _, g := range p.grants {
		g.end()
	}
	clear(p.grants)
	l.wake()
}

func (p *process) endGrants(ids ...uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, id := range ids {
		if g, ok := p.grants[id]; ok {
			g.end()
			delete(p.grants, id)
		}
	}
}

// update fails on what only a gateway of the engine's own release may understand.
func (p *process) update(l *link, u *gatewayv1.Update) (err error) {
	p.changing.Lock()
	defer p.changing.Unlock()
	if p.stopped {
		return nil
	}
	if p.first != nil && !proto.Equal(p.first.Settings, l.hello.Settings) {
		return errors.New("the settings have changed")
	}
	if u.Rules != nil {
		if p.rules, err = parseRules(u.Rules); err != nil {
			return err
		}
	}
	if p.gateway == nil {
		p.start(l.hello)
	} else if u.Rules != nil || len(u.EndedGrants) > 0 {
		p.gateway.SetRules(p.rulesInForce())
	}
	p.locked(func() {
		l.ready = true
		l.post(&gatewayv1.ToEngine{Kind: &gatewayv1.ToEngine_Updated{Updated: true}})
		p.announce()
	})
	return nil
}

func parseRules(r *gatewayv1.Rules) (rules gateway.Rules, err error) {
	rules.Unreadable = r.Unreadable
	if rules.Session, err = policy.Parse("policy", r.Policy); err == nil && len(r.Ceiling) > 0 {
		rules.Ceiling, err = policy.Parse("ceiling", r.Ceiling)
	}
	return rules, err
}

func (p *process) start(hello *gatewayv1.Hello) {
	s := hello.GetSettings()
	p.first = hello
	p.sent.Store(hello.BytesSent)
	p.gateway = gateway.Serve(p.listeners, p, gateway.Options{
		Settings: gateway.Settings{
			Limits: gateway.Limits{
				Connections: int(s.Connections), ConnectionsPerSecond: int(s.ConnectionsPerSecond),
				BytesPerSecond: s.BytesPerSecond, BytesSent: s.BytesSent, Names: int(s.Names),
			},
			HTTPProxy: s.HttpProxy, HTTPSProxy: s.HttpsProxy, NoProxy: s.NoProxy, ProxyByName: s.ProxyByName,
		},
		Rules: p.rulesInForce(), Names: hello.Names, Sent: &p.sent, Logger: p.logger,
		Roots: sync.OnceValue(func() *x509.CertPool {
			roots := x509.NewCertPool()
			roots.AppendCertsFromPEM(hello.Roots)
			return roots
		}),
	})
}

// stop resets the guest's connections, and records their ends.
func (p *process) stop() {
	p.changing.Lock()
	defer p.changing.Unlock()
	if p.stopped = true; p.gateway != nil {
		p.gateway.Close()
	}
}

// tick has the bytes sent reported each second, and acts on a quiet guest. A gateway
// that an earlier engine started has a retireAfter: once it has had no event or connection
// for that long, it makes way for the installed one.
func (p *process) tick(l *link, retireAfter time.Duration, stop func()) {
	var last uint64
	for quiet, ticks := 0, time.Tick(time.Second); ; quiet++ {
		select {
		case <-l.ctx.Done():
			return
		case <-ticks:
		}
		l.wake()
		p.locked(func() {
			if p.backlog.sequence != last {
				last, quiet = p.backlog.sequence, 0
			}
		})
		if quiet == trimAfter {
			// A sync.Pool empties over two collections.
			runtime.GC()
			debug.FreeOSMemory()
		}
		if retireAfter > 0 && time.Duration(quiet)*time.Second >= retireAfter && p.gateway.Idle() {
			stop()
		}
	}
}
