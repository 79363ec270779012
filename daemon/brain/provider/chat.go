package provider

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/openai/openai-go/v3/packages/ssestream"

	"glovebox/daemon/brain/tools"
	"glovebox/daemon/brain/usage"
	v1 "glovebox/proto/glovebox/v1"
)

// chatModel speaks chat completions, as OpenAI and compatible servers do.
type chatModel struct{ openAI }

func (m chatModel) Reply(ctx context.Context, r Request) (*v1.ModelTurn, error) {
	messages, err := chatMessages(r)
	if err != nil {
		return nil, &Error{Text: err.Error()}
	}
	// OpenRouter's names for Claude, which caches only what is marked.
	if strings.HasPrefix(strings.TrimPrefix(m.name, "~"), "anthropic/") {
		markCachePoints(messages)
	}
	response, err := m.post(ctx, "chat/completions", r.Traits, func() object { return m.params(r, messages) })
	if failed := (*Error)(nil); errors.As(err, &failed) && strings.Contains(failed.Text, "/v1/responses") {
		failed.Text += ". Start a task with the model openai-responses:" + m.name
	}
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	stream := ssestream.NewStream[chatChunk](ssestream.NewDecoder(response), nil)

	reply := completion{live: r.live, extra: object{}, open: map[float64]*streamedCall{}}
	for err == nil && stream.Next() {
		if reply.add(stream.Current()); reply.size > maxReplyBytes {
			err = errTooLong
		}
	}
	if reply.finish == "error" || reply.finish == "insufficient_system_resource" {
		err = cmp.Or(stream.Err(), fmt.Errorf("the reply ended with %s", reply.finish))
	}
	if err = cmp.Or(err, stream.Err()); err != nil || reply.finish == "" {
		failure := m.endpoint.failure(cmp.Or(err, errCutShort), response, "")
		failure.Usage = reply.usage
		return nil, failure
	}
	if promptWasCut(r, reply.usage) {
		return nil, &Error{Text: "the server left out part of the prompt", ContextFull: true, Usage: reply.usage}
	}
	return m.endpoint.finish(reply.turn(r))
}

// Functions describes the shell, the editor and some more tools, as chat completions has them.
func Functions(more []tools.Definition) (functions []object) {
	for _, tool := range slices.Concat(tools.Definitions, more) {
		functions = append(functions, object{"type": "function", "function": object{"name": tool.Name, "description": tool.Description, "parameters": tool.Schema}})
	}
	return functions
}

func (m chatModel) params(r Request, messages []object) object {
	params := object{"model": m.name, "messages": messages, "tools": Functions(r.Tools), "stream": true, "stream_options": object{"include_usage": true}}
	if r.Effort != "" {
		params["reasoning_effort"] = r.Effort
	}
	// Ollama ignores the newer name, and OpenAI's reasoning models refuse the older.
	if r.MaxOutput > 0 && r.Traits.refuses("max_tokens") {
		params["max_completion_tokens"] = r.MaxOutput
	} else if r.MaxOutput > 0 {
		params["max_tokens"] = r.MaxOutput
	}
	return params
}

// promptWasCut notices a server that drops old messages unasked, as Ollama does:
// the prompt got shorter though results were added. A user's message proves
// nothing, since chat templates drop the thinking before one.
func promptWasCut(r Request, now *v1.TokenUsage) bool {
	n := len(r.Messages)
	if now == nil || r.Traits.Window > 0 || n < 2 || len(r.Messages[n-1].Texts) > 0 {
		return false
	}
	return usage.Prompt(now) < usage.Prompt(r.Messages[n-2].Turn.GetUsage())
}

func chatMessages(r Request) ([]object, error) {
	messages := []object{{"role": "system", "content": r.System}}
	var texts []string
	var pictures []object
	// Chat templates want roles that alternate, so neighbouring texts are joined.
	flush := func() {
		var content any = strings.Join(texts, "\n\n")
		if len(pictures) > 0 {
			content = append(pictures, object{"type": "text", "text": content})
		}
		if len(texts)+len(pictures) > 0 {
			messages, texts, pictures = append(messages, object{"role": "user", "content": content}), nil, nil
		}
	}
	for _, m := range r.Messages {
		for _, result := range m.Results {
			messages = append(messages, object{"role": "tool", "tool_call_id": result.GetCallId(), "content": result.GetOutput()})
			// Only a user's message can hold one.
			if n := len(result.GetPictures()); n > 0 {
				texts = append(texts, fmt.Sprintf("[%d of these pictures are the result of the call %s.]", n, result.GetCallId()))
			}
		}
		for _, p := range m.AllPictures() {
			pictures = append(pictures, object{"type": "image_url", "image_url": object{"url": DataURL(p)}})
		}
		texts = append(texts, m.Texts...)
		if m.Turn.GetStopReason() != StopRefusal && (strings.TrimSpace(m.Turn.GetText()) != "" || len(m.Turn.GetToolCalls()) > 0) {
			flush()
			message, err := assistantMessage(m.Turn)
			if err != nil {
				return nil, err
			}
			messages = append(messages, message)
		}
	}
	flush()
	// Once DeepSeek has thought, it wants the field on every one of its messages.
	if slices.ContainsFunc(messages, func(m object) bool { return m["reasoning_content"] != nil }) {
		for _, m := range messages {
			if m["role"] == "assistant" && m["reasoning_content"] == nil {
				m["reasoning_content"] = ""
			}
		}
	}
	return messages, nil
}

func assistantMessage(turn *v1.ModelTurn) (object, error) {
	extra, err := storedExtras(turn)
	if err != nil {
		return nil, err
	}
	message := object{"role": "assistant"}
	maps.Copy(message, extra.Message)
	if turn.GetText() != "" {
		message["content"] = turn.GetText()
	}
	var calls []object
	for _, call := range turn.GetToolCalls() {
		// Servers that render a chat template parse old arguments, and fail on bad ones.
		arguments := call.GetInput()
		if !json.Valid([]byte(arguments)) {
			arguments = "{}"
		}
		sent := object{"id": call.GetId(), "type": "function", "function": object{"name": call.GetTool(), "arguments": arguments}}
		maps.Copy(sent, extra.Calls[call.GetId()])
		calls = append(calls, sent)
	}
	if len(calls) > 0 {
		message["tool_calls"] = calls
	}
	return message, nil
}

// markCachePoints marks the same places as anthropicMessages does.
func markCachePoints(messages []object) {
	var ends []object
	for i, m := range messages[1:] {
		if next := i + 2; m["role"] != "assistant" && (next == len(messages) || messages[next]["role"] == "assistant") {
			ends = append(ends, m)
		}
	}
	for _, m := range append(ends[max(len(ends)-2, 0):], messages[0]) {
		parts, isList := m["content"].([]object)
		if !isList {
			parts = []object{{"type": "text", "text": m["content"]}}
		}
		m["content"], parts[len(parts)-1]["cache_control"] = parts, object{"type": "ephemeral"}
	}
}
