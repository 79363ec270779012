package provider

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/openai/openai-go/v3/packages/ssestream"

	"glovebox/daemon/brain/tools"
	v1 "glovebox/proto/glovebox/v1"
)

// assumedWindow is the input limit of GPT-5, for a server that reports none.
const assumedWindow = 272_000

// responsesModel speaks OpenAI's Responses API, with nothing stored there.
type responsesModel struct{ openAI }

func (m responsesModel) Describe(ctx context.Context) (Traits, error) {
	traits, err := m.openAI.Describe(ctx)
	traits.Window = cmp.Or(traits.Window, assumedWindow)
	return traits, err
}

type responseEvent struct {
	Type  string
	Item  json.RawMessage
	Delta any
	// An error event has its fields either here or in Error.
	Message  string
	Code     any
	Error    *apiError
	Response struct {
		Error      *apiError
		Incomplete struct{ Reason string } `json:"incomplete_details"`
		Usage      struct {
			Input  int64      `json:"input_tokens"`
			Output int64      `json:"output_tokens"`
			Cache  cacheUsage `json:"input_tokens_details"`
		}
	}
}

// failure returns nil unless the event reports one.
func (e *responseEvent) failure() *apiError {
	switch {
	case e.Error != nil || e.Response.Error != nil:
		return cmp.Or(e.Error, e.Response.Error)
	case e.Type == "error" || e.Type == "response.failed":
		return &apiError{Message: cmp.Or(e.Message, "no explanation"), Code: e.Code}
	}
	return nil
}

func (m responsesModel) Reply(ctx context.Context, r Request) (*v1.ModelTurn, error) {
	input, err := responsesInput(r.Messages)
	if err != nil {
		return nil, &Error{Text: err.Error()}
	}
	response, err := m.post(ctx, "responses", r.Traits, func() object { return m.params(r, input) })
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	stream := ssestream.NewStream[responseEvent](ssestream.NewDecoder(response), nil).WithEventsMode()

	var items []json.RawMessage
	for size := 0; stream.Next(); {
		event := stream.Current()
		counts := event.Response.Usage
		usage := counts.Cache.usage(counts.Input, counts.Output)
		if failed := event.failure(); failed != nil {
			if code, _ := failed.Code.(string); code == "invalid_prompt" || strings.Contains(code, "_policy") {
				return m.endpoint.finish(&v1.ModelTurn{StopReason: StopRefusal, Refusal: failed.Error(), Usage: usage})
			}
			failure := m.endpoint.failure(failed, response, "")
			failure.Usage = usage
			return nil, failure
		}
		switch event.Type {
		case "response.output_text.delta":
			r.live(v1.LiveKind_LIVE_KIND_TEXT, as[string](event.Delta))
		case "response.reasoning_summary_text.delta", "response.reasoning_text.delta":
			r.live(v1.LiveKind_LIVE_KIND_THINKING, as[string](event.Delta))
		case "response.output_item.done":
			if items, size = append(items, event.Item), size+len(event.Item)+1; size > maxReplyBytes {
				return nil, m.endpoint.failure(errTooLong, response, "")
			}
		case "response.completed", "response.incomplete":
			turn := &v1.ModelTurn{StopReason: StopEndTurn, Usage: cmp.Or(usage, estimateUsage(r, size))}
			switch reason := event.Response.Incomplete.Reason; {
			case reason == "max_output_tokens":
				turn.StopReason = lengthStop(r, turn.GetUsage())
			case reason == "content_filter":
				turn.StopReason, turn.Refusal = StopRefusal, filtered
			case event.Type == "response.incomplete":
				turn.StopReason = valid(cmp.Or(reason, "incomplete"))
			}
			if err := readItems(turn, items); err != nil {
				return nil, m.endpoint.failure(err, response, "")
			}
			return m.endpoint.finish(turn)
		}
	}
	return nil, m.endpoint.failure(cmp.Or(stream.Err(), errCutShort), response, "")
}

