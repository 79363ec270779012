// Package route passes a replica's calls to the hosts that can answer them. It follows a
// session that moves, and waits out a host's restart, where that cannot make a call act twice.
package route

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"glovebox/daemon/fault"
	"glovebox/daemon/fleet"
	"glovebox/daemon/store"
	"glovebox/internal/wait"
	fleetv1 "glovebox/proto/glovebox/fleet/v1"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	// CallerHeader has a fleetv1.Caller.
	CallerHeader = "glovebox-caller-bin"
	// Patience is how long a call waits for a host that is away.
	Patience = 30 * time.Second
	// maxRefusals is how many hosts a new session is offered to.
	maxRefusals = 8
	// maxKnown bounds the sessions whose hosts are remembered.
	maxKnown = 200_000
)

// ErrNoSession means that a call's session does not exist, or is another tenant's.
var ErrNoSession = errors.New("no such session")

// Router is one replica's.
type Router struct {
	store *store.Store
	hosts *fleet.Directory

	mu    sync.Mutex // guards known
	known map[string]place
}

// place may be out of date, in which case that host says so.
type place struct{ tenant, host string }

// New returns a router to the hosts of a directory.
func New(s *store.Store, hosts *fleet.Directory) *Router {
	return &Router{store: s, hosts: hosts, known: map[string]place{}}
}

// Call is one that has been admitted. It goes to its session's host, or else to Host, or else where Wish says.
type Call struct {
	Method string
	Caller *fleetv1.Caller
	// Session must be the caller's tenant's, if the caller has one.
	Session string
	Host    string
	Wish    fleet.Wish
	// IdempotencyKey is a create's. If it has made a session, that one's host gets the call.
	IdempotencyKey string
	// Repeatable says that a second try does no harm, even if the first was carried out.
	Repeatable bool
	// Patience is how long it waits for a host that is away.
	Patience time.Duration
}

// outcome is what a try has shown, beside its error.
type outcome struct {
	// reached is set if the host may have got the call.
	reached bool
	// final is set if the call cannot be made again, and advanced if it has got further and can.
	final, advanced bool
}

// run makes tries until one settles the call.
func (r *Router) run(ctx context.Context, c Call, try func(context.Context, *grpc.ClientConn) (outcome, error)) error {
	header, err := proto.Marshal(c.Caller)
	if err != nil {
		return err
	}
	ctx = metadata.NewOutgoingContext(ctx, metadata.Pairs(CallerHeader, string(header)))
	var failingSince time.Time
	var refusal error
	for tries := 0; ; tries++ {
		host, done, err := r.choose(ctx, &c, tries > 0)
		var o outcome
		if err == nil {
			o, err = r.tryAt(ctx, host, try)
			done()
		} else if refusal != nil && errors.Is(err, fault.HostUnreachable) {
			return refusal
		}
		if o.advanced || failingSince.IsZero() {
			failingSince = time.Now()
		}
		failingFor, placed := time.Since(failingSince), host != "" && c.Session == "" && c.Host == ""
		switch reason := fault.Of(err); {
		case err == nil || o.final || ctx.Err() != nil:
			return err
		case placed && (reason == fault.HostFull || reason == fault.HostHeld || reason == fault.DiskFull || reason == fault.HostUnreachable && !o.reached):
			if c.Wish.Except = append(c.Wish.Except, host); refusal == nil || reason != fault.HostUnreachable {
				refusal = err
			}
			if len(c.Wish.Except) == maxRefusals {
				return refusal
			}
			continue
		case reason == fault.Moved && failingFor < Patience:
		case (reason == fault.HostUnreachable && !o.reached || isAbsence(reason) && c.Repeatable) && failingFor < c.Patience:
		default:
			return err
		}
		if err := wait.Sleep(ctx, min(failingFor/2+time.Duration(tries)*time.Millisecond, time.Second/2)); err != nil {
			return err
		}
	}
}

func isAbsence(reason *fault.Reason) bool {
	return reason == fault.HostUnreachable || reason == fault.Stopping
}

// IsAbsence reports whether a call failed because its host is away.
func IsAbsence(err error) bool { return isAbsence(fault.Of(err)) }

