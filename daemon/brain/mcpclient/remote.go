package mcpclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"glovebox/daemon/outbound"
	"glovebox/network/gateway"
	v1 "glovebox/proto/glovebox/v1"
)

// Admit is asked before each request, so a changed ceiling or secret holds from the next.
// Its error is told to the model.
type Admit func(*http.Request) (judge outbound.Judge, secret string, _ error)

// Remote connects to a server's URL.
func Remote(ctx context.Context, spec *v1.McpServer, network gateway.Settings, admit Admit) (*Server, error) {
	s := newServer(spec)
	return s.connect(ctx, remote{s, network, admit})
}

type remote struct {
	*Server
	network gateway.Settings
	admit   Admit
}

func (r remote) transport() mcp.Transport {
	return &mcp.StreamableClientTransport{Endpoint: r.spec.Url, HTTPClient: &http.Client{Transport: r}, MaxRetries: -1, DisableStandaloneSSE: true}
}

func (remote) listen(context.Context) {}
func (remote) close()                 {}

func (r remote) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := r.send(request)
	if err != nil && request.Context().Err() == nil {
		r.fail(err)
	}
	return response, err
}

func (r remote) send(request *http.Request) (*http.Response, error) {
	if err := r.count(0, 1); err != nil {
		return nil, err
	}
	judge, secret, err := r.admit(request)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(request.Context())
	forget := context.AfterFunc(r.life, cancel)
	done := func() { forget(); cancel() }
	request = request.Clone(ctx)
	r.addSecret(request.Header, secret)
	response, err := outbound.Transport(r.network, request.URL, judge).RoundTrip(request)
	if err != nil {
		done()
		return nil, errors.New(gateway.Explain(err))
	}
	response.Body = countedBody{response.Body, r.Server, done}
	switch code := response.StatusCode; {
	case code/100 == 3:
		err = fmt.Errorf("it answered with a redirect (%d), which is not followed: give the URL that it leads to", code)
	case code == http.StatusUnauthorized || code == http.StatusForbidden:
		// Such an answer may quote a part of the secret, which no mask would find.
		err = fmt.Errorf("it answered %d: give it a secret that it accepts", code)
	case code >= http.StatusInternalServerError || code == http.StatusTooManyRequests:
		err = fmt.Errorf("it answered %d", code)
	default:
		return response, nil
	}
	response.Body.Close()
	return nil, err
}

func (r remote) addSecret(h http.Header, secret string) {
	if secret == "" {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Contains(r.secrets, secret) {
		r.secrets = append(r.secrets, secret)
	}
	if r.spec.Header != "" {
		h.Set(r.spec.Header, secret)
	} else {
		h.Set("Authorization", "Bearer "+secret)
	}
}

type countedBody struct {
	io.ReadCloser
	server *Server
	done   func()
}

func (b countedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if flood := b.server.count(n, 0); flood != nil {
		return 0, flood
	} else if err != nil && !errors.Is(err, io.EOF) {
		err = errors.New(gateway.Explain(err))
	}
	return n, err
}

func (b countedBody) Close() error {
	defer b.done()
	return b.ReadCloser.Close()
}
