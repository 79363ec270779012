package provider

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	v1 "glovebox/proto/glovebox/v1"
	"glovebox/test/modelserver"
)

const (
	messages  = v1.WireFormat_WIRE_FORMAT_MESSAGES
	chat      = v1.WireFormat_WIRE_FORMAT_CHAT_COMPLETIONS
	responses = v1.WireFormat_WIRE_FORMAT_RESPONSES
)

// serve returns a model of a server on loopback.
func serve(t testing.TB, format v1.WireFormat, silence time.Duration, handler http.Handler) Model {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	if format == messages {
		return New(Name{Vendor: "anthropic", Model: "test"}, format, Endpoint{BaseURL: server.URL, silence: silence})
	}
	return New(Name{Vendor: "openai", Model: "test"}, format, Endpoint{BaseURL: server.URL + "/v1", silence: silence})
}

func hello() Request {
	return Request{System: "system", Messages: []Message{{Texts: []string{"hello"}}}, Traits: &Traits{}}
}

func answer(status int, body string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	})
}

func events(lines string) string {
	return "data: " + strings.ReplaceAll(lines, "\n", "\n\ndata: ") + "\n\n"
}

func TestWireFormat(t *testing.T) {
	for _, c := range []struct {
		model, baseURL string
		want           v1.WireFormat
	}{
		{"anthropic:m", "", messages},
		{"openai:m", "", responses},
		{"openai:m", "https://API.openai.com:443/v1/", responses},
		{"openai:m", "https://eu.api.openai.com/v1", responses},
		{"openai:m", "https://api.openai.com.example.com/v1", chat},
		{"openai:m", "http://127.0.0.1:8080/v1", chat},
		{"openai-responses:m", "http://127.0.0.1:8080/v1", responses},
	} {
		if name, err := ParseName(c.model); err != nil || name.WireFormat(c.baseURL) != c.want {
			t.Errorf("%v gave %v, %v", c, name.WireFormat(c.baseURL), err)
		}
	}
	if stored, ok := New(Name{Vendor: "openai", Model: "m"}, v1.WireFormat_WIRE_FORMAT_UNSPECIFIED, Endpoint{}).(chatModel); !ok {
		t.Errorf("a conversation that was stored without a format goes on as %T", stored)
	}
}

func TestPingsAreNotSilence(t *testing.T) {
	const limit = time.Second
	for _, format := range []v1.WireFormat{messages, chat, responses} {
		t.Run(format.String(), func(t *testing.T) {
			t.Parallel()
			thought := make(chan struct{})
			model := serve(t, format, limit, &modelserver.Server{Script: modelserver.InOrder(
				modelserver.Reply{Text: "Done.", Hold: thought, Ping: limit / 50}, modelserver.Reply{Hold: make(chan struct{})})})
			time.AfterFunc(limit*3/2, func() { close(thought) })
			if turn, err := model.Reply(t.Context(), hello()); turn.GetText() != "Done." {
				t.Errorf("with pings: %v, %v", turn, err)
			}
			var failed *Error
			if _, err := model.Reply(t.Context(), hello()); !errors.As(err, &failed) || !failed.Temporary || !strings.Contains(failed.Text, "sent nothing for 1s") {
				t.Errorf("without: %v", err)
			}
		})
	}
}

func TestListedWindows(t *testing.T) {
	for list, want := range map[string]uint64{
		`{"data":[{"id":"other","context_length":1},{"id":"test","context_length":200000}]}`: 200000,
		`{"data":[{"id":"model.gguf","meta":{"n_ctx":8192,"n_ctx_train":131072}}]}`:          8192,
		`{"data":[{"id":"a","max_model_len":1},{"id":"b","max_model_len":2}]}`:               0,
		`{"data":[{"id":"test","max_model_len":null}]}`:                                      0,
		`<html>`: 0,
	} {
		if got, err := serve(t, chat, 0, answer(http.StatusOK, list)).Describe(t.Context()); got.Window != want {
			t.Errorf("%s gave %v, %v", list, got, err)
		}
	}
}

