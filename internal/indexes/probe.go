package indexes

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
)

const (
	maxPage      = 8 << 20
	maxRedirects = 5
)

// followLink fetches an index's page for a well-known package, and records the
// host of the file that link finds there, and of its redirects.
func (s *toolFindings) followLink(ctx context.Context, page *url.URL, accept, role string, link func([]byte) string) {
	if s.Transport == nil {
		return
	}
	if body, at := s.fetch(ctx, page, accept, role); at != nil {
		if raw := link(body); raw != "" {
			if file, err := at.Parse(raw); err == nil {
				s.add(file.String(), index{role: role, learned: true})
				s.fetch(ctx, file, "", role)
				return
			}
		}
	}
	s.noFileHost(page)
}

func (s *toolFindings) noFileHost(index *url.URL) {
	s.note("%s did not show where its files are: if an install is refused, `glovebox policy suggest` names the host", index.Host)
}

// fetch records every host that u redirects to. If it ends in success it returns
// the last URL, and the body if accept is set.
func (s *toolFindings) fetch(ctx context.Context, u *url.URL, accept, role string) ([]byte, *url.URL) {
	if s.Transport == nil {
		return nil, nil
	}
	client := &http.Client{Transport: s.Transport, Timeout: probeTimeout, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if len(via) > maxRedirects {
			return errors.New("too many redirects")
		}
		s.add(next.URL.String(), index{role: role, learned: true})
		return nil
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return nil, nil
	}
	if accept != "" {
		request.Header.Set("Accept", accept)
	}
	reply, err := client.Do(request)
	if err != nil {
		// The outer error repeats the URL, which may hold a token.
		s.note("could not ask %s: %v", u.Host, errors.Unwrap(err))
		return nil, nil
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return nil, nil
	}
	var body []byte
	if accept != "" {
		// A page that is cut short still has links.
		body, _ = io.ReadAll(io.LimitReader(reply.Body, maxPage))
	}
	return body, reply.Request.URL
}
