package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"glovebox/daemon/access"
	"glovebox/daemon/fault"
	"glovebox/daemon/fleet"
	"glovebox/daemon/front/link"
	"glovebox/daemon/route"
	"glovebox/daemon/session"
	"glovebox/daemon/store"
	fleetv1 "glovebox/proto/glovebox/fleet/v1"
	frontv1 "glovebox/proto/glovebox/front/v1"
	v1 "glovebox/proto/glovebox/v1"
)

// Fleet is a server's part in one.
type Fleet struct {
	// Replica is a replica's id, and the fields down to Host are a replica's.
	Replica         string
	Router          *route.Router
	Hosts, Replicas *fleet.Directory
	// Host is a host's id, and Lease its right to act.
	Host  string
	Lease *fleet.Lease
}

// passesOn reports whether this server is a replica, and the call a host's to answer.
func (s *Server) passesOn(ctx context.Context) bool {
	r := callOf(ctx).right
	return s.Fleet.Router != nil && (r.onHost || !r.storeOnly && !r.onReplica)
}

func (s *Server) passUnary(ctx context.Context, method string, req proto.Message) (proto.Message, error) {
	c, err := s.routeOf(ctx, method, req)
	if err != nil {
		return nil, err
	}
	reply, err := s.Fleet.Router.Unary(ctx, c, req)
	return reply, s.explainRoute(ctx, c, err)
}

func (s *Server) passStream(method string, stream grpc.ServerStream) error {
	ctx, described := stream.Context(), route.Describe(method)
	req := route.NewMessage(described.Input())
	if _, err := first(func() (*proto.Message, error) { return &req, stream.RecvMsg(req) }); err != nil {
		return err
	}
	c, err := s.routeOf(ctx, method, req)
	if err != nil {
		return err
	}
	if described.IsStreamingClient() {
		err = s.Fleet.Router.ClientStream(ctx, c, req, stream)
	} else {
		err = s.Fleet.Router.ServerStream(ctx, c, req, func(reply proto.Message) error { return stream.SendMsg(reply) })
	}
	return s.explainRoute(ctx, c, err)
}

// routeOf says where a call goes, from its first message. The host judges it as one host would, but for the caller's key.
func (s *Server) routeOf(ctx context.Context, method string, req proto.Message) (c route.Call, err error) {
	call, who := callOf(ctx), caller(ctx)
	c = route.Call{Method: method, Patience: route.Patience, Repeatable: call.right.repeatable || call.right.scope == v1.Scope_SCOPE_READ, Caller: &fleetv1.Caller{
		Tenant: who.Tenant, Scope: int32(who.Scope), Operator: who.Operator, KeyId: who.KeyID, SessionId: who.Session, ExpireTime: who.Expires, Name: who.Name,
		AsTenant: actsAsTenant(ctx), IngressScheme: s.Front.Ingress.Scheme, IngressDomain: s.Front.Ingress.Domain, CallId: strings.ToLower(rand.Text()[:20]),
	}}
	switch req := req.(type) {
	case *v1.CreateSessionRequest:
		c.IdempotencyKey, c.Repeatable = req.IdempotencyKey, req.IdempotencyKey != ""
		c.Wish, err = s.wishOf(ctx, req)
	case *v1.BuildImageRequest, *v1.PullImageRequest, *v1.ImportImageRequest:
		c.Wish.Kind = "images of " + who.Tenant
	case *v1.AnswerApprovalRequest:
		if c.Session, err = s.Store.SessionOfApproval(ctx, who.Tenant, req.ApprovalId); errors.Is(err, store.ErrNotFound) {
			err = session.NoApproval(req.ApprovalId)
		}
	case interface{ GetVisitor() *frontv1.Visitor }:
		if c.Session = req.GetVisitor().GetSessionId(); c.Session == "" {
			err = errNoLink
		}
	case sessionRequest:
		if c.Session = req.GetSessionId(); c.Session == "" {
			return c, s.explainRoute(ctx, c, route.ErrNoSession)
		}
		err = checkBinding(ctx, c.Session)
	}
	return c, err
}

