package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"glovebox/internal/client"
)

// overHTTP is a way to call for Connect's own client, with JSON on HTTP/1.1.
func overHTTP(web *http.Client) firstReply {
	return func(ctx context.Context, m protoreflect.MethodDescriptor, message *dynamicpb.Message) (reply *dynamicpb.Message, err error) {
		c := connect.NewClient[dynamicpb.Message, dynamicpb.Message](web, fmt.Sprintf("http://%s/%s/%s", servedHTTP, m.Parent().FullName(), m.Name()),
			connect.WithProtoJSON(), connect.WithResponseInitializer(func(_ connect.Spec, into any) error {
				*into.(*dynamicpb.Message) = *dynamicpb.NewMessage(m.Output())
				return nil
			}))
		req := connect.NewRequest(message)
		headers, _ := metadata.FromOutgoingContext(ctx)
		for name, values := range headers {
			req.Header().Set(name, values[0])
		}
		if m.IsStreamingClient() || m.IsStreamingServer() {
			var stream *connect.ServerStreamForClient[dynamicpb.Message]
			if stream, err = c.CallServerStream(ctx, req); err == nil && stream.Receive() {
				return stream.Msg(), nil
			} else if err == nil {
				err = stream.Err()
			}
		} else if response, failure := c.CallUnary(ctx, req); failure == nil {
			return response.Msg, nil
		} else {
			err = failure
		}
		if refusal, ok := errors.AsType[*connect.Error](err); ok {
			err = status.Error(codes.Code(refusal.Code()), refusal.Message())
		}
		return dynamicpb.NewMessage(m.Output()), err
	}
}

// testCurl uses the forms that need no client library.
func testCurl(t *testing.T, s *served, key string, session client.Session) {
	curl := func(want, method string, args ...string) {
		t.Helper()
		args = append([]string{"-sS", "-w", " %{http_code}", "-H", "Authorization: Bearer " + key, "http://" + servedHTTP + "/glovebox.v1." + method}, args...)
		r := s.h.StartCmd(s.h.Program("curl", args...)).Wait()
		// Protobuf's JSON varies its spaces on purpose.
		got := strings.NewReplacer(", ", ",", ": ", ":").Replace(r.Stdout)
		for part := range strings.SplitSeq(want, "…") {
			var found bool
			if _, got, found = strings.Cut(got, part); !found {
				t.Errorf("%s: want %q: %.2000s", method, want, r)
				return
			}
		}
	}
	in := `{"sessionId": "` + session.ID + `", `
	curl(`{"sessions":[{"id":"`+session.ID+`"… 200`, "SessionService/ListSessions", "--json", "{}")
	curl(`"invalid_argument"…unknown field \"pagesize\"…"INVALID"… 400`, "SessionService/ListSessions", "--json", `{"pagesize": 1}`)
	curl(`"not_found"…"SESSION_NOT_FOUND"… 404`, "SessionService/GetSession", "--json", `{"session_id": "none"}`)
	curl(`Content-Type:application/json… 400`, "SessionService/ListSessions", "--data", "{}")
	curl(`takes a POST… 400`, "SessionService/ListSessions")
	curl(`has no method… 501`, "SessionService/Nothing", "--json", "{}")
	curl(`has no method… 501`, "../glovebox.front.v1.FrontService/GetMetrics", "--json", "{}", "--request-target", "/glovebox.front.v1.FrontService/GetMetrics")
	curl(`"resource_exhausted"… 429`, "SessionService/ListSessions", "--json", "@"+s.h.WriteFile("large.json", strings.Repeat(" ", 8<<20)+"{}"))

	upload := "FileService/WriteFile?message=" + url.QueryEscape(in+`"path": "uploaded"}`)
	file := s.h.WriteFile("upload", strings.Repeat("x", 1<<20))
	curl(`"size":"1048576"… 200`, upload, "-T", file)
	// An upload that is cut short changes nothing.
	curl(" 000", upload, "-T", file, "-H", "Content-Length: 2000000", "-H", "Expect:", "--max-time", "1")
	curl(`"not_found"… 404`, "FileService/WriteFile?message="+url.QueryEscape(`{"sessionId": "none"}`), "-T", file)
	curl(`{"process":…`+"}\n"+`{"output":…"data":"MTA0ODU3Ngo="…`+"}\n"+`{"exit":{}}`+"\n 200", "ProcessService/AttachProcess",
		"--json", in+`"spec": {"argv": ["stat", "-c%s", "uploaded"]}}`)
	curl(`"not_found"…ENOENT… 404`, "FileService/ReadFile", "--json", in+`"path": "absent"}`)

	follow := s.h.StartCmd(s.h.Program("curl", "-sSN", "-H", "Authorization: Bearer "+key, "--json", in+`"offset": 0}`, "http://"+servedHTTP+"/glovebox.v1.EventService/FollowEvents"))
	follow.WaitFor(`"event"`)
	s.h.MustRun("key", "revoke", key)
	if r := follow.Wait(); !strings.Contains(r.Stdout, "\n"+`{"error":{"code":"unauthenticated"`) {
		t.Errorf("a stream whose key was revoked: %s", r)
	}
}
