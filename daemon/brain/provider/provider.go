// Package provider gets one reply from a model. Providers keep nothing between
// calls: the whole conversation comes with each request.
package provider

import (
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"glovebox/daemon/brain/tools"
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
	// Tools come after the shell and the editor.
	Tools []tools.Definition
	// Live, if set, gets the reply's text and thinking as they come.
	Live func(kind v1.LiveKind, piece []byte)
	// Turn counts this model's earlier replies, summarized ones too.
	Turn int
	// CacheKey is the same for requests that extend one another.
	CacheKey string

	// Effort and MaxOutput are the task's choices, if it made any.
	Effort    string
	MaxOutput uint64
	// Traits is required. Reply adds what it learns.
	Traits *Traits
}

func (r Request) live(kind v1.LiveKind, piece string) {
	if r.Live != nil && piece != "" {
		r.Live(kind, []byte(piece))
	}
}

// EndsWithPictures reports whether there is a picture that no turn has followed.
func (r Request) EndsWithPictures() bool {
	return len(r.Messages) > 0 && len(r.Messages[len(r.Messages)-1].AllPictures()) > 0
}

// Size is about the conversation's length in bytes of text.
func (r Request) Size() int {
	// Providers scale a picture down to about 1,600 tokens.
	const pictureSize = 5000
	size := len(r.System)
	for _, m := range r.Messages {
		size += pictureSize * len(m.AllPictures())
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
// of that reply's calls, and then pictures and texts.
type Message struct {
	Turn     *v1.ModelTurn
	Results  []*v1.ToolResult
	Pictures []*v1.Picture
	Texts    []string
}

// AllPictures returns those of the results too.
func (m Message) AllPictures() (all []*v1.Picture) {
	for _, result := range m.Results {
		all = append(all, result.GetPictures()...)
	}
	return append(all, m.Pictures...)
}

// DataURL holds a whole picture.
func DataURL(p *v1.Picture) string {
	return "data:" + p.GetMediaType() + ";base64," + base64.StdEncoding.EncodeToString(p.GetData())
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
