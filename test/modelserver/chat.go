package modelserver

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
)

// chat is OpenAI's older format, with thinking as vLLM and llama.cpp send it.
type chat struct {
	openAI
	usage bool
}

type chatMessage struct {
	Role       string
	Content    *content
	ToolCallID string `json:"tool_call_id"`
	ToolCalls  []struct {
		ID, Type string
		Function struct{ Name, Arguments string }
		Extra    object `json:"extra_content"`
	} `json:"tool_calls"`

	ReasoningContent *string  `json:"reasoning_content"`
	Reasoning        string   `json:"reasoning"`
	ReasoningDetails []object `json:"reasoning_details"`
}

func (c *chat) is(service string) bool { return strings.HasPrefix(c.model, service) }

func (c *chat) openRouter() bool { return c.is("anthropic/") }

func reasoningDetail(text, signature string) object {
	return object{"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0, "text": text, "signature": signature}
}

func thoughtSignature(callID string) object {
	return object{"google": object{"thought_signature": sign(callID)}}
}

// checkEcho wants the service's own fields back on a message with calls.
func (c *chat) checkEcho(s *Server, m chatMessage) error {
	first := m.ToolCalls[0]
	switch thought := s.thoughts[first.ID]; {
	case c.is("gemini"):
		if !bytes.Equal(marshal(first.Extra), marshal(thoughtSignature(first.ID))) {
			return errors.New("extra_content must come back unchanged")
		}
	case c.openRouter():
		if thought != "" && !bytes.Equal(marshal(m.ReasoningDetails), marshal([]object{reasoningDetail(thought, sign(thought))})) {
			return errors.New("reasoning_details must come back whole")
		}
	case m.ReasoningContent == nil && (thought != "" || c.is("deepseek")), thought != "" && *m.ReasoningContent != thought:
		return errors.New("reasoning_content must come back unchanged")
	}
	return nil
}

func (c *chat) parse(s *Server, _ http.Header, body []byte) (r Request, err error) {
	var in struct {
		Model         string
		Effort        string `json:"reasoning_effort"`
		MaxTokens     int    `json:"max_tokens"`
		MaxCompletion int    `json:"max_completion_tokens"`
		Stream        bool
		StreamOptions struct {
			IncludeUsage bool `json:"include_usage"`
		} `json:"stream_options"`
		Tools []struct {
			Type     string
			Function struct {
				Name, Description string
				Parameters        object
			}
		}
		Messages []chatMessage
	}
	if err := strict(body, &in); err != nil {
		return r, err
	}
	if in.Model == "" || len(in.Messages) == 0 || !in.Stream {
		return r, errors.New("model, messages and stream are required")
	}
	for i, tool := range in.Tools {
		if tool.Type != "function" {
			return r, fmt.Errorf("tools[%d] must be a function", i)
		} else if err := r.addTool(Tool{tool.Function.Name, tool.Function.Description, tool.Function.Parameters}); err != nil {
			return r, err
		}
	}
	c.model, r.Model, c.usage = in.Model, in.Model, in.StreamOptions.IncludeUsage
	r.Effort, r.MaxOutput = in.Effort, in.MaxTokens
	switch {
	case c.is("gpt-6") && len(in.Tools) > 0:
		return r, unsupported{"tools", "This model takes function tools only at /v1/responses."}
	case c.is("gpt-5") && in.MaxTokens > 0:
		return r, unsupported{"max_tokens", "This model takes max_completion_tokens."}
	case c.is("gpt-5"):
		r.MaxOutput = in.MaxCompletion
	}
	var waiting []string
	marks := 0
	for i, m := range in.Messages {
		if m.Content == nil && len(m.ToolCalls) == 0 {
			return r, fmt.Errorf("messages[%d] needs content", i)
		}
		if m.Role != "tool" && len(waiting) > 0 {
			break
		}
		var text string
		marked := false
		if m.Content != nil {
			text = m.Content.text()
			// Only a user's message can hold a picture.
			if err := r.addPictures(*m.Content, map[string]string{"user": "image_url"}[m.Role], "text"); err != nil {
				return r, err
			}
			marked = slices.ContainsFunc(*m.Content, func(b block) bool { return b.CacheControl != nil })
		}
		m.Content = nil
		c.count(s, append(marshal(m), text...))
		if marked {
			if marks++; marks > 4 || !c.openRouter() {
				return r, fmt.Errorf("messages[%d]: cache_control is not known here, or is on over 4 blocks", i)
			}
			s.cached[c.prefix] = true
		}
		switch m.Role {
		case "system":
			r.System += text
		case "user":
			r.Texts = append(r.Texts, text)
		case "tool":
			at := slices.Index(waiting, m.ToolCallID)
			if at < 0 {
				return r, fmt.Errorf("messages[%d]: a tool message must answer a preceding tool call", i)
			}
			waiting = slices.Delete(waiting, at, at+1)
			r.Results = append(r.Results, Result{CallID: m.ToolCallID, Output: text})
		case "assistant":
			r.Turn++
			for _, call := range m.ToolCalls {
				if call.ID == "" || call.Type != "function" || call.Function.Name == "" || slices.Contains(waiting, call.ID) {
					return r, fmt.Errorf("messages[%d]: a tool call needs its own id, a type and a name", i)
				}
				waiting = append(waiting, call.ID)
			}
			if len(m.ToolCalls) > 0 {
				if err := c.checkEcho(s, m); err != nil {
					return r, fmt.Errorf("messages[%d]: %w", i, err)
				}
			}
		default:
			return r, fmt.Errorf("messages[%d]: invalid role %q", i, m.Role)
		}
	}
	if len(waiting) > 0 {
		return r, fmt.Errorf("tool calls %v must be followed by their tool messages", waiting)
	}
	if !c.openRouter() {
		s.cached[c.prefix] = true
	}
	if s.Ollama && c.size/4 > s.WindowTokens {
		c.size, c.cached, r.Texts = s.WindowTokens*2, 0, nil
	}
	r.Tokens = c.size / 4
	return r, nil
}

func (c *chat) chunk(choices ...object) object {
	return object{"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": c.model, "choices": append([]object{}, choices...)}
}

func (c *chat) begin(out *events, reply Reply) {
	send := func(delta object) { out.send("", c.chunk(object{"index": 0, "delta": delta, "finish_reason": nil})) }
	send(object{"role": "assistant", "content": nil})
	for _, half := range halves(reply.Thinking) {
		switch {
		case c.is("deepseek"), reply.Thinking != "" && !c.is("gemini") && !c.openRouter():
			send(object{"reasoning_content": half})
		case reply.Thinking != "" && c.openRouter():
			send(object{"reasoning": half, "reasoning_details": []object{reasoningDetail(half, "")}})
		}
	}
	if reply.Thinking != "" && c.openRouter() {
		send(object{"reasoning": nil, "reasoning_details": []object{reasoningDetail("", sign(reply.Thinking))}})
	}
	if reply.Refusal != "" {
		send(object{"refusal": reply.Refusal})
	}
	for _, half := range halves(reply.Text) {
		send(object{"content": half})
	}
	for i, call := range reply.Calls {
		start := object{"index": i, "id": call.ID, "type": "function", "function": object{"name": call.Tool, "arguments": ""}}
		if i == 0 && c.is("gemini") {
			start["extra_content"] = thoughtSignature(call.ID)
		}
		send(object{"tool_calls": []object{start}})
		for _, half := range halves(call.Input) {
			send(object{"tool_calls": []object{{"index": i, "function": object{"arguments": half}}}})
		}
	}
}

func (c *chat) overloaded(out *events) { out.send("", c.failure(529, "Overloaded")) }

func (c *chat) end(out *events, reply Reply) {
	finish := map[string]string{
		"end_turn": "stop", "stop_sequence": "stop", "tool_use": "tool_calls", "max_tokens": "length",
		"model_context_window_exceeded": "length", "refusal": "content_filter",
	}[reply.Stop]
	out.send("", c.chunk(object{"index": 0, "delta": object{}, "finish_reason": cmp.Or(finish, reply.Stop)}))
	if c.usage && !reply.NoUsage {
		last := c.chunk()
		last["usage"] = object{
			"prompt_tokens": c.size / 4, "completion_tokens": reply.Tokens, "total_tokens": c.size/4 + reply.Tokens,
			"prompt_tokens_details": object{"cached_tokens": c.cached / 4},
		}
		out.send("", last)
	}
	_, _ = io.WriteString(out.w, "data: [DONE]\n\n")
}
