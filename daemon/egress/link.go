package egress

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"glovebox/internal/boottime"
	gatewayv1 "glovebox/proto/glovebox/gateway/v1"
)

const (
	maxMessage = 32 << 10
	// A message costs one unit, and one more for each costBytes of it. A call adds
	// its own cost. Past unitsPerSecond the gateway is read more slowly.
	unitsPerSecond = 50_000
	costBytes      = 512
)

var errHung = errors.New("it did not answer in time")

// link is the connection to one gateway process.
type link struct {
	*Gateway
	conn net.Conn
	// ctx ends when nothing more will be read. work uses the session's Owner.
	ctx      context.Context
	cancel   context.CancelCauseFunc
	work     sync.WaitGroup
	dropOnce sync.Once
	// gone is closed once the process is dead, or else goneErr says why it is not.
	gone    chan struct{}
	goneErr error

	// updating lets one update be under way, and guards sentRules. It is taken before sending.
	updating  sync.Mutex
	sentRules *gatewayv1.Rules
	updated   chan struct{}
	// recorded wakes acknowledge.
	recorded chan struct{}
	// naming stores one name at a time.
	naming sync.Mutex
	// warnings keeps a guest from flooding the log.
	warnings rate.Sometimes

	// sending is held across each write, and guards the grants, so that a grant's
	// end is never sent before the grant.
	sending   sync.Mutex
	grants    map[context.Context]uint64
	lastGrant uint64

	mu    sync.Mutex // guards calls
	calls map[uint64]context.CancelFunc
}

func newLink(g *Gateway, conn net.Conn) *link {
	l := &link{
		Gateway: g, conn: conn, gone: make(chan struct{}), updated: make(chan struct{}, 1), recorded: make(chan struct{}, 1),
		warnings: rate.Sometimes{First: 10, Interval: time.Second},
		grants:   map[context.Context]uint64{}, calls: map[uint64]context.CancelFunc{},
	}
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	return l
}

// drop ends the link. The connection is closed first, so that the gateway does
// not take an abandoned call for a refused one.
func (l *link) drop(cause error) {
	l.dropOnce.Do(func() {
		l.conn.Close()
		l.cancel(cause)
	})
}

// serve returns when the process is gone, or the engine has detached.
func (l *link) serve() {
	defer l.work.Wait()
	defer close(l.gone)
	l.work.Go(func() { _ = l.update() })
	// The last engine may have stored events that it never acknowledged.
	signal(l.recorded)
	l.work.Go(l.acknowledge)
	l.work.Go(l.awaitEnd)
	l.drop(l.read())

	cause := context.Cause(l.ctx)
	if errors.Is(cause, errDetached) {
		l.goneErr = cause
		return
	}
	exited := errors.Is(cause, io.EOF) || errors.Is(cause, syscall.ECONNRESET)
	if !exited {
		l.logger.Warn("the gateway is killed", "cause", cause)
	} else if l.Gateway.ctx.Err() == nil {
		l.logger.Info("the gateway has exited, and the guest's next packet starts another")
	}
	if l.goneErr = l.Kill(l.vm); l.goneErr != nil {
		l.logger.Error("the gateway could not be killed", "error", l.goneErr)
	}
}

// awaitEnd acts on Close and Detach.
func (l *link) awaitEnd() {
	select {
	case <-l.ctx.Done():
		return
	case <-l.Gateway.ctx.Done():
	}
	if cause := context.Cause(l.Gateway.ctx); errors.Is(cause, errDetached) {
		l.drop(cause)
		return
	}
	defer l.watch()()
	// Stop must follow the hello.
	if l.update() == nil {
		l.send(&gatewayv1.ToGateway{Kind: &gatewayv1.ToGateway_Stop{Stop: true}})
	}
	<-l.ctx.Done()
}

// watch drops the link unless stop is called in time.
func (l *link) watch() (stop func() bool) {
	return time.AfterFunc(l.config.ReplyTimeout, func() { l.drop(errHung) }).Stop
}

