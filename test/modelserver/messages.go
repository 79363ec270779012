package modelserver

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// messages is Anthropic's format. Its counts are bytes of the prompt.
type messages struct {
	model                  string
	size, cacheRead, cache int
	// summarized means that thinking is shown. Otherwise only its signature comes.
	summarized bool
}

type block struct {
	Type, Text, Thinking, Signature, Data, ID, Name string

	Input        json.RawMessage
	ToolUseID    string  `json:"tool_use_id"`
	IsError      bool    `json:"is_error"`
	Content      content `json:"content"`
	CacheControl object  `json:"cache_control"`

	// Source is Anthropic's picture, and the others OpenAI's.
	Source *struct {
		Type, Data string
		MediaType  string `json:"media_type"`
	} `json:",omitempty"`
	ImageURL any    `json:"image_url,omitempty"`
	Detail   string `json:",omitempty"`
}

// content is a list of blocks, or a string that stands for one.
type content []block

func (c *content) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte(`"`)) {
		*c = content{{Type: "text"}}
		return json.Unmarshal(data, &(*c)[0].Text)
	}
	return strict(data, (*[]block)(c))
}

func (c content) text() (text string) {
	for _, b := range c {
		text += b.Text
	}
	return text
}

func strict(data []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	return decoder.Decode(into)
}

func sign(thinking string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(thinking))) }

func (*messages) key(h http.Header) string {
	return h.Get("X-Api-Key") + strings.TrimPrefix(h.Get("Authorization"), "Bearer ")
}

func (m *messages) parse(s *Server, h http.Header, body []byte) (r Request, err error) {
	var in struct {
		Model        string
		MaxTokens    int `json:"max_tokens"`
		Stream       bool
		System       content
		Thinking     *struct{ Type, Display string }
		OutputConfig struct{ Effort string } `json:"output_config"`
		Tools        []struct {
			Type, Name, Description string
			Schema                  object `json:"input_schema"`
		}
		Messages []struct {
			Role    string
			Content content
		}
	}
	switch err := strict(body, &in); {
	case err != nil:
		return r, err
	case h.Get("Anthropic-Version") == "":
		return r, errors.New("the anthropic-version header is required")
	case in.Model == "" || in.MaxTokens < 1 || len(in.Messages) == 0 || !in.Stream:
		return r, errors.New("model, max_tokens, messages and stream are required")
	case in.MaxTokens > maxOutput:
		return r, fmt.Errorf("max_tokens is over this model's %d", maxOutput)
	case in.Thinking != nil && (in.Thinking.Type != "adaptive" || !thinksAdaptively(in.Model)):
		return r, fmt.Errorf("this model has no %s thinking", in.Thinking.Type)
	case in.OutputConfig.Effort != "" && (!thinksAdaptively(in.Model) || !slices.Contains([]string{"low", "medium", "high", "xhigh", "max"}, in.OutputConfig.Effort)):
		return r, fmt.Errorf("this model has no effort %q", in.OutputConfig.Effort)
	case in.Messages[0].Role != "user" || in.Messages[len(in.Messages)-1].Role != "user" && !s.paused:
		return r, errors.New("the conversation must begin and end with a user message")
	}
	for _, tool := range in.Tools {
		if tool.Type == "" {
			if err := r.addTool(Tool{tool.Name, tool.Description, tool.Schema}); err != nil {
				return r, err
			}
		} else if name := map[string]string{"bash_20250124": "bash", "text_editor_20250728": "str_replace_based_edit_tool"}[tool.Type]; name == "" || name != tool.Name {
			return r, fmt.Errorf("tool type %q cannot have the name %q", tool.Type, tool.Name)
		}
	}
	m.model, r.Model, r.System = in.Model, in.Model, in.System.text()
	m.summarized, r.Effort, r.MaxOutput = in.Thinking != nil && in.Thinking.Display == "summarized", in.OutputConfig.Effort, in.MaxTokens
	prompt := slices.Clone(in.System)
	var waiting, seen []string
	for i, message := range in.Messages {
		if len(message.Content) == 0 {
			return r, fmt.Errorf("messages.%d: content must not be empty", i)
		}
		prompt = append(prompt, message.Content...)
		rest := message.Content
		for message.Role == "user" && len(rest) > 0 && rest[0].Type == "tool_result" {
			at := slices.Index(waiting, rest[0].ToolUseID)
			if at < 0 || len(rest[0].Content) > 0 && rest[0].Content.text() == "" {
				return r, fmt.Errorf("messages.%d: tool_result %q is empty, or has no tool_use in the message before", i, rest[0].ToolUseID)
			}
			if err := r.addPictures(rest[0].Content, "image", "text"); err != nil {
				return r, err
			}
			r.Results = append(r.Results, Result{rest[0].ToolUseID, rest[0].Content.text(), rest[0].IsError})
			waiting, rest = slices.Delete(waiting, at, at+1), rest[1:]
		}
		if len(waiting) > 0 {
			return r, fmt.Errorf("messages.%d: tool_use ids %v have no tool_result right after", i, waiting)
		}
		thinking := ""
		for j, b := range rest {
			switch kind := message.Role + " " + b.Type; {
			case kind == "assistant text" && b.Text == " " && j+1 < len(rest) && strings.HasSuffix(rest[j+1].Type, "thinking"):
				thinking += emptyTextMark
			case b.Type == "text" && strings.TrimSpace(b.Text) == "":
				return r, fmt.Errorf("messages.%d: text blocks must not be empty", i)
			case kind == "user text":
				r.Texts = append(r.Texts, b.Text)
			case kind == "user image":
				if err := r.addPictures(rest[j:j+1], "image", "text"); err != nil {
					return r, err
				}
			case kind == "assistant text":
			case kind == "assistant thinking" && b.Signature == sign(b.Thinking) && b.CacheControl == nil:
				thinking += b.Thinking
			case kind == "assistant redacted_thinking" && b.Data == sign(thinking):
				thinking += redactedMark
			case kind == "assistant tool_use" && !slices.Contains(seen, b.ID) && bytes.HasPrefix(b.Input, []byte("{")):
				if s.thoughts[b.ID] != "" && !strings.HasSuffix(thinking, redactedMark) {
					return r, fmt.Errorf("messages.%d: thinking blocks must come back unchanged", i)
				}
				waiting, seen = append(waiting, b.ID), append(seen, b.ID)
			default:
				return r, fmt.Errorf("messages.%d: invalid %s block", i, kind)
			}
		}
		if message.Role == "assistant" {
			r.Turn++
		}
	}
	if len(waiting) > 0 {
		return r, fmt.Errorf("tool_use ids %v have no tool_result right after", waiting)
	}
	err = m.useCache(s, prompt)
	r.Tokens = m.size / 4
	return r, err
}

