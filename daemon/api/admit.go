package api

import (
	"context"
	"strings"
	"time"

	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/tap"

	"glovebox/daemon/access"
	"glovebox/daemon/fault"
	"glovebox/daemon/fleet"
	"glovebox/daemon/front/link"
	"glovebox/daemon/store"
	"glovebox/internal/transport"
	fleetv1 "glovebox/proto/glovebox/fleet/v1"
)

// KeyIDHeader names a key on a listener with TrustKeyID. Every other ignores it.
const KeyIDHeader = "glovebox-key-id"

// admittedCall is in the context of each call that was admitted.
type admittedCall struct {
	who   access.Identity
	right right
	// passed is set for a call that a replica has passed on.
	passed *fleetv1.Caller
	// limits is nil for a public method.
	limits *limits
	// pace is nil for a call that need not make way for other tenants'.
	pace *pace
	// abort ends the call's transport stream, so that a blocked Send or Recv returns.
	abort context.CancelFunc
	// arrived is called once the request has been read.
	arrived func()
	// replySent, if set, runs once gRPC no longer holds the call's next reply.
	replySent func()
}

type admittedCallKey struct{}

func callOf(ctx context.Context) *admittedCall { return ctx.Value(admittedCallKey{}).(*admittedCall) }

// caller is who makes the call that ctx belongs to.
func caller(ctx context.Context) access.Identity { return callOf(ctx).who }

// admit judges a call by its headers, so that no message of a stranger is read.
// It holds up the call's own connection, and no other.
func (s *Server) admit(ctx context.Context, info *tap.Info) (context.Context, error) {
	r, known := rights[info.FullMethodName]
	if !known || r.front && !peerOf(ctx).front || r.holder != (peerOf(ctx).role == fleet.RoleHolder) {
		return nil, fault.Unsupported.New("this server has no method %.128q", info.FullMethodName)
	}
	call := &admittedCall{right: r}
	var err error
	if peerOf(ctx).role == store.RoleAPI {
		call.passed, err = s.passedCaller(info.Header)
	}
	if r.holder {
		call.who.Name = "the holder pod"
	} else if err == nil && !r.public {
		err = s.authorize(ctx, call, info.Header)
	}
	if err == nil && s.Engine == nil && s.Fleet.Router == nil && !r.storeOnly {
		err = fault.HostNotSetUp.New("this needs the daemon: start `glovebox serve`")
	}
	if err != nil {
		return nil, s.finish(info.FullMethodName, call.who, 0, err)
	}
	ctx, call.abort = context.WithCancel(ctx)
	late := s.lateStrangers
	if call.limits != nil {
		late = call.limits.late
	}
	call.arrived = awaitRequest(late, call.abort)
	context.AfterFunc(ctx, call.arrived)
	return context.WithValue(ctx, admittedCallKey{}, call), nil
}

func (s *Server) authorize(ctx context.Context, call *admittedCall, header metadata.MD) (err error) {
	if call.passed != nil {
		call.who = identityOf(call.passed)
	} else if call.who, err = s.identify(ctx, header); err != nil {
		return err
	}
	tenant, err := s.Access.Tenant(ctx, call.who.Tenant)
	if err != nil {
		return err
	}
	call.limits = s.limits.of(call.who, tenant.Quota)
	shared := s.limits.noteCall(call.limits, time.Now())
	// A replica has counted and paced what it passes on.
	if !call.right.unlimited && call.passed == nil {
		if err := call.limits.countCall(); err != nil {
			return err
		}
		if shared && !call.who.Operator {
			call.pace = call.limits.pace
		}
	}
	return call.right.permits(call.who)
}

func (s *Server) identify(ctx context.Context, header metadata.MD) (who access.Identity, err error) {
	if token, sent := presentedKey(header); sent {
		if who, err = s.Access.Authenticate(ctx, token); err != nil {
			return who, err
		}
	} else if sessions, tokens := header.Get(link.SandboxHeader), header.Get(link.SandboxTokenHeader); peerOf(ctx).front && len(sessions) > 0 && len(tokens) > 0 {
		if who, err = s.sandboxCaller(ctx, sessions[0], tokens[0]); err != nil {
			return who, err
		}
	} else {
		who = peerOf(ctx).Identity
	}
	if who.Tenant == "" {
		return who, fault.BadKey.New("this call needs an API key: set GLOVEBOX_API_KEY, or send the metadata \"authorization: Bearer KEY\"")
	}
	if named := header.Get(transport.TenantHeader); len(named) > 0 && named[0] != who.Tenant {
		if !who.Operator {
			return who, fault.NotAllowed.New("%s belongs to tenant %q, and only the operator can act as another", who.Name, who.Tenant)
		}
		who.Tenant = named[0]
	}
	return who, nil
}

// presentedKey reports a key as sent even when it is malformed, so that it is
// refused and the call never falls back to the connection's rights.
func presentedKey(header metadata.MD) (token string, sent bool) {
	if values := header.Get("authorization"); len(values) > 0 {
		scheme, token, _ := strings.Cut(values[0], " ")
		if !strings.EqualFold(scheme, "Bearer") {
			return "", true
		}
		return strings.TrimSpace(token), true
	}
	if values := header.Get("x-api-key"); len(values) > 0 {
		return strings.TrimSpace(values[0]), true
	}
	return "", false
}
