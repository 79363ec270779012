package modelserver

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestRules(t *testing.T) {
	const (
		user   = `{"role":"user","content":"hi"}`
		use    = `{"role":"assistant","content":[{"type":"tool_use","id":"a","name":"bash","input":{}}]}`
		result = `{"role":"user","content":[{"type":"tool_result","tool_use_id":"a","content":"x"}]}`
		call   = `{"role":"assistant","tool_calls":[{"id":"a","type":"function","function":{"name":"bash","arguments":"{}"}}]}`
		answer = `{"role":"tool","tool_call_id":"a","content":"x"}`
		marked = `{"role":"user","content":[{"type":"text","text":"x","cache_control":{"type":"ephemeral"}}]}`
		output = `{"type":"function_call_output","call_id":"a","output":"x"}`
	)
	interleaved := func(text string) string {
		return `{"role":"assistant","content":[{"type":"thinking","thinking":"x","signature":"` + sign("x") + `"},` + text +
			`{"type":"redacted_thinking","data":"` + sign("x"+emptyTextMark) + `"}]}`
	}
	previous := ""
	item := func(o object) string {
		previous = itemID(o, previous)
		o["id"] = previous
		return string(marshal(o))
	}
	reasoning := item(object{"type": "reasoning", "encrypted_content": "x"})
	function := item(object{"type": "function_call", "call_id": "a", "status": "completed"})
	for _, c := range []struct {
		path, want string
		messages   []string
	}{
		{"messages", "", []string{user, use, result}},
		{"messages", "no tool_result", []string{user, use, user}},
		{"messages", "no tool_use", []string{user, result}},
		{"messages", "invalid assistant tool_use", []string{user, use, result, use, result}},
		{"messages", "end with a user", []string{user, `{"role":"assistant","content":"x"}`}},
		{"messages", "must not be empty", []string{`{"role":"user","content":" "}`}},
		{"messages", "invalid assistant thinking", []string{user, `{"role":"assistant","content":[{"type":"thinking","thinking":"x","signature":"y"}]}`, user}},
		{"messages", "at most 4", []string{marked, marked, marked, marked, marked}},
		{"messages", "unknown field", []string{`{"role":"user","content":[{"type":"text","text":"x","extra":1}]}`}},
		{"messages", "", []string{user, interleaved(`{"type":"text","text":" "},`), user}},
		{"messages", "must not be empty", []string{user, interleaved(`{"type":"text","text":""},`), user}},
		{"messages", "invalid assistant redacted_thinking", []string{user, interleaved(""), user}},
		{"responses", "", []string{user, reasoning, function, output}},
		{"responses", "come back unchanged", []string{user, function, output}},
		{"responses", "come back unchanged", []string{user, reasoning, strings.Replace(function, `"status":"completed",`, "", 1), output}},
		{"responses", "needs its encrypted_content", []string{user, `{"type":"reasoning","id":"rs_1"}`, user}},
		{"responses", "without the item that followed", []string{user, reasoning, user}},
		{"responses", "no output for", []string{user, reasoning, function, user}},
		{"responses", "a function call before it", []string{user, output}},
		{"chat/completions", "", []string{user, call, answer}},
		{"chat/completions", "followed by their tool messages", []string{user, call, user}},
		{"chat/completions", "preceding tool call", []string{user, answer}},
		{"chat/completions", "needs content", []string{user, `{"role":"assistant"}`, user}},
	} {
		list := map[string]string{"messages": `"max_tokens":1,"messages"`, "responses": `"store":false,"input"`, "chat/completions": `"messages"`}[c.path]
		r := httptest.NewRequest(http.MethodPost, "/v1/"+c.path, strings.NewReader(`{"model":"m","stream":true,`+list+`:[`+strings.Join(c.messages, ",")+`]}`))
		r.Header.Set("Anthropic-Version", "2023-06-01")
		w := httptest.NewRecorder()
		(&Server{Script: InOrder(Reply{Text: "ok"})}).ServeHTTP(w, r)
		if (w.Code == http.StatusOK) != (c.want == "") || !strings.Contains(w.Body.String(), c.want) {
			t.Errorf("%v: got %d %s, want %q", c.messages, w.Code, w.Body, c.want)
		}
	}
}
