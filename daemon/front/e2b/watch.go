package e2b

import (
	"context"
	"errors"
	"io"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	v1 "glovebox/proto/glovebox/v1"
)

func (h *Handler) serveWatches() {
	streamOut(h, fileService+"WatchDir", call.streamChanges)
	unary(h, fileService+"CreateWatcher", h.watches.create)
	unary(h, fileService+"GetWatcherEvents", h.watches.poll)
	unary(h, fileService+"RemoveWatcher", h.watches.remove)
}

type watchRequest struct {
	Path         string `json:"path"`
	Recursive    bool   `json:"recursive"`
	IncludeEntry bool   `json:"includeEntry"`
	// NetworkMounts lifts a refusal that the guest never makes.
	NetworkMounts bool `json:"allowNetworkMounts"`
}

type change struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Entry *entry `json:"entry,omitempty"`
}

// watchEvent has one of its fields.
type watchEvent struct {
	Start     *empty  `json:"start,omitempty"`
	Change    *change `json:"filesystem,omitempty"`
	KeepAlive *empty  `json:"keepalive,omitempty"`
}

// watch returns once the watch is in place. It lasts as long as ctx, and next
// returns nil when the directory has gone.
func (c call) watch(ctx context.Context, req *watchRequest) (next func() (*change, error), err error) {
	stream, err := c.API.Files.WatchFiles(ctx, &v1.WatchFilesRequest{SessionId: c.Id, User: fileUser(c.user), Path: c.resolve(req.Path), Recursive: req.Recursive})
	if err == nil {
		_, err = stream.Recv()
	}
	if err != nil {
		return nil, err
	}
	return func() (*change, error) {
		m, err := stream.Recv()
		switch {
		case errors.Is(err, io.EOF):
			return nil, nil
		case status.Code(err) == codes.Unavailable:
			return nil, status.Errorf(codes.Aborted, "the watch ended, as watches do at a pause, a fork or a restart, so start another (%s)", status.Convert(err).Message())
		case err != nil:
			return nil, err
		}
		return &change{Name: m.Name, Type: strings.Replace(m.Change.String(), "FILE_CHANGE_", "EVENT_TYPE_", 1)}, nil
	}, nil
}

// addEntry describes the changed file, if the watch asks for that and it is still there.
func (c call) addEntry(ctx context.Context, req *watchRequest, seen *change) {
	if !req.IncludeEntry || seen.Type == "EVENT_TYPE_REMOVE" || seen.Type == "EVENT_TYPE_RENAME" {
		return
	}
	if found, err := c.stat(ctx, &pathRequest{c.resolve(req.Path) + "/" + seen.Name}); err == nil {
		seen.Entry = found.Entry
	}
}

func (c call) streamChanges(ctx context.Context, req *watchRequest, send func(*watchEvent) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	next, err := c.watch(ctx, req)
	if err == nil {
		err = send(&watchEvent{Start: &empty{}})
	}
	if err != nil {
		return err
	}
	return relay(ctx, func() (*watchEvent, error) {
		seen, err := next()
		if seen == nil {
			return nil, err
		}
		c.addEntry(ctx, req, seen)
		return &watchEvent{Change: seen}, nil
	}, send, c.keepAlive, &watchEvent{KeepAlive: &empty{}})
}
