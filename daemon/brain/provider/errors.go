package provider

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "glovebox/proto/glovebox/v1"
)

// Error is a failed attempt. Its text holds no key.
type Error struct {
	Text string
	// Status is the HTTP status, or zero.
	Status int
	// Temporary means that the same request may succeed, after RetryAfter if set.
	Temporary  bool
	RetryAfter time.Duration
	// Overloaded means that the provider is short of capacity, or limits the rate.
	Overloaded bool
	// MidStream means that the reply had begun, and so may be charged for.
	MidStream bool
	// ContextFull means that the conversation is too long for the model.
	ContextFull bool
	// AboutPictures means that the model takes none, or not these.
	AboutPictures bool
	// Usage is what a broken stream had used so far.
	Usage *v1.TokenUsage
}

func (e *Error) Error() string { return e.Text }

var (
	errCutShort = errors.New("the stream ended before the reply did")
	errTooLong  = errors.New("the reply is over 1 MiB")
)

// contextFullPhrases come from Anthropic, OpenAI, vLLM, llama.cpp and Gemini.
// Wording changes, so they only back up the loop's count of tokens.
var contextFullPhrases = []string{
	"prompt is too long", "exceed context limit", "context_length_exceeded",
	"maximum context length", "context window", "exceed_context_size", "context size",
	"exceeds the maximum number of tokens",
}

// failure classifies err. Where the server answered, response is its answer
// and detail its explanation.
func (e Endpoint) failure(err error, response *http.Response, detail string) *Error {
	f := &Error{Temporary: !errors.Is(err, errTooLong), MidStream: response != nil && response.StatusCode == http.StatusOK}
	if detail == "" {
		var transport *url.Error
		if errors.As(err, &transport) {
			err = transport.Err
		}
		detail = err.Error()
	}
	if response != nil && response.StatusCode >= http.StatusMultipleChoices {
		f.Status = response.StatusCode
		f.Temporary = f.Status >= 500 || f.Status == http.StatusRequestTimeout ||
			f.Status == http.StatusConflict || f.Status == http.StatusTooManyRequests
		if advice, err := strconv.ParseBool(response.Header.Get("X-Should-Retry")); err == nil {
			f.Temporary = advice
		}
		f.RetryAfter = retryAfter(response.Header)
		f.ContextFull = f.Status == http.StatusRequestEntityTooLarge
		detail = fmt.Sprintf("HTTP %d: %s", f.Status, detail)
	}
	lower := strings.ToLower(detail)
	if f.Status == http.StatusTooManyRequests {
		// OpenAI says this of one request that is over a whole minute's allowance.
		f.ContextFull = strings.Contains(lower, "request too large")
	} else if containsAny(lower, contextFullPhrases...) {
		f.ContextFull = true
	}
	// llama.cpp says this with a 500.
	f.AboutPictures = !f.ContextFull && f.Status != http.StatusTooManyRequests && containsAny(lower, "image", "multimodal", "multi-modal")
	if f.ContextFull || containsAny(lower, "insufficient_quota", "spend_limit_reached") {
		f.Temporary = false
	}
	f.Overloaded = f.Temporary && (f.Status == http.StatusTooManyRequests || f.Status >= http.StatusBadGateway ||
		containsAny(lower, "overloaded", "rate_limit", "insufficient_system_resource"))
	// A refusal of a key may quote part of it, which no replacement would find.
	if f.Status == http.StatusUnauthorized {
		detail = "HTTP 401: the provider did not accept the key"
	}
	f.Text = e.quote(detail)
	return f
}

// quote makes a server's explanation fit for the journal.
func (e Endpoint) quote(text string) string {
	if e.Key != "" {
		text = strings.ReplaceAll(text, e.Key, "[key]")
	}
	return strings.ToValidUTF8(text[:min(len(text), 1000)], "")
}

func containsAny(text string, phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(text, phrase) })
}

func retryAfter(h http.Header) time.Duration {
	const longest = 24 * time.Hour
	if ms, err := strconv.ParseFloat(h.Get("Retry-After-Ms"), 64); err == nil && ms > 0 {
		return time.Duration(min(ms*float64(time.Millisecond), float64(longest)))
	}
	if s, err := strconv.ParseFloat(h.Get("Retry-After"), 64); err == nil && s > 0 {
		return time.Duration(min(s*float64(time.Second), float64(longest)))
	}
	if date, err := http.ParseTime(h.Get("Retry-After")); err == nil {
		return min(max(time.Until(date), 0), longest)
	}
	return 0
}
