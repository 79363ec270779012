package api

import (
	"context"

	"google.golang.org/grpc"

	"glovebox/daemon/journal"
	v1 "glovebox/proto/glovebox/v1"
)

func init() {
	services = append(services, func(s *Server) { v1.RegisterEventServiceServer(s.grpc, eventService{Server: s}) })
}

type eventService struct {
	v1.UnsafeEventServiceServer
	*Server
}

func (s eventService) ListEvents(ctx context.Context, req *v1.ListEventsRequest) (*v1.ListEventsResponse, error) {
	if s.Fleet.Router != nil {
		if reply, err := s.listOnHost(ctx, req); reply != nil || err != nil {
			return reply, err
		}
	}
	if _, err := s.storedSession(ctx, req.SessionId); err != nil {
		return nil, err
	}
	if callOf(ctx).passed != nil {
		if _, err := s.Engine.Get(ctx, "", req.SessionId); err != nil {
			return nil, err
		}
	}
	call := callOf(ctx)
	page, err := s.Journal.List(ctx, journal.Query{
		Session: req.SessionId, Offset: req.Offset, Kinds: req.Kinds, Limit: pageSize(req.PageSize), Last: int(min(req.Last, maxPageSize)), Budget: call.limits.events,
	})
	call.replySent = page.Release
	return &v1.ListEventsResponse{Events: page.Events, NextOffset: page.Next}, err
}

func (s eventService) FollowEvents(req *v1.FollowEventsRequest, out grpc.ServerStreamingServer[v1.FollowEventsResponse]) error {
	ctx := out.Context()
	if _, err := s.storedSession(ctx, req.SessionId); err != nil {
		return err
	}
	if s.Fleet.Router != nil {
		return s.followInFleet(ctx, req, out.Send)
	} else if callOf(ctx).passed == nil {
		return s.follow(ctx, req, out.Send)
	}
	// The replica takes it up again at the session's next host.
	target, err := s.Engine.Get(ctx, "", req.SessionId)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(target.Context(), func() {
		if target.HasMoved() {
			cancel()
		}
	})()
	if err = s.follow(ctx, req, out.Send); err != nil && target.HasMoved() {
		return context.Cause(target.Context())
	}
	return err
}

func (s eventService) follow(ctx context.Context, req *v1.FollowEventsRequest, send func(*v1.FollowEventsResponse) error) error {
	call := callOf(ctx)
	query := journal.Query{Session: req.SessionId, Offset: req.Offset, Kinds: req.Kinds, Limit: pageSize(0), Budget: call.limits.events}
	if req.Live {
		query.Live = s.Journal.Listen(req.SessionId)
		defer query.Live.Close()
	}
	sendLive := func(before uint64) error {
		for _, piece := range query.Live.Take(before) {
			if err := send(&v1.FollowEventsResponse{Live: piece}); err != nil {
				return err
			}
		}
		return nil
	}
	return s.Journal.Follow(ctx, query, func(page journal.Page) error {
		sent := make(chan struct{})
		if page.Release == nil {
			close(sent)
		} else {
			defer page.Release()
		}
		for _, event := range page.Events {
			if err := sendLive(event.Offset); err != nil {
				return err
			}
			if page.Release != nil {
				call.replySent = func() { close(sent) }
			}
			if err := send(&v1.FollowEventsResponse{Event: event}); err != nil {
				return err
			}
		}
		select {
		case <-sent:
			return sendLive(page.Next)
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}