func (l *link) read() error {
	in, options := bufio.NewReader(l.conn), protodelim.UnmarshalOptions{MaxSize: maxMessage}
	budget := rate.NewLimiter(unitsPerSecond, unitsPerSecond)
	for first := true; ; first = false {
		var message gatewayv1.ToEngine
		if err := options.UnmarshalFrom(in, &message); err != nil {
			return err
		}
		if first && message.GetVersion() != gatewayv1.Version_VERSION_1 {
			return fmt.Errorf("it speaks version %d of the protocol, which this engine does not", message.GetVersion())
		}
		if err := budget.WaitN(l.ctx, 1+proto.Size(&message)/costBytes+callCost(message.GetCall())); err != nil {
			return err
		}
		if err := l.handle(&message); err != nil {
			return err
		}
	}
}

func (l *link) handle(message *gatewayv1.ToEngine) error {
	switch m := message.Kind.(type) {
	case *gatewayv1.ToEngine_Event:
		return l.record(m.Event)
	case *gatewayv1.ToEngine_Call:
		return l.beginCall(m.Call)
	case *gatewayv1.ToEngine_Cancel:
		l.cancelCall(m.Cancel)
	case *gatewayv1.ToEngine_Updated:
		signal(l.updated)
	case *gatewayv1.ToEngine_BytesSent:
		l.session.Sent.Store(max(l.session.Sent.Load(), m.BytesSent))
	}
	return nil
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (l *link) send(m *gatewayv1.ToGateway) {
	l.sending.Lock()
	defer l.sending.Unlock()
	l.sendLocked(m)
}

// sendLocked leaves a closed connection for read to find, after the last events.
func (l *link) sendLocked(m *gatewayv1.ToGateway) {
	defer l.watch()()
	_, _ = protodelim.MarshalTo(l.conn, m)
}

// update is Sync. The first one greets the gateway.
func (l *link) update() error {
	l.updating.Lock()
	defer l.updating.Unlock()
	if l.ctx.Err() == nil {
		defer l.watch()()
		if err := l.sendUpdate(); err != nil {
			l.drop(err)
		}
	}
	select {
	case <-l.updated:
		return nil
	case <-l.gone:
		return l.goneErr
	}
}

func (l *link) sendUpdate() error {
	if l.sentRules == nil {
		names, err := l.config.Store.Names(l.ctx, l.session.ID)
		if err != nil {
			return fmt.Errorf("read the session's names: %w", err)
		}
		l.send(&gatewayv1.ToGateway{Kind: &gatewayv1.ToGateway_Hello{Hello: &gatewayv1.Hello{
			Settings: l.settings, Names: names, Sequence: l.session.Log.Sequence(), BytesSent: l.session.Sent.Load(), Roots: l.roots(),
		}}})
		if l.config.LeaseEnd != nil {
			renewed := l.sendLease()
			l.work.Go(func() { l.followLease(renewed) })
		}
	}
	current, err := l.session.Owner.Rules()
	rules := &gatewayv1.Rules{Ceiling: []byte(current.CeilingText)}
	switch {
	case l.sentRules != nil && (errors.Is(err, context.Canceled) || err != nil && l.isFenced()):
		// The engine is leaving, which must cut no stream, or the gateway has stopped all traffic itself.
		rules = l.sentRules
	case err != nil:
		l.logger.Error("the session's rules could not be read, so everything is denied", "error", err)
		rules = &gatewayv1.Rules{Unreadable: true}
	case current.Set.Session != nil:
		rules.Policy = []byte(current.PolicyText)
	}
	update := &gatewayv1.Update{}
	if !proto.Equal(rules, l.sentRules) {
		update.Rules, l.sentRules = rules, rules
	}
	l.sending.Lock()
	defer l.sending.Unlock()
	for grant, id := range l.grants {
		if grant.Err() != nil {
			update.EndedGrants = append(update.EndedGrants, id)
			delete(l.grants, grant)
		}
	}
	l.sendLocked(&gatewayv1.ToGateway{Kind: &gatewayv1.ToGateway_Update{Update: update}})
	return nil
}

func (l *link) isFenced() bool {
	if l.config.LeaseEnd == nil {
		return false
	}
	end, _ := l.config.LeaseEnd()
	return boottime.Now() >= end
}

func (l *link) sendLease() (renewed <-chan struct{}) {
	end, renewed := l.config.LeaseEnd()
	l.send(&gatewayv1.ToGateway{Kind: &gatewayv1.ToGateway_LeaseEnd{LeaseEnd: int64(end)}})
	return renewed
}

func (l *link) followLease(renewed <-chan struct{}) {
	for {
		select {
		case <-renewed:
			renewed = l.sendLease()
		case <-l.ctx.Done():
			return
		}
	}
}
