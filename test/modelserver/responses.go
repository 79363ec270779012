package modelserver

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// responses is OpenAI's Responses API. It stores nothing, so a client must send
// every output item back as it came.
type responses struct {
	openAI
	encrypted, summary bool
	output             []object
	sequence           int
}

func (d *responses) parse(s *Server, _ http.Header, body []byte) (r Request, err error) {
	var in struct {
		Model, Instructions string
		Stream              bool
		Store               *bool
		Include             []string
		MaxOutput           int    `json:"max_output_tokens"`
		CacheKey            string `json:"prompt_cache_key"`
		Reasoning           *struct{ Effort, Summary string }
		Tools               []struct {
			Type, Name, Description string
			Parameters              object
			Strict                  *bool
		}
		Input []json.RawMessage
	}
	switch err := strict(body, &in); {
	case err != nil:
		return r, err
	case in.Model == "" || len(in.Input) == 0 || !in.Stream:
		return r, errors.New("model, input and stream are required")
	case in.Store == nil || *in.Store:
		return r, errors.New("store must be false, or the conversation is kept")
	case in.MaxOutput != 0 && in.MaxOutput < 16 || len(in.CacheKey) > 64:
		return r, errors.New("max_output_tokens must be at least 16, and prompt_cache_key at most 64 characters")
	}
	r = Request{Model: in.Model, System: in.Instructions, MaxOutput: in.MaxOutput}
	for i, tool := range in.Tools {
		if tool.Type != "function" {
			return r, fmt.Errorf("tools[%d] must be a function", i)
		} else if err := r.addTool(Tool{tool.Name, tool.Description, tool.Parameters}); err != nil {
			return r, err
		}
		if (tool.Strict == nil || *tool.Strict) && tool.Parameters["additionalProperties"] != false {
			return r, fmt.Errorf("tools[%d] needs strict: false, or a strict schema", i)
		}
	}
	d.model, d.encrypted = in.Model, slices.Contains(in.Include, "reasoning.encrypted_content")
	if in.Reasoning != nil {
		r.Effort, d.summary = in.Reasoning.Effort, in.Reasoning.Summary != ""
	}
	switch reasons := !strings.HasPrefix(in.Model, "gpt-4"); {
	case !reasons && d.encrypted:
		return r, unsupported{"include", "This model has no encrypted content."}
	case !reasons && in.Reasoning != nil:
		return r, unsupported{"reasoning.effort", "This model does not reason."}
	case s.Unverified && d.summary:
		return r, unsupported{"reasoning.summary", "Only a verified organization gets summaries."}
	}
	d.count(s, []byte(in.Instructions))
	if err := d.parseInput(s, in.Input, &r); err != nil {
		return r, err
	}
	s.cached[d.prefix], r.Tokens = true, d.size/4
	return r, nil
}

func (d *responses) parseInput(s *Server, input []json.RawMessage, r *Request) error {
	var waiting []string
	previous := "" // the id of the item before, if it is of the same reply
	for i, raw := range input {
		var item object
		if err := json.Unmarshal(raw, &item); err != nil {
			return err
		}
		d.count(s, raw)
		text := func(field string) string { value, _ := item[field].(string); return value }
		kind := cmp.Or(text("role"), text("type"))
		fromModel := kind == "reasoning" || kind == "assistant" || kind == "function_call"
		switch {
		case !fromModel && strings.HasPrefix(previous, "rs_"):
			return fmt.Errorf("input[%d]: reasoning was sent without the item that followed it", i-1)
		case len(waiting) > 0 && kind != "function_call_output" && (!fromModel || previous == ""):
			return fmt.Errorf("no output for the function calls %v", waiting)
		case kind == "reasoning" && text("encrypted_content") == "":
			return fmt.Errorf("input[%d]: items are not stored, so reasoning needs its encrypted_content", i)
		case fromModel && text("id") != itemID(item, previous):
			return fmt.Errorf("input[%d]: every output item must come back unchanged, and in order", i)
		case kind == "function_call":
			waiting = append(waiting, text("call_id"))
		case kind == "function_call_output":
			at := slices.Index(waiting, text("call_id"))
			output, err := inputParts(r, item["output"])
			if err != nil {
				return err
			} else if at < 0 || output == "" {
				return fmt.Errorf("input[%d]: an output needs text, and a function call before it", i)
			}
			waiting = slices.Delete(waiting, at, at+1)
			r.Results = append(r.Results, Result{CallID: text("call_id"), Output: output})
		case kind == "user":
			var message struct {
				Type, Role string
				Content    any
			}
			if err := strict(raw, &message); err != nil {
				return err
			}
			if said, err := inputParts(r, message.Content); err != nil {
				return err
			} else if said != "" {
				r.Texts = append(r.Texts, said)
			}
		case !fromModel:
			return fmt.Errorf("input[%d]: invalid item %q", i, kind)
		}
		if fromModel && previous == "" {
			r.Turn++
		}
		if previous = ""; fromModel {
			previous = text("id")
		}
	}
	if len(waiting) > 0 || previous != "" {
		return fmt.Errorf("the input must end with a user's message, or with the output of each call: %v", waiting)
	}
	return nil
}

