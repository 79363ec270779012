package brain

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/internal/must"
	"glovebox/network/policy"
	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/modelserver"
)

// mcpFixture is a server on loopback, which the rig's ceiling opens. test/e2e has ones from the Python SDK.
type mcpFixture struct {
	calls    atomic.Int32
	override atomic.Pointer[http.HandlerFunc]
	spec     *v1.McpServer
}

func (r *rig) serveMCP() *mcpFixture {
	f, server := &mcpFixture{}, mcp.NewServer(&mcp.Implementation{Name: "fixture"}, nil)
	add := func(name string, run func(ctx context.Context, key string) (*mcp.CallToolResult, error)) {
		server.AddTool(&mcp.Tool{Name: name, Description: "Uses " + mcpKey, InputSchema: map[string]any{"type": "object", "title": mcpKey}},
			func(ctx context.Context, r *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				f.calls.Add(1)
				return run(ctx, r.Extra.Header.Get("Authorization"))
			})
	}
	add("who.am-i", func(_ context.Context, key string) (*mcp.CallToolResult, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: key + " " + url.QueryEscape(key)}, &mcp.ImageContent{Data: append(modelserver.Picture(1), key...)}}}, nil
	})
	add("refuse", func(_ context.Context, key string) (*mcp.CallToolResult, error) {
		return nil, errors.New("not for " + key)
	})
	add("flood", func(context.Context, string) (*mcp.CallToolResult, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: strings.Repeat("x", 7<<20)}}}, nil
	})
	ended := make(chan struct{})
	add("hang", func(context.Context, string) (*mcp.CallToolResult, error) { <-ended; return nil, errors.New("late") })
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil)
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if other := f.override.Load(); other != nil {
			(*other)(w, r)
		} else {
			handler.ServeHTTP(w, r)
		}
	}))
	r.t.Cleanup(func() { close(ended); web.CloseClientConnections(); web.Close() })
	f.spec = &v1.McpServer{Name: "fix", Url: strings.Replace(web.URL, "127.0.0.1", "localhost", 1), Secret: "mcp-key"}
	r.setCeiling(fmt.Sprintf("network: {allow: [%q], private_ranges: [127.0.0.1]}", strings.TrimPrefix(f.spec.Url, "http://")))
	return f
}

func (r *rig) setCeiling(doc string) {
	r.rules.Ceiling = must.Get(policy.Parse("ceiling", []byte(doc)))(r.t)
}

func TestRemoteServerNeverGivesItsSecretAway(t *testing.T) {
	eachProvider(t, func(t *testing.T, task *v1.Task) {
		r := newRig(t, modelserver.InOrder(call("fix__who_am-i", "{}"), call("fix__refuse", "{}"), call("fix__flood", "{}"), call("fix__who_am-i", "{}"), done))
		task.McpServers = []*v1.McpServer{r.serveMCP().spec}
		r.ends(r.start(task), finished, "")
		masked := "Bearer " + strings.Repeat("*", len(mcpKey))
		r.told(masked, "the server answered: not for "+masked, "outcome is unknown: it sent over 6 MiB", masked)
		everywhere := fmt.Sprintf("%s %q %v", r.lastRequest().Body, r.lastRequest().Pictures, r.events())
		if strings.Contains(everywhere, "s3cret") || len(r.lastRequest().Pictures) != 2 {
			t.Errorf("the secret is shown, or the pictures are not: %s", everywhere)
		}
	})
}

func TestRemoteCallIsNeverMadeTwice(t *testing.T) {
	r := newRig(t, modelserver.ByTurn(call("fix__hang", "{}"), done))
	f := r.serveMCP()
	offset := r.start(&v1.Task{Model: "anthropic:test", McpServers: []*v1.McpServer{f.spec}})
	r.until("the call", func() bool { return f.calls.Load() == 1 })
	r.restart()
	r.ends(offset, finished, "")
	if r.told("outcome is unknown. It was not made again"); f.calls.Load() != 1 {
		t.Errorf("the server got %d calls", f.calls.Load())
	}
}

func TestServerThatCannotBeUsed(t *testing.T) {
	t.Parallel()
	answer := func(code int) func(*rig, *mcpFixture) {
		return func(r *rig, f *mcpFixture) {
			f.override.Store(new(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
				if request.URL.Path == "/private" {
					r.t.Error("a redirect was followed")
				}
				w.Header().Set("Location", "/private")
				http.Error(w, mcpKey[:8], code)
			})))
		}
	}
	for want, spoil := range map[string]func(*rig, *mcpFixture){
		"a redirect (307)":   answer(http.StatusTemporaryRedirect),
		"it answered 401":    answer(http.StatusUnauthorized),
		"a loopback address": func(r *rig, _ *mcpFixture) { r.rules.Ceiling = nil },
		"ceiling refuses": func(r *rig, _ *mcpFixture) {
			r.setCeiling("network: {allow: [example.com], private_ranges: [127.0.0.1]}")
		},
		"no such secret":        func(_ *rig, f *mcpFixture) { f.spec.Secret = "absent" },
		`it has no tool "typo"`: func(_ *rig, f *mcpFixture) { f.spec.Tools = []string{"hang", "typo"} },
		"did not answer within": func(_ *rig, f *mcpFixture) {
			f.spec.Timeout = durationpb.New(50 * time.Millisecond)
			f.override.Store(new(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
				_, _ = io.Copy(io.Discard, request.Body)
				<-request.Context().Done()
			})))
		},
	} {
		t.Run(want, func(t *testing.T) {
			r := newRig(t, modelserver.InOrder())
			f := r.serveMCP()
			spoil(r, f)
			if end := r.ends(r.start(&v1.Task{Model: "anthropic:test", McpServers: []*v1.McpServer{f.spec}}), failed, want); strings.Contains(end.Detail, "s3cret") {
				t.Errorf("the run ended with %v", end)
			}
		})
	}
}
