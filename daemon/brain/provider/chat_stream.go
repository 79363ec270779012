package provider

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	v1 "glovebox/proto/glovebox/v1"
)

const filtered = "the provider's content filter stopped the reply"

type chatChunk struct {
	Choices []struct {
		Delta  object
		Finish string `json:"finish_reason"`
	}
	Usage struct {
		Prompt int64      `json:"prompt_tokens"`
		Output int64      `json:"completion_tokens"`
		Cache  cacheUsage `json:"prompt_tokens_details"`
	}
}

// completion gathers a streamed chat completion.
type completion struct {
	text, refusal strings.Builder
	live          func(v1.LiveKind, string)
	// extra has the fields that are the server's own.
	extra  object
	calls  []*streamedCall
	open   map[float64]*streamedCall // by index
	finish string
	usage  *v1.TokenUsage
	// size is about the bytes kept.
	size int
}

type streamedCall struct {
	id, name  string
	arguments strings.Builder
	extra     object
}

// as returns the zero value for a field that is missing, null or of another type.
func as[T any](field any) T {
	value, _ := field.(T)
	return value
}

func (c *completion) add(chunk chatChunk) {
	c.usage = cmp.Or(chunk.Usage.Cache.usage(chunk.Usage.Prompt, chunk.Usage.Output), c.usage)
	if len(chunk.Choices) == 0 {
		return
	}
	delta := chunk.Choices[0].Delta
	c.finish = cmp.Or(chunk.Choices[0].Finish, c.finish)
	c.live(v1.LiveKind_LIVE_KIND_THINKING, cmp.Or(as[string](delta["reasoning_content"]), as[string](delta["reasoning"])))
	c.live(v1.LiveKind_LIVE_KIND_TEXT, as[string](delta["content"]))
	c.write(&c.text, delta["content"])
	c.write(&c.refusal, delta["refusal"])
	c.merge(c.extra, delta, "role", "content", "refusal", "tool_calls", "function_call", "index")
	for _, entry := range as[[]any](delta["tool_calls"]) {
		part := as[object](entry)
		function, index := as[object](part["function"]), as[float64](part["index"])
		id, name := as[string](part["id"]), as[string](function["name"])
		call := c.open[index]
		// Some servers give every call the index zero.
		if call == nil || id != "" && id != call.id && name != "" {
			call = &streamedCall{id: id, extra: object{}}
			c.open[index], c.calls = call, append(c.calls, call)
			c.size += len(id) + len(name) + 64
		}
		call.name = cmp.Or(call.name, name)
		c.write(&call.arguments, function["arguments"])
		c.merge(call.extra, part, "index", "id", "type", "function")
	}
}

func (c *completion) write(to *strings.Builder, piece any) {
	n, _ := to.WriteString(as[string](piece))
	c.size += n
}

// streamedText matches the names of strings that come in pieces. Any other, such
// as a type or a signature, comes whole, and perhaps in every chunk.
var streamedText = regexp.MustCompile(`(reasoning|thinking|text|summary|content)$`)

// merge adds a delta's fields, but for the standard ones, to those so far.
func (c *completion) merge(into, delta object, standard ...string) {
	for name, value := range delta {
		if value == nil || slices.Contains(standard, name) {
			continue
		}
		old := into[name]
		if old == nil {
			c.size += len(name)
		}
		switch value := value.(type) {
		case string:
			if streamedText.MatchString(name) {
				into[name] = as[string](old) + value
			} else {
				into[name] = cmp.Or(value, as[string](old))
			}
			c.size += len(as[string](into[name])) - len(as[string](old))
		case object:
			if as[object](old) == nil {
				into[name] = object{}
			}
			c.merge(as[object](into[name]), value)
		case []any:
			into[name] = c.mergeList(as[[]any](old), value)
		default:
			into[name] = value
		}
	}
}

// mergeList joins the pieces of an entry, as of OpenRouter's reasoning_details,
// whose signature holds only for the whole text. Encrypted data comes whole.
func (c *completion) mergeList(list, more []any) []any {
	for _, entry := range more {
		if piece := as[object](entry); len(list) > 0 && piece["index"] != nil && piece["data"] == nil {
			last := as[object](list[len(list)-1])
			if last["index"] == any(as[float64](piece["index"])) && as[string](last["type"]) == as[string](piece["type"]) {
				c.merge(last, piece)
				continue
			}
		}
		list, c.size = append(list, entry), c.size+len(fmt.Sprint(entry))+1
	}
	if list == nil {
		return []any{}
	}
	return list
}

func (c *completion) turn(r Request) *v1.ModelTurn {
	turn := &v1.ModelTurn{
		Text: c.text.String() + c.refusal.String(), Usage: cmp.Or(c.usage, estimateUsage(r, c.size)),
		Thinking: cmp.Or(as[string](c.extra["reasoning_content"]), as[string](c.extra["reasoning"])),
	}
	extra := chatExtras{Version: chatExtrasVersion, Message: c.extra, Calls: map[string]object{}}
	switch {
	case c.refusal.Len() > 0 || c.finish == "content_filter":
		turn.StopReason, turn.Refusal = StopRefusal, cmp.Or(c.refusal.String(), filtered)
	case c.finish == "length":
		turn.StopReason = lengthStop(r, turn.GetUsage())
	case c.finish != "stop" && c.finish != "tool_calls" && c.finish != "function_call":
		turn.StopReason = c.finish
	case len(c.calls) == 0:
		turn.StopReason = StopEndTurn
	default:
		turn.StopReason = StopToolUse
		for _, call := range c.calls {
			if _, taken := extra.Calls[call.id]; taken || call.id == "" {
				call.id = "call_" + rand.Text()
			}
			extra.Calls[call.id] = call.extra
			turn.ToolCalls = append(turn.ToolCalls, &v1.ToolCall{Id: call.id, Tool: cmp.Or(call.name, "unnamed"), Input: call.arguments.String()})
		}
	}
	turn.ProviderContent, _ = json.Marshal(extra) // what was decoded always encodes
	return turn
}

const chatExtrasVersion = 2

// chatExtras is the ProviderContent of a chat completion: the server's own
// fields on the message, and on each call by its id.
type chatExtras struct {
	Version int               `json:"version"`
	Message object            `json:"message"`
	Calls   map[string]object `json:"calls"`
}

func storedExtras(turn *v1.ModelTurn) (extra chatExtras, err error) {
	content := turn.GetProviderContent()
	if !bytes.HasPrefix(content, []byte("{")) {
		// Version 1 is the bare name of the field that held the thinking, if any.
		if len(content) > 0 {
			extra.Message = object{string(content): turn.GetThinking()}
		}
		return extra, nil
	}
	if json.Unmarshal(content, &extra) != nil || extra.Version != chatExtrasVersion {
		return extra, errors.New("an earlier reply is damaged, or was stored by a newer Glovebox: start a new task")
	}
	return extra, nil
}
