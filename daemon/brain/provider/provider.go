// Package provider gets one reply from a model. Providers keep nothing between
// calls: the whole conversation comes with each request.
package provider

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	v1 "glovebox/proto/glovebox/v1"
)

// Stop reasons that the loop acts on. Every provider maps its own onto these.
const (
	StopEndTurn     = "end_turn"
	StopSequence    = "stop_sequence"
	StopToolUse     = "tool_use"
	StopMaxTokens   = "max_tokens"
	StopPause       = "pause_turn"
	StopRefusal     = "refusal"
	StopContextFull = "model_context_window_exceeded"
	StopBadSchema   = "schema_enforcement_failed"
	StopEmpty       = "empty_reply"
)

// Model is one provider's model. Each method makes one attempt, and fails with
// an *Error.
type Model interface {
	// Describe asks the server about the model. Its result holds even with an
	// error: it is then what can be assumed.
	Describe(ctx context.Context) (Traits, error)
	// Reply returns a turn, which has tool calls only if it stops with StopToolUse.
	Reply(ctx context.Context, r Request) (*v1.ModelTurn, error)
}

// Traits is what is known of a model. A limit of zero is not known.
type Traits struct {
	// Window and MaxOutput are the longest conversation and reply, in tokens.
	Window, MaxOutput uint64

	adaptiveThinking bool
	// refused are the optional parameters that the server has turned down.
	refused []string
}

// Request is a conversation.
type Request struct {
	System   string
	Messages []Message
	// Turn counts the task's earlier replies, summarized ones too.
	Turn int
	// CacheKey is the same for requests that extend one another.
	CacheKey string

	// Effort and MaxOutput are the task's choices, if it made any.
	Effort    string
	MaxOutput uint64
	// Traits is required. Reply adds what it learns.
	Traits *Traits
}

// Size is about the conversation's length in bytes.
func (r Request) Size() int {
	size := len(r.System)
	for _, m := range r.Messages {
		size += len(m.Turn.GetText()) + len(m.Turn.GetThinking())
		for _, call := range m.Turn.GetToolCalls() {
			size += len(call.GetInput())
		}
		for _, result := range m.Results {
			size += len(result.GetOutput())
		}
		for _, text := range m.Texts {
			size += len(text)
		}
	}
	return size
}

// Message is a reply of the model, or else what it is told next: the results
// of that reply's calls, and then texts.
type Message struct {
	Turn    *v1.ModelTurn
	Results []*v1.ToolResult
	Texts   []string
}

// Endpoint says where a provider is and how to authenticate.
type Endpoint struct {
	// BaseURL is empty for the provider's own service.
	BaseURL string
	Key     string
	// Bearer sends an Anthropic key as a bearer token.
	Bearer bool

	// silence replaces maxSilence in tests.
	silence time.Duration
}

// Format keeps the key, and any password in the URL, out of every message.
func (Endpoint) Format(f fmt.State, _ rune) { _, _ = f.Write([]byte("[endpoint]")) }

// A reply must fit in one event, beside the provider's own form of it, which
// JSON's escapes can make several times as long.
const (
	maxReplyBytes = 1 << 20
	maxTurnBytes  = 3 << 20
)

// finish makes a turn fit for the journal, and sets apart one that ended with
// nothing to say or do.
func (e Endpoint) finish(turn *v1.ModelTurn) (*v1.ModelTurn, error) {
	turn.Refusal = e.quote(turn.GetRefusal())
	if proto.Size(turn) > maxTurnBytes {
		return nil, &Error{Text: errTooLong.Error(), Usage: turn.GetUsage()}
	}
	ended := slices.Contains([]string{StopEndTurn, StopSequence, StopToolUse}, turn.GetStopReason())
	if ended && len(turn.GetToolCalls()) == 0 && strings.TrimSpace(turn.GetText()) == "" {
		turn.StopReason, turn.ProviderContent = StopEmpty, nil
	}
	return turn, nil
}

func count(n int64) uint64 { return uint64(max(n, 0)) }

// valid makes text fit for a protobuf string.
func valid(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