func (m responsesModel) params(r Request, input []any) object {
	var functions []object
	for _, tool := range slices.Concat(tools.Definitions, r.Tools) {
		// Strict, the default, would make every argument required.
		functions = append(functions, object{"type": "function", "name": tool.Name, "description": tool.Description, "parameters": tool.Schema, "strict": false})
	}
	params := object{"model": m.name, "instructions": r.System, "input": input, "tools": functions, "stream": true, "store": false, "prompt_cache_key": r.CacheKey}
	if r.MaxOutput > 0 {
		params["max_output_tokens"] = r.MaxOutput
	}
	// A model that does not reason refuses both of these, and an account that is
	// not verified refuses summaries.
	if !r.Traits.refuses("include") {
		params["include"] = []string{"reasoning.encrypted_content"}
	}
	reasoning := object{}
	if !slices.ContainsFunc([]string{"reasoning", "reasoning.summary", "reasoning.effort"}, r.Traits.refuses) {
		reasoning["summary"] = "auto"
	}
	if r.Effort != "" {
		reasoning["effort"] = r.Effort
	}
	if len(reasoning) > 0 {
		params["reasoning"] = reasoning
	}
	return params
}

// readItems fills in a turn. It keeps the items as they came, less those that the
// API would refuse to take back: a call that gets no result, and reasoning that
// lacks the item after it.
func readItems(turn *v1.ModelTurn, items []json.RawMessage) error {
	var texts, thoughts []string
	keep, dropped := 0, false
	for i, raw := range items {
		var item struct {
			Type, Name, Arguments string
			CallID                string `json:"call_id"`
			Summary, Content      []struct{ Text, Refusal string }
		}
		if err := json.Unmarshal(raw, &item); err != nil {
			return fmt.Errorf("read the reply: %w", err)
		}
		switch item.Type {
		case "reasoning":
			// Open models give the thinking itself.
			for _, part := range append(item.Summary, item.Content...) {
				thoughts = append(thoughts, part.Text)
			}
			continue
		case "message":
			for _, part := range item.Content {
				if texts = append(texts, part.Text+part.Refusal); part.Refusal != "" {
					turn.StopReason, turn.Refusal = StopRefusal, part.Refusal
				}
			}
		case "function_call":
			turn.ToolCalls = append(turn.ToolCalls, &v1.ToolCall{Id: item.CallID, Tool: item.Name, Input: item.Arguments})
			dropped = turn.GetStopReason() != StopEndTurn
		}
		if !dropped {
			keep = i + 1
		}
	}
	turn.Text, turn.Thinking = strings.Join(texts, "\n"), strings.Join(thoughts, "\n")
	if turn.GetStopReason() != StopEndTurn {
		turn.ToolCalls = nil
	} else if len(turn.GetToolCalls()) > 0 {
		turn.StopReason = StopToolUse
	}
	if keep == 0 || turn.GetStopReason() == StopRefusal {
		return nil
	}
	var err error
	turn.ProviderContent, err = json.Marshal(items[:keep])
	return err
}

func responsesInput(conversation []Message) (input []any, err error) {
	for _, m := range conversation {
		if content := m.Turn.GetProviderContent(); len(content) > 0 {
			var items []json.RawMessage
			if err := json.Unmarshal(content, &items); err != nil {
				return nil, fmt.Errorf("read an earlier reply: %w", err)
			}
			for _, item := range items {
				input = append(input, item)
			}
		}
		for _, result := range m.Results {
			var output any = result.GetOutput()
			if len(result.GetPictures()) > 0 {
				output = append([]object{{"type": "input_text", "text": output}}, inputImages(result.GetPictures())...)
			}
			input = append(input, object{"type": "function_call_output", "call_id": result.GetCallId(), "output": output})
		}
		if len(m.Pictures) > 0 {
			input = append(input, object{"type": "message", "role": "user", "content": inputImages(m.Pictures)})
		}
		for _, text := range m.Texts {
			input = append(input, object{"type": "message", "role": "user", "content": text})
		}
	}
	return input, nil
}

func inputImages(pictures []*v1.Picture) (parts []object) {
	for _, p := range pictures {
		parts = append(parts, object{"type": "input_image", "image_url": DataURL(p), "detail": "auto"})
	}
	return parts
}
