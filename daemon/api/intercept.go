package api

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"glovebox/daemon/access"
	"glovebox/daemon/fault"
)

// abortAfter is how long a call that was told to end may take to do so with its
// own status. One that is stuck on a silent client then ends as CANCELLED.
const abortAfter = time.Second

var errStopping = fault.Stopping.New("the daemon is stopping and its sessions go on: call again once it is back")

func (s *Server) unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply any, err error) {
	err = s.run(ctx, info.FullMethod, false, func(ctx context.Context) error {
		callOf(ctx).arrived()
		if s.passesOn(ctx) {
			handler = func(ctx context.Context, req any) (any, error) {
				return s.passUnary(ctx, info.FullMethod, req.(proto.Message))
			}
		}
		reply, err = callOf(ctx).answer(ctx, req, handler)
		return err
	})
	return reply, err
}

// answer runs a unary handler within its tenant's budgets and pace.
func (c *admittedCall) answer(ctx context.Context, req any, handler grpc.UnaryHandler) (any, error) {
	release, err := c.limits.holdRequest(sizeOf(req))
	if err != nil {
		return nil, err
	}
	defer release()
	if err := cmp.Or(c.paceCall(ctx), c.paceChange(ctx, req)); err != nil {
		return nil, err
	}
	reply, err := c.withinBudget(ctx, func() (any, error) {
		if c.right.scans {
			if err := c.limits.scanning.Acquire(ctx, 1); err != nil {
				return nil, err
			}
			defer c.limits.scanning.Release(1)
		}
		return handler(ctx, req)
	})
	if err == nil {
		err = c.paceRead(ctx, reply)
	}
	if err == nil {
		return c.track(reply), nil
	}
	if c.replySent != nil {
		c.replySent()
	}
	return nil, err
}

func sizeOf(message any) int { return proto.Size(message.(proto.Message)) }

func (s *Server) stream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	return s.run(stream.Context(), info.FullMethod, true, func(ctx context.Context) error {
		// A stream's messages may come at any time. The quota on streams bounds them.
		callOf(ctx).arrived()
		if err := callOf(ctx).paceCall(ctx); err != nil {
			return err
		}
		if s.passesOn(ctx) {
			return s.passStream(info.FullMethod, boundStream{stream, ctx})
		}
		return handler(service, boundStream{stream, ctx})
	})
}

// run surrounds every handler. It ends the call when its key is revoked or the
// server stops, and contains a panic.
func (s *Server) run(ctx context.Context, method string, stream bool, handler func(context.Context) error) (err error) {
	call, admitted := ctx.Value(admittedCallKey{}).(*admittedCall)
	if !admitted {
		return fault.NotAllowed.New("the call was not admitted")
	}
	start := time.Now()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	end := func(cause error) {
		cancel(cause)
		time.AfterFunc(abortAfter, call.abort)
	}
	if call.who.KeyID != "" && call.passed == nil {
		defer s.Access.OnRevoke(call.who.KeyID, func() { end(access.ErrBadKey) })()
	}
	if call.right.endless {
		defer context.AfterFunc(s.stopping, func() { end(errStopping) })()
	}
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
		} else if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		err = s.finish(method, call.who, time.Since(start), err)
	}()
	if call.limits != nil && call.passed == nil && (stream || call.right.endless) {
		if err := call.limits.openStream(); err != nil {
			return err
		}
		defer call.limits.closeStream()
	}
	return handler(ctx)
}

// finish logs and counts a call, and turns its error into a status.
func (s *Server) finish(method string, who access.Identity, took time.Duration, err error) error {
	if err != nil {
		reply, level := statusOf(err, who.Operator)
		if level != hclog.Off {
			s.Logger.Log(level, "call failed", "method", method, "caller", who.Name, "tenant", who.Tenant, "error", err)
		}
		err = reply.Err()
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
	return b.ServerStream.SendMsg(callOf(b.ctx).track(m))
}

func (b boundStream) RecvMsg(m any) error {
	err := b.ServerStream.RecvMsg(m)
	if b.ctx.Err() != nil {
		return b.ctx.Err()
	}
	return err
}