func TestFailuresAreClassified(t *testing.T) {
	for _, c := range []struct {
		format     v1.WireFormat
		status     int
		body, want string
	}{
		{responses, 200, events(`{"type":"error","code":"rate_limit_exceeded","message":"wait"}`), "overloaded"},
		{responses, 200, events(`{"type":"error","error":{"code":"context_length_exceeded","message":"long"}}`), "full"},
		{responses, 200, events(`{"type":"response.failed","response":{"error":{"code":"server_error","message":"oops"}}}`), "temporary"},
		{responses, 200, events(`{"type":"response.failed","response":{"error":{"code":"bio_policy","message":"no"}}}`), "refusal no (bio_policy)"},
		{responses, 429, `{"error":{"code":"insufficient_quota","message":"pay"}}`, "lasting"},
		{responses, 429, `{"error":{"code":"rate_limit_exceeded","message":"Request too large for test"}}`, "full"},
		{chat, 200, events(`{"choices":[{"delta":{},"finish_reason":"insufficient_system_resource"}]}`), "overloaded"},
		{chat, 200, events(`{"choices":[{"delta":{"content":"` + strings.Repeat("x", maxReplyBytes+1) + `"}}]}`), "lasting"},
		{chat, 200, events(`{"choices":[{"delta":{"reasoning":"` + strings.Repeat("<", maxReplyBytes/2) + `"},"finish_reason":"stop"}]}`), "lasting"},
		{chat, 400, `[{"error":{"code":400,"message":"The input exceeds the maximum number of tokens allowed"}}]`, "full"},
		{chat, 503, `<html>`, "overloaded"},
		{chat, 307, ``, "lasting"},
	} {
		turn, err := serve(t, c.format, 0, answer(c.status, c.body)).Reply(t.Context(), hello())
		got := "lasting"
		switch failed := (*Error)(nil); {
		case !errors.As(err, &failed):
			got = turn.GetStopReason() + " " + turn.GetRefusal()
		case failed.ContextFull:
			got = "full"
		case failed.Overloaded:
			got = "overloaded"
		case failed.Temporary:
			got = "temporary"
		}
		if got != c.want {
			t.Errorf("%.200s is %s (%v), want %s", c.body, got, err, c.want)
		}
	}
}

const unknownFields = `{"choices":[{"delta":{"role":"assistant","channel":"final","extra":{"a":1},"reasoning_details":[{"type":"t","index":0,"text":"a"}]}}]}
{"choices":[{"delta":{"content":"Hi","channel":"final","extra":{"b":[2]},"reasoning_details":[{"type":"t","index":0,"text":"a"},{"type":"e","index":0,"data":"x"},{"type":"e","index":0,"data":"y"}]}}]}
{"choices":[{"delta":{"extra":null,"tool_calls":[{"id":"c","mine":true,"function":{"name":"bash","arguments":"{}"}}]},"finish_reason":"stop"}]}`

func TestUnknownFieldsAreJoinedAndEchoed(t *testing.T) {
	turn, err := serve(t, chat, 0, answer(http.StatusOK, events(unknownFields))).Reply(t.Context(), hello())
	if err != nil {
		t.Fatal(err)
	}
	const want = "map[channel:final content:Hi extra:map[a:1 b:[2]] " +
		"reasoning_details:[map[index:0 text:aa type:t] map[data:x index:0 type:e] map[data:y index:0 type:e]] role:assistant " +
		"tool_calls:[map[function:map[arguments:{} name:bash] id:c mine:true type:function]]]"
	if got, err := assistantMessage(turn); fmt.Sprint(got) != want {
		t.Errorf("got %v, %v", got, err)
	}
}

// Whatever a server streams, a turn can be journaled and sent back.
func FuzzStreams(f *testing.F) {
	f.Add(unknownFields)
	f.Add(`{"type":"response.output_item.done","item":{"type":"function_call","call_id":"c","name":"bash","arguments":"{"}}
{"type":"response.completed","response":{"usage":{"input_tokens":-1,"output_tokens":5,"input_tokens_details":{"cached_tokens":9}}}}`)
	var body atomic.Value
	handler := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body.Load()) })
	models := []Model{serve(f, chat, 0, handler), serve(f, responses, 0, handler)}
	f.Fuzz(func(t *testing.T, lines string) {
		body.Store(events(lines))
		for _, model := range models {
			r := hello()
			turn, err := model.Reply(t.Context(), r)
			if err != nil {
				continue
			}
			if _, err := proto.Marshal(turn); err != nil || len(turn.GetToolCalls()) > 0 != (turn.GetStopReason() == StopToolUse) {
				t.Fatalf("got %v, %v", turn, err)
			}
			r.Messages = append(r.Messages, Message{Turn: turn}, Message{Texts: []string{"more"}})
			if _, err := model.Reply(t.Context(), r); err != nil {
				t.Fatalf("%v cannot be sent back: %v", turn, err)
			}
		}
	})
}
