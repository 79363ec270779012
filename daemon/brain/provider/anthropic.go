package provider

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/anthropics/anthropic-sdk-go/v2/packages/param"

	v1 "glovebox/proto/glovebox/v1"
)

// safeMaxOutput is within the limit of every model that has our two tools.
const safeMaxOutput = 32000

// anthropicModel speaks the Messages API.
type anthropicModel struct {
	name     string
	endpoint Endpoint
	options  []option.RequestOption
}

func newAnthropic(name string, e Endpoint) Model {
	// Services alone, not a client, which would read the operator's
	// variables on behalf of every tenant.
	options := []option.RequestOption{
		option.WithEnvironmentProduction(), option.WithHTTPClient(e.client()), option.WithMaxRetries(0),
	}
	if e.BaseURL != "" {
		options = append(options, option.WithBaseURL(e.BaseURL))
	}
	if e.Bearer {
		options = append(options, option.WithAuthToken(e.Key))
	} else if e.Key != "" {
		options = append(options, option.WithAPIKey(e.Key))
	}
	return &anthropicModel{name, e, options}
}

func (m *anthropicModel) Describe(ctx context.Context) (Traits, error) {
	var response *http.Response
	models := anthropic.NewModelService(m.options...)
	info, err := models.Get(ctx, m.name, anthropic.ModelGetParams{}, option.WithResponseInto(&response))
	if err != nil || info == nil {
		return Traits{}, m.failure(cmp.Or(err, errCutShort), response)
	}
	return Traits{
		Window: count(info.MaxInputTokens), MaxOutput: count(info.MaxTokens),
		adaptiveThinking: info.Capabilities.Thinking.Types.Adaptive.Supported,
	}, nil
}

func (m *anthropicModel) failure(err error, response *http.Response) *Error {
	var detail string
	if refusal := (*anthropic.Error)(nil); errors.As(err, &refusal) {
		detail = cmp.Or(strings.TrimSpace(refusal.Message+" "+string(refusal.ErrorCode())), refusal.RawJSON(), "no explanation")
	}
	return m.endpoint.failure(err, response, detail)
}

func (m *anthropicModel) Reply(ctx context.Context, r Request) (*v1.ModelTurn, error) {
	messages, err := anthropicMessages(r.Messages)
	if err != nil {
		return nil, &Error{Text: err.Error()}
	}
	params := anthropic.MessageNewParams{
		Model:        m.name,
		MaxTokens:    int64(cmp.Or(r.MaxOutput, r.Traits.MaxOutput, safeMaxOutput)),
		OutputConfig: anthropic.OutputConfigParam{Effort: anthropic.OutputConfigEffort(r.Effort)},
		System:       []anthropic.TextBlockParam{{Text: r.System, CacheControl: anthropic.NewCacheControlEphemeralParam()}},
		Messages:     messages,
		Tools: []anthropic.ToolUnionParam{
			{OfBashTool20250124: &anthropic.ToolBash20250124Param{}},
			{OfTextEditor20250728: &anthropic.ToolTextEditor20250728Param{}},
		},
	}
	for _, tool := range r.Tools {
		custom := object{"name": tool.Name, "input_schema": tool.Schema}
		if tool.Description != "" {
			custom["description"] = tool.Description
		}
		params.Tools = append(params.Tools, param.Override[anthropic.ToolUnionParam](custom))
	}
	if r.Traits.adaptiveThinking {
		params.Thinking.OfAdaptive = &anthropic.ThinkingConfigAdaptiveParam{Display: anthropic.ThinkingConfigAdaptiveDisplaySummarized}
	}
	var response *http.Response
	service := anthropic.NewMessageService(m.options...)
	stream := service.NewStreaming(ctx, params, option.WithResponseInto(&response))
	defer stream.Close()

	var reply anthropic.Message
	inputs := map[int64]string{}
	size, ended := 0, false
	for err == nil && !ended && stream.Next() {
		event := stream.Current()
		err, ended = reply.Accumulate(event), event.Type == "message_stop"
		r.live(v1.LiveKind_LIVE_KIND_THINKING, event.Delta.Thinking)
		r.live(v1.LiveKind_LIVE_KIND_TEXT, event.Delta.Text)
		inputs[event.Index] += event.Delta.PartialJSON
		size += len(event.Delta.Text) + len(event.Delta.PartialJSON) + len(event.Delta.Thinking) + len(event.Delta.Signature) + len(event.ContentBlock.RawJSON())
		if size > maxReplyBytes {
			err = errTooLong
		}
	}
	usage := &v1.TokenUsage{
		InputTokens: count(reply.Usage.InputTokens), OutputTokens: count(reply.Usage.OutputTokens),
		CacheReadTokens: count(reply.Usage.CacheReadInputTokens), CacheWriteTokens: count(reply.Usage.CacheCreationInputTokens),
	}
	if err != nil || !ended {
		failure := m.failure(cmp.Or(err, stream.Err(), errCutShort), response)
		failure.Usage = usage
		return nil, failure
	}
	turn := anthropicTurn(&reply, inputs)
	turn.Usage, turn.Refusal = usage, reply.StopDetails.Explanation
	if category := string(reply.StopDetails.Category); category != "" {
		turn.Refusal = strings.TrimSpace(turn.Refusal + " (" + category + ")")
	}
	return m.endpoint.finish(turn)
}

