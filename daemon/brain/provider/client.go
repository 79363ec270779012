package provider

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"time"
)

// maxSilence is how long a server may send nothing. A local model can take
// minutes to read a long prompt.
const maxSilence = 10 * time.Minute

// client follows no redirect, which would carry the key's header elsewhere.
func (e Endpoint) client() *http.Client {
	return &http.Client{
		Transport:     silenceLimit(cmp.Or(e.silence, maxSilence)),
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// silenceLimit ends a request when no byte has come for that long. Events will
// not do: a thinking model sends only pings, which the decoders hide.
type silenceLimit time.Duration

func (s silenceLimit) RoundTrip(r *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(r.Context())
	body := &timedBody{ctx: ctx, cancel: cancel, limit: time.Duration(s)}
	body.timer = time.AfterFunc(body.limit, func() { cancel(fmt.Errorf("the server sent nothing for %s", body.limit)) })
	response, err := http.DefaultTransport.RoundTrip(r.WithContext(ctx))
	if err != nil {
		defer body.stop()
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	body.timer.Reset(body.limit)
	body.ReadCloser, response.Body = response.Body, body
	return response, nil
}

type timedBody struct {
	io.ReadCloser
	ctx    context.Context
	cancel context.CancelCauseFunc
	limit  time.Duration
	timer  *time.Timer
}

func (b *timedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		return n, cmp.Or(context.Cause(b.ctx), err)
	}
	b.timer.Reset(b.limit)
	return n, nil
}

func (b *timedBody) Close() error {
	defer b.stop()
	return b.ReadCloser.Close()
}

func (b *timedBody) stop() {
	b.timer.Stop()
	b.cancel(nil)
}
