package client

import (
	"context"
	"errors"
	"io"

	v1 "glovebox/proto/glovebox/v1"
)

// Diff writes the session's patch to w, if detail asks for one, and returns the
// rest of the reply as one message. It asks again while the daemon is away, until
// a part of the patch has been written.
func (s Session) Diff(ctx context.Context, w io.Writer, detail v1.DiffDetail) (*v1.DiffSessionResponse, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var stream v1.SessionService_DiffSessionClient
	var m *v1.DiffSessionResponse
	err := s.Retry(ctx, func() (err error) {
		if stream, err = s.Sessions.DiffSession(ctx, &v1.DiffSessionRequest{SessionId: s.ID, Detail: detail}); err == nil {
			m, err = stream.Recv()
		}
		return err
	})
	whole := &v1.DiffSessionResponse{}
	for ; err == nil; m, err = stream.Recv() {
		if len(m.Patch) > 0 {
			if _, err := w.Write(m.Patch); err != nil {
				return nil, err
			}
		}
		if whole.Files, whole.Summary = append(whole.Files, m.Files...), m.Summary; whole.Summary != nil {
			return whole, nil
		}
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return nil, err
}
