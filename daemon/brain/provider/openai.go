package provider

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"glovebox/internal/version"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	openAIURL = "https://api.openai.com/v1"
	// maxModelList is many times the size of OpenRouter's list.
	maxModelList = 32 << 20
)

type object = map[string]any

// openAI is what OpenAI's two formats share. Both must return fields that no
// schema lists, so they use plain JSON, and of the SDK only its event decoder.
type openAI struct {
	name     string
	endpoint Endpoint
}

// apiError is a server's account of a failure. Compatible servers use numbers as codes.
type apiError struct {
	Message, Type, Param string
	Code                 any
}

func (e *apiError) Error() string {
	code, _ := e.Code.(string)
	if kind := strings.TrimSpace(e.Type + " " + code); kind != "" {
		return e.Message + " (" + kind + ")"
	}
	return e.Message
}

// send makes a request. With an error, the response is closed, or nil.
func (o openAI) send(ctx context.Context, method, path string, body []byte) (*http.Response, error) {
	address, err := url.JoinPath(cmp.Or(o.endpoint.BaseURL, openAIURL), path)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "glovebox/"+version.Version)
	if o.endpoint.Key != "" {
		request.Header.Set("Authorization", "Bearer "+o.endpoint.Key)
	}
	response, err := o.endpoint.client().Do(request)
	if err != nil || response.StatusCode < http.StatusMultipleChoices {
		return response, err
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10))
	var refusal struct{ Error apiError }
	if json.Unmarshal(text, &refusal) != nil || refusal.Error.Message == "" {
		// Compatible servers and proxies have their own shapes.
		refusal.Error = apiError{Message: cmp.Or(string(text), "no explanation")}
	}
	return response, &refusal.Error
}

// post sends what params returns. If the server turns a parameter down, params
// gets to do without it: nothing else tells which ones a model or account takes.
func (o openAI) post(ctx context.Context, path string, traits *Traits, params func() object) (response *http.Response, err error) {
	var last []byte
	for {
		body, encodeErr := json.Marshal(params())
		if encodeErr != nil {
			return nil, &Error{Text: "encode the conversation: " + encodeErr.Error()}
		}
		if bytes.Equal(body, last) {
			return nil, o.endpoint.failure(err, response, "")
		}
		if response, err = o.send(ctx, http.MethodPost, path, body); err == nil {
			return response, nil
		}
		var refusal *apiError
		if !errors.As(err, &refusal) || response.StatusCode != http.StatusBadRequest || traits.refuses(refusal.Param) {
			return nil, o.endpoint.failure(err, response, "")
		}
		last, traits.refused = body, append(traits.refused, refusal.Param)
	}
}

func (t *Traits) refuses(param string) bool { return slices.Contains(t.refused, param) }

// Describe finds the window in the list of models. OpenAI's and Ollama's lists have none.
func (o openAI) Describe(ctx context.Context) (Traits, error) {
	response, err := o.send(ctx, http.MethodGet, "models", nil)
	if err != nil {
		return Traits{}, o.endpoint.failure(err, response, "")
	}
	defer response.Body.Close()
	var list struct {
		Data []struct {
			ID         string
			VLLM       uint64 `json:"max_model_len"`
			OpenRouter uint64 `json:"context_length"`
			Meta       struct {
				LlamaCPP uint64 `json:"n_ctx"`
			}
		}
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxModelList)).Decode(&list); err != nil {
		return Traits{}, o.endpoint.failure(err, response, "")
	}
	for _, m := range list.Data {
		// A server with one model may answer to any name.
		if m.ID == o.name || len(list.Data) == 1 {
			return Traits{Window: cmp.Or(m.VLLM, m.OpenRouter, m.Meta.LlamaCPP)}, nil
		}
	}
	return Traits{}, nil
}

// cacheUsage is the part of a prompt's tokens that involved the cache.
type cacheUsage struct {
	Read    int64 `json:"cached_tokens"`
	Written int64 `json:"cache_write_tokens"`
}

// usage returns nil if the server counted nothing.
func (c cacheUsage) usage(prompt, output int64) *v1.TokenUsage {
	if prompt <= 0 && output <= 0 {
		return nil
	}
	read := min(count(c.Read), count(prompt))
	written := min(count(c.Written), count(prompt)-read)
	return &v1.TokenUsage{InputTokens: count(prompt) - read - written, CacheReadTokens: read, CacheWriteTokens: written, OutputTokens: count(output)}
}

// estimateUsage lets budgets bind a server that reports nothing.
func estimateUsage(r Request, replyBytes int) *v1.TokenUsage {
	return &v1.TokenUsage{InputTokens: uint64(r.Size()+3) / 4, OutputTokens: uint64(replyBytes+3) / 4}
}

// lengthStop says which limit cut a reply off, since these formats have one word
// for both. No server's own limit on a reply is as low as shortReply.
func lengthStop(r Request, usage *v1.TokenUsage) string {
	const shortReply = 1000
	if usage.GetOutputTokens() < min(shortReply, cmp.Or(r.MaxOutput, math.MaxUint64)/2) {
		return StopContextFull
	}
	return StopMaxTokens
}