// A redacted block signs the thinking before it, with these marks for other blocks.
const (
	redactedMark  = "\x00redacted"
	emptyTextMark = "\x00text"
)

// useCache reads the longest prefix that an earlier request wrote, looking at
// most 20 blocks back from a breakpoint, and writes up to the last breakpoint.
func (m *messages) useCache(s *Server, prompt content) error {
	hash := sha256.New()
	var written []string
	found, foundAt := 0, 0
	for i, b := range prompt {
		marked := b.CacheControl != nil
		b.CacheControl = nil
		n, _ := hash.Write(marshal(b))
		m.size += n
		prefix := string(hash.Sum(nil))
		if s.cached[prefix] {
			found, foundAt = m.size, i
		}
		if marked {
			written, m.cache = append(written, prefix), m.size
			if i-foundAt <= 20 {
				m.cacheRead = found
			}
		}
	}
	if len(written) > 4 {
		return errors.New("at most 4 blocks may have cache_control")
	}
	for _, prefix := range written {
		s.cached[prefix] = true
	}
	return nil
}

func (m *messages) tooLong() object {
	return m.failure(http.StatusBadRequest, "prompt is too long: 200082 tokens > 200000 maximum")
}

func (*messages) failure(status int, message string) object {
	kind := map[int]string{400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error", 529: "overloaded_error"}[status]
	if kind == "" {
		kind = "api_error"
	}
	return object{"type": "error", "error": object{"type": kind, "message": message}}
}

func (m *messages) begin(out *events, reply Reply) {
	send := func(name string, data object) { data["type"] = name; out.send(name, data) }
	send("message_start", object{"message": object{
		"id": "msg_1", "type": "message", "role": "assistant", "model": m.model, "content": []any{}, "stop_reason": nil,
		"usage": object{
			"input_tokens": (m.size - m.cache) / 4, "output_tokens": 1,
			"cache_read_input_tokens": m.cacheRead / 4, "cache_creation_input_tokens": (m.cache - m.cacheRead) / 4,
		},
	}})
	m.ping(out)
	index := 0
	stream := func(start object, delta, field, text string, extra ...object) {
		send("content_block_start", object{"index": index, "content_block": start})
		if text != "" {
			for _, half := range halves(text) {
				send("content_block_delta", object{"index": index, "delta": object{"type": delta, field: half}})
			}
		}
		for _, delta := range extra {
			send("content_block_delta", object{"index": index, "delta": delta})
		}
		send("content_block_stop", object{"index": index})
		index++
	}
	if reply.Thinking != "" {
		shown := ""
		if m.summarized {
			shown = reply.Thinking
		}
		stream(object{"type": "thinking", "thinking": "", "signature": ""}, "thinking_delta", "thinking", shown,
			object{"type": "signature_delta", "signature": sign(shown)})
		if reply.Interleaved {
			stream(object{"type": "text", "text": ""}, "", "", "")
			shown += emptyTextMark
		}
		stream(object{"type": "redacted_thinking", "data": sign(shown)}, "", "", "")
	}
	if reply.Text != "" {
		stream(object{"type": "text", "text": ""}, "text_delta", "text", reply.Text)
	}
	for _, call := range reply.Calls {
		stream(object{"type": "tool_use", "id": call.ID, "name": call.Tool, "input": object{}}, "input_json_delta", "partial_json", call.Input)
	}
}

func (*messages) ping(out *events) { out.send("ping", object{"type": "ping"}) }

func (m *messages) overloaded(out *events) { out.send("error", m.failure(529, "Overloaded")) }

func (*messages) end(out *events, reply Reply) {
	delta := object{"stop_reason": reply.Stop, "stop_details": nil}
	if reply.Refusal != "" {
		delta["stop_details"] = object{"type": "refusal", "category": "cyber", "explanation": reply.Refusal}
	}
	out.send("message_delta", object{"type": "message_delta", "delta": delta, "usage": object{"output_tokens": reply.Tokens}})
	out.send("message_stop", object{"type": "message_stop"})
}
