package api

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/daemon/access"
	"glovebox/daemon/hostfault"
)

// abortAfter is how long a call that was told to end may take to do so with its
// own status. One that is stuck on a silent client then ends as CANCELLED.
const abortAfter = time.Second

var errStopping = status.Error(codes.Unavailable, "the daemon is stopping and its sessions go on: call again once it is back")

func (s *Server) unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply any, err error) {
	err = s.run(ctx, info.FullMethod, func(ctx context.Context) error {
		reply, err = handler(ctx, req)
		return err
	})
	return reply, err
}

func (s *Server) stream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	return s.run(stream.Context(), info.FullMethod, func(ctx context.Context) error {
		return handler(service, boundStream{stream, ctx})
	})
}

// run surrounds every handler. It ends the call when its key is revoked or the
// server stops, and contains a panic.
func (s *Server) run(ctx context.Context, method string, handler func(context.Context) error) (err error) {
	t, admitted := ctx.Value(ticketKey{}).(*ticket)
	if !admitted {
		return status.Error(codes.PermissionDenied, "the call was not admitted")
	}
	start := time.Now()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	end := func(cause error) {
		cancel(cause)
		time.AfterFunc(abortAfter, t.abort)
	}
	if t.who.KeyID != "" {
		defer s.Access.OnRevoke(t.who.KeyID, func() { end(access.ErrBadKey) })()
	}
	if t.right.endless {
		defer context.AfterFunc(s.stopping, func() { end(errStopping) })()
	}
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
		} else if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		err = s.finish(method, t.who, time.Since(start), err)
	}()
	return handler(ctx)
}

// finish logs and counts a call, and turns its error into a status. An error
// that is not one already may name the host's files, so only the operator reads it,
// as with the cause of a hostfault.Error.
func (s *Server) finish(method string, who access.Identity, took time.Duration, err error) error {
	var known hostfault.Status
	switch {
	case err == nil:
	case errors.As(err, &known):
		err = known.GRPCStatus().Err()
		_, ofHost := known.(*hostfault.Error)
		if ofHost && who.Operator {
			err = status.Error(status.Code(err), known.Error())
		} else if !who.Operator && (ofHost || status.Code(err) == codes.Internal) {
			s.Logger.Warn("call failed", "method", method, "caller", who.Name, "tenant", who.Tenant, "error", known)
		}
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		err = status.FromContextError(err).Err()
	default:
		s.Logger.Error("call failed", "method", method, "caller", who.Name, "tenant", who.Tenant, "error", err)
		if who.Operator {
			err = status.Error(codes.Internal, err.Error())
		} else {
			err = status.Error(codes.Internal, "the daemon failed at this call: its log has the cause")
		}
	}
	code := status.Code(err)
	if s.Observe != nil {
		s.Observe(method, code, took)
	}
	if s.Logger.IsDebug() {
		s.Logger.Debug("call", "method", method, "caller", who.Name, "tenant", who.Tenant, "code", code, "took", took)
	}
	return err
}

// audit logs a change of who can do what.
func (s *Server) audit(ctx context.Context, what string, fields ...any) {
	s.Logger.Info(what, append(fields, "by", caller(ctx).Name)...)
}

// boundStream passes no message once its context has ended.
type boundStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (b boundStream) Context() context.Context { return b.ctx }

func (b boundStream) SendMsg(m any) error {
	if err := b.ctx.Err(); err != nil {
		return err
	}
	return b.ServerStream.SendMsg(m)
}

func (b boundStream) RecvMsg(m any) error {
	err := b.ServerStream.RecvMsg(m)
	if b.ctx.Err() != nil {
		return b.ctx.Err()
	}
	return err
}
