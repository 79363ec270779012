package api

import (
	"cmp"
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/daemon/fault"
	"glovebox/daemon/session"
	v1 "glovebox/proto/glovebox/v1"
)

// session returns one of the caller's sessions. Another tenant's is NotFound.
func (s *Server) session(ctx context.Context, id string) (*session.Session, error) {
	if err := checkBinding(ctx, id); err != nil {
		return nil, err
	}
	target, err := s.Engine.Get(ctx, caller(ctx).Tenant, id)
	if err != nil {
		return nil, err
	}
	if err := checkBuilder(ctx, id, target.Builder()); err != nil {
		return nil, err
	}
	return target, nil
}

// checkSession fails where session would, and needs no engine.
func (s *Server) checkSession(ctx context.Context, id string) error {
	if err := checkBinding(ctx, id); err != nil {
		return err
	}
	builder, err := session.StoredBuilder(ctx, s.Store, caller(ctx).Tenant, id)
	return cmp.Or(err, checkBuilder(ctx, id, builder))
}

// checkBuilder guards a session that holds its build's secrets, and makes what others run.
func checkBuilder(ctx context.Context, id string, builder session.Builder) error {
	switch who := caller(ctx); {
	case builder == session.SharedBuilder && !who.Operator:
		return fault.NotAllowed.New("session %s builds a shared image, so only the operator can use it", id)
	case builder == session.TenantBuilder && !who.Has(v1.Scope_SCOPE_ADMINISTER):
		return fault.NotAllowed.New("session %s builds an image, so using it takes the administer scope", id)
	}
	return nil
}

// checkBinding says the same of every other session, whether or not it exists.
func checkBinding(ctx context.Context, id string) error {
	if who := caller(ctx); who.Session != "" && who.Session != id {
		return fault.SessionNotFound.New("%s is for session %s alone", who.Name, who.Session)
	}
	return nil
}

// guest returns a lease on the guest of one of the caller's sessions.
func (s *Server) guest(ctx context.Context, id string) (*session.Lease, error) {
	target, err := s.session(ctx, id)
	if err != nil {
		return nil, err
	}
	return target.Guest(ctx)
}

type sessionRequest interface{ GetSessionId() string }

func files(l *session.Lease) v1.FileServiceClient        { return l.Files }
func processes(l *session.Lease) v1.ProcessServiceClient { return l.Processes }

// attempts is how often a call is sent when the link to the guest drops, as it
// does at each snapshot.
type attempts int

const (
	once       attempts = 1
	repeatable attempts = 3
)

// relay passes a call to the guest. It never repeats one on a new boot, where
// the first attempt's effect is unknown.
func relay[Client any, Req sessionRequest, Reply any](ctx context.Context, s *Server, req Req, n attempts,
	client func(*session.Lease) Client, method func(Client, context.Context, Req, ...grpc.CallOption) (*Reply, error),
) (*Reply, error) {
	target, err := s.session(ctx, req.GetSessionId())
	if err != nil {
		return nil, err
	}
	for attempt, generation := attempts(1), uint32(0); ; attempt++ {
		lease, err := target.GuestOf(ctx, generation)
		if err != nil {
			return nil, err
		}
		generation = lease.Generation
		reply, err := method(client(lease), ctx, req)
		lease.Release()
		if status.Code(err) != codes.Unavailable || attempt == n {
			return reply, err
		}
	}
}

// download passes a stream out of the guest, holding one message at a time.
func download[Req sessionRequest, Reply any](s *Server, req Req, out grpc.ServerStreamingServer[Reply],
	method func(v1.FileServiceClient, context.Context, Req, ...grpc.CallOption) (grpc.ServerStreamingClient[Reply], error),
) error {
	lease, err := s.guest(out.Context(), req.GetSessionId())
	if err != nil {
		return err
	}
	defer lease.Release()
	in, err := method(lease.Files, out.Context(), req)
	if err != nil {
		return err
	}
	return pump(in.Recv, out.Send)
}

// upload passes a stream into the guest. Only the client's own end of the stream
// closes the guest's; anything else cancels it, so that no part counts as the whole.
func upload[Req, Reply any](s *Server, in grpc.ClientStreamingServer[Req, Reply], operation v1.FileOperation,
	method func(v1.FileServiceClient, context.Context, ...grpc.CallOption) (grpc.ClientStreamingClient[Req, Reply], error),
) error {
	head, err := first(in.Recv)
	if err != nil {
		return err
	}
	req := any(head).(fileRequest)
	var reply *Reply
	err = s.changeFiles(in.Context(), req, operation, func() (bytes uint64, err error) {
		lease, err := s.guest(in.Context(), req.GetSessionId())
		if err != nil {
			return 0, err
		}
		defer lease.Release()
		out, err := method(lease.Files, in.Context())
		if err != nil {
			return 0, err
		}
		send := func(m *Req) error {
			bytes += uint64(len(any(m).(interface{ GetData() []byte }).GetData()))
			return out.Send(m)
		}
		if err = send(head); err == nil {
			err = pump(in.Recv, send)
		}
		// Send gives EOF when the guest has ended the call. Its status follows.
		if err == nil || errors.Is(err, io.EOF) {
			reply, err = out.CloseAndRecv()
		}
		return bytes, err
	})
	if err != nil {
		return err
	}
	return in.SendAndClose(reply)
}

func first[T any](receive func() (*T, error)) (*T, error) {
	m, err := receive()
	if errors.Is(err, io.EOF) {
		return nil, fault.Invalid.New("the stream is empty: its first message must name the session")
	}
	return m, err
}

// pump sends what it receives, until the end of what it receives.
func pump[T any](receive func() (*T, error), send func(*T) error) error {
	for {
		m, err := receive()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := send(m); err != nil {
			return err
		}
	}
}
