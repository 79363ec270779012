package modelserver

import (
	"cmp"
	"net/http"
	"strings"
)

// maxOutput is the longest reply of every Anthropic model here.
const maxOutput = 64000

// thinksAdaptively is false for the models that predate adaptive thinking and effort.
func thinksAdaptively(model string) bool { return !strings.Contains(model, "haiku-4") }

// describe answers as Anthropic does for one model, and as vLLM does for the list.
func (s *Server) describe(w http.ResponseWriter, r *http.Request) {
	if d := (&messages{}); d.key(r.Header) != s.Key {
		sendJSON(w, http.StatusUnauthorized, d.failure(http.StatusUnauthorized, "incorrect key"))
		return
	}
	if name, one := strings.CutPrefix(r.URL.Path, "/v1/models/"); one {
		adaptive := object{"supported": thinksAdaptively(name)}
		sendJSON(w, http.StatusOK, object{
			"type": "model", "id": name, "max_input_tokens": cmp.Or(s.WindowTokens, 1_000_000), "max_tokens": maxOutput,
			"capabilities": object{"effort": adaptive, "thinking": object{"supported": true, "types": object{"adaptive": adaptive}}},
		})
		return
	}
	model := object{"object": "model", "id": "test"}
	if s.WindowTokens > 0 && !s.Ollama {
		model["max_model_len"] = s.WindowTokens
	}
	sendJSON(w, http.StatusOK, object{"object": "list", "data": []object{{"object": "model", "id": "another", "max_model_len": 100}, model}})
}
