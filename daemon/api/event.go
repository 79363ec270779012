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
	if _, err := s.storedSession(ctx, req.SessionId); err != nil {
		return nil, err
	}
	call := callOf(ctx)
	page, err := s.Journal.List(ctx, journal.Query{
		Session: req.SessionId, Offset: req.Offset, Kinds: req.Kinds, Limit: pageSize(req.PageSize), Last: int(min(req.Last, maxPageSize)), Budget: call.limits.events,
	})
	call.replySent = page.Release
	return &v1.ListEventsResponse{Events: page.Events, NextOffset: page.Next}, err
}

func (s eventService) FollowEvents(req *v1.FollowEventsRequest, out grpc.ServerStreamingServer[v1.FollowEventsResponse]) error {
	ctx, call := out.Context(), callOf(out.Context())
	if _, err := s.storedSession(ctx, req.SessionId); err != nil {
		return err
	}
	query := journal.Query{Session: req.SessionId, Offset: req.Offset, Kinds: req.Kinds, Limit: pageSize(0), Budget: call.limits.events}
	if req.Live {
		query.Live = s.Journal.Listen(req.SessionId)
		defer query.Live.Close()
	}
	sendLive := func(before uint64) error {
		for _, piece := range query.Live.Take(before) {
			if err := out.Send(&v1.FollowEventsResponse{Live: piece}); err != nil {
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
			if err := out.Send(&v1.FollowEventsResponse{Event: event}); err != nil {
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
