package modelserver

import (
	"io"
	"net/http"
	"strings"
)

// openAI is what OpenAI's two formats share. Its counts are bytes of the prompt.
type openAI struct {
	model        string
	size, cached int
	// prefix names the prompt so far, for the cache.
	prefix string
}

func (*openAI) key(h http.Header) string {
	return strings.TrimPrefix(h.Get("Authorization"), "Bearer ")
}

// count adds the next part of the prompt.
func (o *openAI) count(s *Server, part []byte) {
	o.size += len(part)
	if o.prefix = sign(o.prefix + string(part)); s.cached[o.prefix] {
		o.cached = o.size
	}
}

// unsupported refuses a parameter that only this model or account lacks. No
// client can know that beforehand, so it breaks no rule.
type unsupported struct{ param, message string }

func (u unsupported) Error() string { return u.message }

func (u unsupported) body() object {
	return openAIError("invalid_request_error", "unsupported_parameter", u.param, u.message)
}

func openAIError(kind string, code, param any, message string) object {
	return object{"error": object{"type": kind, "code": code, "param": param, "message": message}}
}

func (*openAI) tooLong() object {
	return openAIError("invalid_request_error", "context_length_exceeded", nil, "Input tokens exceed the limit.")
}

func (*openAI) failure(status int, message string) object {
	if status >= http.StatusInternalServerError {
		return openAIError("server_error", nil, nil, message)
	}
	return openAIError("invalid_request_error", nil, nil, message)
}

func (*openAI) ping(out *events) {
	_, _ = io.WriteString(out.w, ": still working\n\n")
	_ = http.NewResponseController(out.w).Flush()
}
