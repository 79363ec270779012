package client

import (
	"context"
	"time"

	v1 "glovebox/proto/glovebox/v1"
)

// killTimeout bounds Kill, which no signal cancels.
const killTimeout = time.Minute

// Session is a client and one session's id.
type Session struct {
	*Client
	ID string
}

// Session makes no call.
func (c *Client) Session(id string) Session { return Session{c, id} }

// ListSessions returns every page.
func (c *Client) ListSessions(ctx context.Context, request *v1.ListSessionsRequest) (all []*v1.Session, _ error) {
	for {
		page, err := c.Sessions.ListSessions(ctx, request)
		if err != nil {
			return nil, err
		}
		all = append(all, page.Sessions...)
		if request.PageToken = page.NextPageToken; request.PageToken == "" {
			return all, nil
		}
	}
}

// Info returns the session's record.
func (s Session) Info(ctx context.Context) (*v1.Session, error) {
	reply, err := s.Sessions.GetSession(ctx, &v1.GetSessionRequest{SessionId: s.ID})
	return reply.GetSession(), err
}

// Kill destroys the session, through a restart of the daemon too.
func (s Session) Kill() error {
	ctx, cancel := context.WithTimeout(context.Background(), killTimeout)
	defer cancel()
	return s.Retry(ctx, func() error {
		_, err := s.Sessions.KillSession(ctx, &v1.KillSessionRequest{SessionId: s.ID})
		return err
	})
}

// WatchSessions calls fn with the tenant's sessions and approvals, and then with
// each change, until fn fails. After a restart of the daemon it begins again.
func (c *Client) WatchSessions(ctx context.Context, fn func(*v1.WatchSessionsResponse) error) error {
	return c.retryStream(ctx, func(progress func()) error {
		stream, err := c.Sessions.WatchSessions(ctx, &v1.WatchSessionsRequest{})
		for err == nil {
			var change *v1.WatchSessionsResponse
			if change, err = stream.Recv(); err == nil {
				progress()
				err = fn(change)
			}
		}
		return err
	})
}