func (r *Router) tryAt(ctx context.Context, host string, try func(context.Context, *grpc.ClientConn) (outcome, error)) (outcome, error) {
	conn, err := r.hosts.Conn(host)
	if err != nil {
		// It may have joined a moment ago.
		if err = r.hosts.Refresh(ctx, 100*time.Millisecond); err == nil {
			conn, err = r.hosts.Conn(host)
		}
	}
	if err != nil {
		return outcome{}, err
	}
	o, err := try(ctx, conn)
	// A host gives every error a reason. So one without is the connection's, unless the host has aborted the call.
	aborted := status.Code(err) == codes.Canceled && conn.GetState() == connectivity.Ready
	if _, isStatus := errors.AsType[fault.Public](err); isStatus && ctx.Err() == nil && !fault.HasReason(err) && !aborted {
		what := "does not answer: call again, or see `glovebox host list`"
		if o.reached {
			what = "stopped answering during the call, so its outcome is unknown"
		}
		err = fault.HostUnreachable.Wrap(fmt.Errorf("host %s: %w", host, err), "the fleet's host %s", what)
	}
	return o, err
}

// choose returns the host for the next try. again says that what was known may be wrong.
func (r *Router) choose(ctx context.Context, c *Call, again bool) (host string, done func(), err error) {
	if again && c.IdempotencyKey != "" && c.Session == "" {
		row, err := r.store.SessionByKey(ctx, c.Caller.Tenant, c.IdempotencyKey)
		if err == nil && row.Info.EndTime == nil {
			c.Session = row.Info.Id
		} else if err != nil && !errors.Is(err, store.ErrNotFound) {
			return "", nil, err
		}
	}
	if host = c.Host; c.Session != "" {
		host, err = r.hostOf(ctx, c.Session, c.Caller.Tenant, again)
	}
	if err != nil || host != "" {
		return host, func() {}, err
	} else if c.Session != "" {
		return r.anyHost(ctx)
	}
	if again { // a cordon may have been lifted
		if err := r.hosts.Refresh(ctx, 100*time.Millisecond); err != nil {
			return "", nil, err
		}
	}
	return r.hosts.Place(ctx, c.Wish)
}

// hostOf returns none for a session that has ended, which any host can speak for.
func (r *Router) hostOf(ctx context.Context, session, tenant string, again bool) (string, error) {
	r.mu.Lock()
	p, known := r.known[session]
	r.mu.Unlock()
	if !known || again {
		stored, err := r.store.Placement(ctx, session)
		if errors.Is(err, store.ErrNotFound) {
			return "", ErrNoSession
		} else if err != nil {
			return "", err
		}
		if p = (place{tenant: stored.Tenant}); !stored.Ended {
			p.host = stored.Host
		}
		r.remember(session, p)
	}
	if tenant != "" && tenant != p.tenant {
		return "", ErrNoSession
	}
	return p.host, nil
}

func (r *Router) remember(session string, p place) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.known) >= maxKnown {
		clear(r.known)
	}
	r.known[session] = p
}

func (r *Router) anyHost(ctx context.Context) (string, func(), error) {
	hosts, err := r.hosts.Members(ctx)
	for _, h := range hosts {
		if h.State == v1.HostState_HOST_STATE_READY {
			return h.Id, func() {}, nil
		}
	}
	return "", nil, cmp.Or(err, fault.HostUnreachable.New("no host is ready: see `glovebox host list`"))
}

// Describe returns the method of a full name, which must be one that this program has.
func Describe(method string) protoreflect.MethodDescriptor {
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(strings.ReplaceAll(method[1:], "/", ".")))
	return found.(protoreflect.MethodDescriptor)
}

// NewMessage returns an empty one of a method's input or output.
func NewMessage(of protoreflect.MessageDescriptor) proto.Message {
	found, _ := protoregistry.GlobalTypes.FindMessageByName(of.FullName())
	return found.New().Interface()
}

// Unary returns the host's reply.
func (r *Router) Unary(ctx context.Context, c Call, req proto.Message) (proto.Message, error) {
	reply := NewMessage(Describe(c.Method).Output())
	return reply, r.run(ctx, c, func(ctx context.Context, conn *grpc.ClientConn) (outcome, error) {
		var reached peer.Peer
		err := conn.Invoke(ctx, c.Method, req, reply, grpc.Peer(&reached))
		return outcome{reached: reached.Addr != nil}, err
	})
}
