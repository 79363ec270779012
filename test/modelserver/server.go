// Package modelserver is a scripted model for tests. It speaks the streaming
// wire formats of Anthropic Messages, OpenAI Responses and chat completions,
// shares no code with their SDKs, and rejects requests that break their rules.
//
// A model's name chooses the rules that only some services have:
//
//	gpt-4*         Responses: refuses all that has to do with reasoning
//	gpt-5*         chat: refuses max_tokens
//	gpt-6*         chat: refuses tools
//	gemini*        chat: wants extra_content back on a turn's first call
//	deepseek*      chat: wants reasoning_content back, even when empty, and refuses pictures
//	*text-only*    refuses pictures
//	anthropic/*    chat: OpenRouter, which wants reasoning_details back, and caches only what is marked
//	*haiku-4*      Messages: refuses adaptive thinking and effort
package modelserver

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// Call is a tool call. An empty ID is filled in.
type Call struct{ ID, Tool, Input string }

// Bash returns a call of the shell.
func Bash(command string) Call {
	return Call{Tool: "bash", Input: string(marshal(object{"command": command}))}
}

// Edit returns a call of the text editor.
func Edit(arguments map[string]any) Call {
	return Call{Tool: "str_replace_based_edit_tool", Input: string(marshal(arguments))}
}

// Reply is one answer of the server.
type Reply struct {
	Thinking, Text string
	Calls          []Call
	// Interleaved puts an empty text between Anthropic's thinking blocks.
	Interleaved bool
	// Refusal is the reason of a refusal.
	Refusal string
	// Stop is the stop reason in Anthropic's words. Empty follows from the rest.
	Stop string
	// Tokens is the reply's length, by default 10. One over the request's limit is cut off.
	Tokens int
	// Status, when set, answers with this HTTP error and the message Text.
	Status     int
	RetryAfter string
	// Break spoils the stream before its stop reason: "drop" aborts the
	// connection, "end" ends the body cleanly, and "error" sends an error event.
	Break string
	// Hold, when set, keeps back the end of the stream until it is closed.
	Hold <-chan struct{}
	// Ping, when set, is the time between pings during Hold.
	Ping time.Duration
	// NoUsage leaves usage out of a reply in OpenAI's formats, as some servers do.
	NoUsage bool
}

// Result is a tool result that the client sent.
type Result struct {
	CallID, Output string
	IsError        bool
}

// Request is a request that kept the rules.
type Request struct {
	Model, System, Effort string
	// Tokens is the prompt's length, and MaxOutput the limit on the reply, if any.
	Tokens, MaxOutput int
	// Turn counts the assistant messages.
	Turn int
	// Texts and Results are those of the whole conversation.
	Texts    []string
	Results  []Result
	Pictures [][]byte
	// Tools lacks those that Anthropic knows by their types.
	Tools []Tool
	Body  []byte
}

// Script chooses a reply. Calls of it do not overlap.
type Script func(Request) Reply

var exhausted = Reply{Status: http.StatusBadRequest, Text: "the script has no more replies"}

// InOrder gives each reply once.
func InOrder(replies ...Reply) Script {
	return func(Request) (next Reply) {
		if len(replies) == 0 {
			return exhausted
		}
		next, replies = replies[0], replies[1:]
		return next
	}
}

// ByTurn gives the reply that the conversation has reached, so a client that
// asks again gets the same one.
func ByTurn(replies ...Reply) Script {
	return func(r Request) Reply {
		if r.Turn >= len(replies) {
			return exhausted
		}
		return replies[r.Turn]
	}
}

// Server is an http.Handler for /v1/messages, /v1/responses,
// /v1/chat/completions and /v1/models.
type Server struct {
	Key    string
	Script Script
	// Window, when set, is the longest conversation, in bytes of JSON.
	Window int
	// WindowTokens, when set, is the window that /v1/models reports. A longer
	// prompt is rejected, in words that no client knows.
	WindowTokens int
	// Ollama reports no window, and silently cuts a chat that is over WindowTokens.
	Ollama bool
	// Unverified refuses reasoning summaries, as OpenAI does to such an account.
	Unverified bool

	mu       sync.Mutex
	requests []Request
	rejected []string
	serial   int
	thoughts map[string]string // by the id of the turn's first call
	cached   map[string]bool   // prefixes of conversations
	paused   bool
}

// Requests returns the requests that were given to the script.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// Rejected returns the rule that each malformed request broke.
func (s *Server) Rejected() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.rejected)
}