// anthropicTurn keeps the blocks as they came, less those that the API would
// refuse to take back. inputs has each tool block's arguments as streamed.
func anthropicTurn(reply *anthropic.Message, inputs map[int64]string) *v1.ModelTurn {
	turn := &v1.ModelTurn{StopReason: valid(string(reply.StopReason))}
	calls := slices.ContainsFunc(reply.Content, func(b anthropic.ContentBlockUnion) bool { return b.Type == "tool_use" })
	if turn.StopReason == StopEndTurn && calls {
		turn.StopReason = StopToolUse
	}
	var texts, thoughts, blocks []string
	answered := false
	for i, block := range reply.Content {
		switch block.Type {
		case "text":
			if strings.TrimSpace(block.Text) == "" {
				// The API refuses empty text, and also thinking that has moved.
				if slices.ContainsFunc(reply.Content[i:], signed) {
					blocks = append(blocks, `{"type":"text","text":" "}`)
				}
				continue
			}
			texts, answered = append(texts, block.Text), true
		case "thinking":
			if block.Thinking != "" {
				thoughts = append(thoughts, block.Thinking)
			}
			if block.Signature == "" && turn.StopReason != StopToolUse {
				continue
			}
		case "tool_use":
			if turn.StopReason != StopToolUse {
				continue
			}
			input := cmp.Or(inputs[int64(i)], string(block.Input))
			turn.ToolCalls = append(turn.ToolCalls, &v1.ToolCall{Id: valid(block.ID), Tool: valid(block.Name), Input: valid(input)})
			answered = true
		}
		blocks = append(blocks, block.RawJSON())
	}
	turn.Text, turn.Thinking = valid(strings.Join(texts, "\n")), valid(strings.Join(thoughts, "\n"))
	discard := turn.StopReason == StopRefusal || turn.StopReason == StopBadSchema
	if !discard && (answered || turn.StopReason == StopPause && len(blocks) > 0) {
		turn.ProviderContent = []byte("[" + strings.Join(blocks, ",") + "]")
	}
	return turn
}

func signed(b anthropic.ContentBlockUnion) bool {
	return b.Signature != "" || b.Type == "redacted_thinking"
}

func imageBlock(p *v1.Picture) anthropic.ContentBlockParamUnion {
	return anthropic.NewImageBlockBase64(p.GetMediaType(), base64.StdEncoding.EncodeToString(p.GetData()))
}

// anthropicMessages marks the ends of the last two user messages for the
// cache: the newer is written now, and the older was written by the request
// before, however many blocks lie between them.
func anthropicMessages(conversation []Message) ([]anthropic.MessageParam, error) {
	var messages []anthropic.MessageParam
	var ends []anthropic.ContentBlockParamUnion
	for _, m := range conversation {
		var blocks []anthropic.ContentBlockParamUnion
		if m.Turn != nil {
			if len(m.Turn.GetProviderContent()) == 0 {
				continue
			}
			var raw []json.RawMessage
			if err := json.Unmarshal(m.Turn.GetProviderContent(), &raw); err != nil {
				return nil, fmt.Errorf("read an earlier reply: %w", err)
			}
			for _, block := range raw {
				blocks = append(blocks, param.Override[anthropic.ContentBlockParamUnion](block))
			}
			messages = append(messages, anthropic.NewAssistantMessage(blocks...))
			continue
		}
		for _, result := range m.Results {
			block := anthropic.NewToolResultBlock(result.GetCallId(), result.GetOutput(), result.GetIsError())
			for _, p := range result.GetPictures() {
				block.OfToolResult.Content = append(block.OfToolResult.Content, anthropic.ToolResultBlockParamContentUnion{OfImage: imageBlock(p).OfImage})
			}
			blocks = append(blocks, block)
		}
		for _, p := range m.Pictures {
			blocks = append(blocks, imageBlock(p))
		}
		for _, text := range m.Texts {
			blocks = append(blocks, anthropic.NewTextBlock(text))
		}
		messages = append(messages, anthropic.NewUserMessage(blocks...))
		ends = append(ends, blocks[len(blocks)-1])
	}
	for _, block := range ends[max(len(ends)-2, 0):] {
		*block.GetCacheControl() = anthropic.NewCacheControlEphemeralParam()
	}
	return messages, nil
}
