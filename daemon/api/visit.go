package api

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"

	"glovebox/daemon/access"
	"glovebox/daemon/fault"
	"glovebox/daemon/front/link"
	"glovebox/daemon/session"
	"glovebox/daemon/store"
	"glovebox/internal/wait"
	frontv1 "glovebox/proto/glovebox/front/v1"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	// recheckVisit bounds how long a request outlasts its link, however that ended.
	recheckVisit = time.Second
	// visitLease is how long a request holds up a snapshot, which cuts it.
	visitLease = time.Second
)

// errNoLink is all that a stranger learns, whether or not there is such a session.
var errNoLink = fault.BadKey.New("this address needs a link, or its link has expired or was removed")

func (s frontService) FindLink(ctx context.Context, req *frontv1.FindLinkRequest) (*frontv1.FindLinkResponse, error) {
	target, found, err := s.admitVisitor(ctx, req.Visitor)
	if err != nil {
		return nil, err
	}
	return &frontv1.FindLinkResponse{Tenant: target.Tenant(), Link: found}, nil
}

// admitVisitor is the whole of authorization for a request to a session's port.
func (s frontService) admitVisitor(ctx context.Context, v *frontv1.Visitor) (*session.Session, *v1.Link, error) {
	if err := checkPort(v.GetPort()); err != nil {
		return nil, nil, err
	}
	found, err := s.Store.LinkToPort(ctx, v.SessionId, v.Port, access.Hash(v.Token))
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, nil, err
	}
	// The interpreter runs whatever it is sent, so no link to every port makes it public.
	interpreter := v.Port == link.InterpreterPort
	if found.GetPublic() && found.Port == 0 && interpreter {
		found = nil
	}
	if found == nil || found.Public {
		if held, err := s.holdsSandboxToken(ctx, v); err != nil {
			return nil, nil, err
		} else if held {
			found = &v1.Link{HostHeader: found.GetHostHeader()}
		}
	}
	if found == nil {
		return nil, nil, errNoLink
	}
	target, err := s.Engine.Get(ctx, "", v.SessionId)
	if errors.Is(err, fault.SessionNotFound) || err == nil && (target.HasEnded() || found.Id == "" && target.Builder() != "") {
		return nil, nil, errNoLink
	}
	// To the holder of a sandbox's token, the interpreter is a part of the E2B API.
	if err == nil && (found.Id != "" || !interpreter) {
		err = target.CheckLink(found.Public)
	}
	return target, found, err
}

func (s frontService) holdsSandboxToken(ctx context.Context, v *frontv1.Visitor) (bool, error) {
	if s.Front.Tokens == nil {
		return false, nil
	}
	keyID, valid := s.Front.Tokens.TrafficKeyID(v.SessionId, v.Token)
	if !valid {
		return false, nil
	}
	who, err := s.Access.Holder(ctx, keyID)
	if errors.Is(err, access.ErrBadKey) {
		return false, nil
	}
	return who.Has(v1.Scope_SCOPE_USE), err
}

func (s frontService) Visit(stream grpc.BidiStreamingServer[frontv1.VisitRequest, frontv1.VisitResponse]) error {
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	head, err := first(stream.Recv)
	if err != nil {
		return err
	}
	target, found, err := s.admitVisitor(ctx, head.Visitor)
	if err == nil {
		err = s.allowWaking(ctx, target)
	}
	if err != nil {
		return err
	}
	end, err := target.Visit(ctx, &v1.LinkRequest{LinkId: found.Id, Port: head.Visitor.Port, Method: head.Method, Path: head.Path})
	if err != nil {
		return err
	}
	defer end()
	go func() {
		for wait.Sleep(ctx, recheckVisit) == nil {
			if _, _, err := s.admitVisitor(ctx, head.Visitor); err != nil && ctx.Err() == nil {
				cancel(err)
				// The handler may be stuck on a visitor who does not read.
				time.AfterFunc(abortAfter, callOf(ctx).abort)
			}
		}
	}()
	lease, err := target.Guest(ctx)
	if err != nil {
		return err
	}
	defer lease.Release()
	defer time.AfterFunc(visitLease, lease.Release).Stop()
	return carry(ctx, lease, head.Visitor.Port, head.Data, stream.Recv, func(m *v1.ForwardPortResponse) error {
		return stream.Send(&frontv1.VisitResponse{Forwarded: m})
	})
}

// allowWaking forgets an E2B client's pause, unless that still holds.
func (s frontService) allowWaking(ctx context.Context, target *session.Session) error {
	if !target.IsPaused() {
		return nil
	}
	wish, err := s.pauseWish(ctx, target.ID())
	if err != nil {
		return err
	} else if link.WaitsForConnect(target.Info().Spec, wish) {
		return fault.WrongState.New("the sandbox is paused, and connecting to it resumes it")
	}
	return s.Store.DeleteE2BPause(ctx, target.ID())
}
