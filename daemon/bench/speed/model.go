package speed

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"time"

	"glovebox/internal/wait"
)

// script is what the stand-in model does. It travels as the model's name.
type script struct {
	steps int
	think time.Duration
}

const scriptForm = "%d-steps-%d-ns"

func (s script) model() string { return "openai:" + fmt.Sprintf(scriptForm, s.steps, s.think) }

// serveModel returns the base URL of a chat completions server on loopback, which the caller closes.
func serveModel() (server *http.Server, url string, err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, "", fmt.Errorf("start the stand-in model: %w", err)
	}
	server = &http.Server{Handler: http.HandlerFunc(answer)}
	go server.Serve(listener) //nolint:errcheck // a failure shows in the run
	return server, "http://" + listener.Addr().String(), nil
}

// answer thinks, and then runs the small command, or after the last step ends the run.
func answer(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Model    string
		Messages []struct{ Role string }
	}
	var s script
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<20)).Decode(&request)
	if err == nil {
		_, err = fmt.Sscanf(request.Model, scriptForm, &s.steps, &s.think)
	}
	if err == nil {
		err = wait.Sleep(r.Context(), s.think)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	done := 0
	for _, m := range request.Messages {
		if m.Role == "tool" {
			done++
		}
	}
	choice := `"delta": {"content": "done"}, "finish_reason": "stop"`
	if done < s.steps {
		choice = fmt.Sprintf(`"delta": {"tool_calls": [{"index": 0, "id": "call_%d", "type": "function", "function": {"name": "bash", "arguments": %q}}]}, "finish_reason": "tool_calls"`,
			done, fmt.Sprintf(`{"command": %q}`, smallCommand))
	}
	w.Header().Set("Content-Type", "text/event-stream")
	fmt.Fprintf(w, "data: {\"choices\": [{\"index\": 0, %s}]}\n\ndata: [DONE]\n\n", choice)
}