// inputParts returns the text of a string or of a list, whose pictures it adds to r.
func inputParts(r *Request, value any) (string, error) {
	if text, ok := value.(string); ok {
		return text, nil
	}
	var parts content
	if err := strict(marshal(value), &parts); err != nil {
		return "", err
	}
	return parts.text(), r.addPictures(parts, "input_image", "input_text")
}

// itemID signs an item and its place in a reply, so that checking it takes no
// memory, and a server that was restarted checks it too.
func itemID(item object, previous string) string {
	item = maps.Clone(item)
	delete(item, "id")
	prefix := map[any]string{"reasoning": "rs_", "message": "msg_", "function_call": "fc_"}[fmt.Sprint(item["type"])]
	return prefix + sign(previous + string(marshal(item)))[:32]
}

func (d *responses) send(out *events, name string, data object) {
	data["type"], data["sequence_number"] = name, d.sequence
	d.sequence++
	out.send(name, data)
}

func (d *responses) response(status string) object {
	return object{"id": "resp_1", "object": "response", "model": d.model, "status": status, "output": append([]object{}, d.output...), "error": nil, "incomplete_details": nil, "usage": nil}
}

func (d *responses) begin(out *events, reply Reply) {
	d.send(out, "response.created", object{"response": d.response("in_progress")})
	previous := ""
	stream := func(item object, delta, text string) {
		previous = itemID(item, previous)
		item["id"] = previous
		index := len(d.output)
		d.send(out, "response.output_item.added", object{"output_index": index, "item": object{"id": previous, "type": item["type"]}})
		for _, half := range halves(text) {
			d.send(out, "response."+delta+".delta", object{"output_index": index, "item_id": previous, "delta": half})
		}
		d.send(out, "response.output_item.done", object{"output_index": index, "item": item})
		d.output = append(d.output, item)
	}
	if reply.Thinking != "" {
		item, summary := object{"type": "reasoning", "summary": []object{}}, ""
		if d.summary {
			summary, item["summary"] = reply.Thinking, []object{{"type": "summary_text", "text": reply.Thinking}}
		}
		if d.encrypted {
			item["encrypted_content"] = sign(reply.Thinking)
		}
		stream(item, "reasoning_summary_text", summary)
	}
	message := func(part object) object {
		phase := map[bool]string{true: "commentary", false: "final_answer"}[len(reply.Calls) > 0]
		return object{"type": "message", "role": "assistant", "status": "completed", "phase": phase, "content": []object{part}}
	}
	if reply.Text != "" {
		stream(message(object{"type": "output_text", "text": reply.Text, "annotations": []any{}}), "output_text", reply.Text)
	}
	if reply.Refusal != "" {
		stream(message(object{"type": "refusal", "refusal": reply.Refusal}), "refusal", reply.Refusal)
	}
	for _, call := range reply.Calls {
		stream(object{"type": "function_call", "status": "completed", "call_id": call.ID, "name": call.Tool, "arguments": call.Input}, "function_call_arguments", call.Input)
	}
}

func (d *responses) overloaded(out *events) {
	response := d.response("failed")
	response["error"] = object{"code": "server_is_overloaded", "message": "Overloaded"}
	d.send(out, "response.failed", object{"response": response})
}

func (d *responses) end(out *events, reply Reply) {
	status, reason := "incomplete", reply.Stop
	switch reply.Stop {
	case "end_turn", "stop_sequence", "tool_use":
		status = "completed"
	case "max_tokens", "model_context_window_exceeded":
		reason = "max_output_tokens"
	case "refusal":
		if reason = "content_filter"; reply.Refusal != "" {
			status = "completed"
		}
	}
	response := d.response(status)
	if status == "incomplete" {
		response["incomplete_details"] = object{"reason": reason}
	}
	if !reply.NoUsage {
		response["usage"] = object{
			"input_tokens": d.size / 4, "output_tokens": reply.Tokens, "total_tokens": d.size/4 + reply.Tokens,
			"input_tokens_details": object{"cached_tokens": d.cached / 4},
		}
	}
	d.send(out, "response."+status, object{"response": response})
}