// dialect is one request in one wire format.
type dialect interface {
	key(http.Header) string
	parse(s *Server, h http.Header, body []byte) (Request, error)
	tooLong() object
	failure(status int, message string) object
	begin(out *events, reply Reply)
	ping(out *events)
	overloaded(out *events)
	end(out *events, reply Reply)
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodGet && strings.HasPrefix(r.URL.Path, "/v1/models") {
		s.describe(w, r)
		return
	}
	var d dialect
	switch r.Method + " " + r.URL.Path {
	case "POST /v1/responses":
		d = &responses{}
	case "POST /v1/messages":
		d = &messages{}
	case "POST /v1/chat/completions":
		d = &chat{}
	default:
		http.NotFound(w, r)
		return
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 32<<20))
	if err != nil {
		return
	}
	reply, refusal := s.decide(d, r.Header, body)
	if refusal != nil {
		if reply.RetryAfter != "" {
			w.Header().Set("Retry-After", reply.RetryAfter)
		}
		sendJSON(w, reply.Status, refusal)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	out := &events{w}
	d.begin(out, reply)
	for pings := time.Tick(reply.Ping); reply.Hold != nil; {
		select {
		case <-pings:
			d.ping(out)
		case <-reply.Hold:
			reply.Hold = nil
		case <-r.Context().Done():
			return
		}
	}
	switch reply.Break {
	case "drop":
		panic(http.ErrAbortHandler)
	case "error":
		d.overloaded(out)
	case "":
		d.end(out, reply)
	}
}

func (s *Server) decide(d dialect, h http.Header, body []byte) (reply Reply, refusal object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.thoughts == nil {
		s.thoughts, s.cached = map[string]string{}, map[string]bool{}
	}
	if key := d.key(h); key != s.Key {
		return Reply{Status: http.StatusUnauthorized}, d.failure(http.StatusUnauthorized, "incorrect key: "+key)
	}
	request, err := d.parse(s, h, body)
	if u := (unsupported{}); errors.As(err, &u) {
		return Reply{Status: http.StatusBadRequest}, u.body()
	}
	if err == nil && s.WindowTokens > 0 && request.Tokens > s.WindowTokens {
		err = fmt.Errorf("%d is more than this model holds", request.Tokens)
	}
	if err != nil {
		s.rejected = append(s.rejected, err.Error())
		return Reply{Status: http.StatusBadRequest}, d.failure(http.StatusBadRequest, err.Error())
	}
	if s.Window > 0 && len(body) > s.Window {
		return Reply{Status: http.StatusBadRequest}, d.tooLong()
	}
	request.Body = body
	s.requests = append(s.requests, request)
	if reply = s.Script(request); reply.Status != 0 {
		return reply, d.failure(reply.Status, reply.Text)
	}
	reply.Calls = slices.Clone(reply.Calls)
	for i := range reply.Calls {
		if s.serial++; reply.Calls[i].ID == "" {
			reply.Calls[i].ID = fmt.Sprintf("call_%d", s.serial)
		}
	}
	if len(reply.Calls) > 0 {
		s.thoughts[reply.Calls[0].ID] = reply.Thinking
	}
	switch {
	case reply.Stop == "max_tokens" || request.MaxOutput > 0 && reply.Tokens > request.MaxOutput:
		reply.Stop, reply.Tokens = "max_tokens", cmp.Or(request.MaxOutput, 4096)
	case reply.Stop != "":
	case reply.Refusal != "":
		reply.Stop = "refusal"
	case len(reply.Calls) > 0:
		reply.Stop = "tool_use"
	default:
		reply.Stop = "end_turn"
	}
	reply.Tokens = cmp.Or(reply.Tokens, 10)
	s.paused = reply.Stop == "pause_turn"
	return reply, nil
}

type object = map[string]any

func marshal(v any) []byte {
	data, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return data
}

func sendJSON(w http.ResponseWriter, status int, body object) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(marshal(body))
}

// events writes server-sent events.
type events struct{ w http.ResponseWriter }

func (e *events) send(name string, data object) {
	if name != "" {
		_, _ = fmt.Fprintf(e.w, "event: %s\n", name)
	}
	_, _ = fmt.Fprintf(e.w, "data: %s\n\n", marshal(data))
	_ = http.NewResponseController(e.w).Flush()
}

// halves splits text, so that a client has to join deltas.
func halves(text string) []string {
	runes := []rune(text)
	return []string{string(runes[:len(runes)/2]), string(runes[len(runes)/2:])}
}
