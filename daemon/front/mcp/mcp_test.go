package mcp

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/grpc"

	"glovebox/daemon/front/tenants"
	"glovebox/internal/client"
	"glovebox/internal/must"
	v1 "glovebox/proto/glovebox/v1"
)

// slowAPI admits every key, and holds each tool call until it is finished or
// cancelled. test/e2e shows that a cancelled call's command is killed.
type slowAPI struct {
	client.Conn
	started chan context.Context
	finish  chan struct{}
}

func alone(*http.Request, []byte) {}

func newSlowAPI() slowAPI {
	return slowAPI{started: make(chan context.Context, 10), finish: make(chan struct{})}
}

func (a slowAPI) table() *tenants.Table {
	return tenants.NewTable(a, func() (client.Conn, error) { return a, nil })
}

func (a slowAPI) Invoke(ctx context.Context, _ string, _, reply any, _ ...grpc.CallOption) error {
	call, ok := reply.(*v1.CallToolResponse)
	if !ok {
		return nil
	}
	a.started <- ctx
	select {
	case <-a.finish:
		call.Result = &v1.ToolResult{Output: "finished"}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// oldClient speaks the 2025 protocol, and never closes a POST itself.
type oldClient struct {
	t            *testing.T
	url, key, id string
}

func (c oldClient) post(body string) (status int, id, reply string) {
	request, _ := http.NewRequestWithContext(c.t.Context(), http.MethodPost, c.url, strings.NewReader(body))
	request.Header = http.Header{
		"Authorization": {"Bearer " + c.key}, "Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"},
		"Mcp-Protocol-Version": {"2025-06-18"}, "Mcp-Session-Id": {c.id},
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, "", err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, response.Header.Get("Mcp-Session-Id"), string(text)
}

func (c oldClient) connect() oldClient {
	_, c.id, _ = c.post(`{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}`)
	return c
}

// call returns the context that the API got, and the reply to come.
func (c oldClient) call(api slowAPI) (context.Context, <-chan string) {
	replies := make(chan string, 1)
	go func() {
		_, _, reply := c.post(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"bash","arguments":{"command":"sleep 600"}}}`)
		replies <- reply
	}()
	return <-api.started, replies
}

func (c oldClient) cancel(id string) {
	c.post(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":` + id + `,"reason":"timed out"}}`)
}

func serve(t *testing.T, api slowAPI) string {
	server := httptest.NewServer(NewHandler(api.table(), alone))
	t.Cleanup(server.Close)
	return server.URL + "/mcp/one"
}

func TestCancelWithThePostLeftOpen(t *testing.T) {
	t.Parallel()
	api := newSlowAPI()
	bare := oldClient{t: t, url: serve(t, api), key: "key"}
	client, sibling := bare.connect(), bare.connect()
	running, ended := client.call(api)
	_, siblingReply := sibling.call(api)
	_, firstBare := bare.call(api)
	_, secondBare := bare.call(api)

	otherKey, otherSession := client, client
	otherKey.key, otherSession.url = "other", client.url+"2"
	for _, c := range []oldClient{otherKey, otherSession, bare} {
		c.cancel("1")
	}
	for _, id := range []string{`2`, `"1"`, `{}`, `[1]`, `null`} {
		client.cancel(id)
	}
	if running.Err() != nil {
		t.Fatal("the call was ended by a cancellation that was not for it")
	}
	if client.cancel("1"); running.Err() == nil {
		t.Fatal("the call goes on after notifications/cancelled")
	}
	<-ended
	close(api.finish)
	for _, replies := range []<-chan string{siblingReply, firstBare, secondBare} {
		if reply := <-replies; !strings.Contains(reply, "finished") {
			t.Errorf("another client's call with the same id gave %q", reply)
		}
	}
}

func TestBadBodies(t *testing.T) {
	t.Parallel()
	client := oldClient{t: t, url: serve(t, newSlowAPI()), key: "key"}
	for body, want := range map[string]int{"{": http.StatusBadRequest, strings.Repeat(" ", maxBody+1): http.StatusRequestEntityTooLarge} {
		if got, _, reply := client.post(body); got != want {
			t.Errorf("%d bytes gave %d %s, want %d", len(body), got, reply, want)
		}
	}
}

func TestBodiesCountAgainstTheirTenant(t *testing.T) {
	t.Parallel()
	table := newSlowAPI().table()
	server := httptest.NewServer(NewHandler(table, alone))
	defer server.Close()
	tenant, _, err := table.Admit(t.Context())
	must.Do(t, err)
	others, client := tenant.NewHold(), oldClient{t: t, url: server.URL + "/mcp/one", key: "key"}
	must.Do(t, others.Add(256<<20))
	if got, _, reply := client.post("{"); got != http.StatusTooManyRequests {
		t.Errorf("with no room, a request got %d %s", got, reply)
	}
	others.Release()
	if got, _, reply := client.post("{"); got != http.StatusBadRequest {
		t.Errorf("with room, it got %d %s", got, reply)
	}
}

func TestProgress(t *testing.T) {
	t.Parallel()
	for name, transport := range map[string]func(*testing.T, slowAPI) sdk.Transport{
		"HTTP": func(t *testing.T, api slowAPI) sdk.Transport {
			handler := NewHandler(api.table(), alone)
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				r.Header.Set("Authorization", "Bearer key")
				handler.ServeHTTP(w, r)
			}))
			t.Cleanup(server.Close)
			return &sdk.StreamableClientTransport{Endpoint: server.URL + "/mcp/one"}
		},
		"stdio": func(t *testing.T, api slowAPI) sdk.Transport {
			in, requests := io.Pipe()
			replies, out := io.Pipe()
			session := func(context.Context) (string, error) { return "one", nil }
			go func() {
				_ = ServeStdio(t.Context(), Stdio{Agent: v1.NewAgentServiceClient(api), Session: session, In: in, Out: out})
			}()
			return &sdk.IOTransport{Reader: replies, Writer: requests}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
			defer cancel()
			api := newSlowAPI()
			client, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, &sdk.ClientOptions{
				ProgressNotificationHandler: func(_ context.Context, r *sdk.ProgressNotificationClientRequest) {
					if r.Params.ProgressToken == "token" && r.Params.Progress > 0 {
						api.finish <- struct{}{}
					}
				},
			}).Connect(ctx, transport(t, api), nil)
			if err != nil {
				t.Fatal(err)
			}
			defer client.Close()
			params := &sdk.CallToolParams{Name: "bash", Meta: sdk.Meta{"progressToken": "token"}}
			if result, err := client.CallTool(ctx, params); err != nil || result.IsError {
				t.Errorf("a call that ends at its first progress gave %v, %v", result, err)
			}
		})
	}
}