func (s *Server) wishOf(ctx context.Context, req *v1.CreateSessionRequest) (fleet.Wish, error) {
	spec, tenant := req.Spec, caller(ctx).Tenant
	w := fleet.Wish{
		Need: fleet.Need{VCPUs: max(spec.GetVcpus(), 1), MemoryBytes: cmp.Or(spec.GetMemoryBytes(), session.DefaultMemory), DiskBytes: spec.GetDiskBytes()},
		Kind: fmt.Sprint(tenant, spec.GetImage(), spec.GetVcpus(), spec.GetMemoryBytes(), spec.GetDiskBytes(), spec.GetWritableRoot(), req.FromSnapshot),
	}
	if req.FromSnapshot == "" {
		return w, nil
	}
	from, err := s.Snapshots.Get(ctx, tenant, req.FromSnapshot)
	if err != nil {
		return w, err
	}
	w.Need = fleet.Need{VCPUs: from.Info.Vcpus, MemoryBytes: from.Info.MemoryBytes, DiskBytes: from.Info.DiskBytes}
	w.MachineType, err = s.Store.MachineType(ctx, from.Info.Id)
	return w, err
}

// explainRoute says of a session that there is not what one host would.
func (s *Server) explainRoute(ctx context.Context, c route.Call, err error) error {
	switch {
	case !errors.Is(err, route.ErrNoSession):
		return err
	case callOf(ctx).right.public:
		return errNoLink
	}
	return cmp.Or(checkBinding(ctx, c.Session), session.NotFound(c.Session))
}

// listOnHost asks a session's host first, since that has events which it is yet to store. It may return neither a reply nor an error.
func (s eventService) listOnHost(ctx context.Context, req *v1.ListEventsRequest) (*v1.ListEventsResponse, error) {
	c, err := s.routeOf(ctx, v1.EventService_ListEvents_FullMethodName, req)
	if c.Patience = 0; err != nil {
		return nil, err
	}
	reply, err := s.Fleet.Router.Unary(ctx, c, req)
	if route.IsAbsence(err) {
		return nil, nil
	}
	return reply.(*v1.ListEventsResponse), s.explainRoute(ctx, c, err)
}

// followInFleet follows on the session's host, which has its live output, and in the store while that is away.
func (s eventService) followInFleet(ctx context.Context, req *v1.FollowEventsRequest, send func(*v1.FollowEventsResponse) error) error {
	c, err := s.routeOf(ctx, v1.EventService_FollowEvents_FullMethodName, req)
	for c.Patience = 0; err == nil; {
		err = s.Fleet.Router.ServerStream(ctx, c, req, func(reply proto.Message) error { return send(reply.(*v1.FollowEventsResponse)) })
		if !route.IsAbsence(err) {
			break
		}
		brief, cancel := context.WithTimeout(ctx, time.Second)
		err = s.follow(brief, req, func(reply *v1.FollowEventsResponse) error {
			req.Offset = reply.Event.Offset + 1
			return send(reply)
		})
		timedOut := brief.Err() != nil && ctx.Err() == nil
		if cancel(); err == nil || !timedOut {
			break
		}
		err = nil
	}
	return s.explainRoute(ctx, c, err)
}

// passedCaller is what a replica says of a call, on a host.
func (s *Server) passedCaller(header metadata.MD) (*fleetv1.Caller, error) {
	c, sent := &fleetv1.Caller{}, header.Get(route.CallerHeader)
	if len(sent) != 1 || proto.Unmarshal([]byte(sent[0]), c) != nil {
		return nil, fault.NotAllowed.New("the replica did not say who calls")
	} else if !s.Fleet.Lease.Holds() {
		return nil, errStopping
	}
	return c, nil
}

func identityOf(c *fleetv1.Caller) access.Identity {
	return access.Identity{Tenant: c.Tenant, Scope: v1.Scope(c.Scope), Operator: c.Operator, KeyID: c.KeyId, Session: c.SessionId, Expires: c.ExpireTime, Name: c.Name}
}

// ingress is where the links of a call's listener point.
func (s *Server) ingress(ctx context.Context) link.Ingress {
	if passed := callOf(ctx).passed; passed != nil {
		return link.Ingress{Scheme: passed.IngressScheme, Domain: passed.IngressDomain}
	}
	return s.Front.Ingress
}
