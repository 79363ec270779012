package mcp

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"slices"
	"sync"
)

const clientHeader = "Mcp-Session-Id"

// openCalls lets notifications/cancelled end a call. A client of the 2025
// protocol sends it in a POST of its own, which a stateless SDK cannot connect
// with the call, and leaves the call's POST open.
type openCalls struct {
	tellOthers func(*http.Request, []byte)

	mu      sync.Mutex
	cancels map[callKey][]*context.CancelFunc
}

// callKey includes the client, since every client counts its requests from zero.
type callKey struct {
	key, session, client string
	id                   any // a string or a number
}

// track acts on the message in an admitted request. cancel ends that request,
// and the caller calls done when it is over.
func (o *openCalls) track(w http.ResponseWriter, r *http.Request, body []byte, t target, cancel context.CancelFunc) (done func()) {
	var message struct {
		Method string
		ID     any
		Params struct{ RequestID any }
	}
	_ = json.Unmarshal(body, &message)
	call := callKey{key: t.key, session: t.session, client: r.Header.Get(clientHeader)}
	switch {
	case message.Method == "initialize":
		// The client repeats this on each request. Nothing is stored under it.
		w.Header().Set(clientHeader, rand.Text())
	case message.Method == "tools/call" && isID(message.ID):
		call.id = message.ID
		return o.add(call, &cancel)
	case message.Method == "notifications/cancelled" && isID(message.Params.RequestID):
		call.id = message.Params.RequestID
		if !o.cancel(call) {
			o.tellOthers(r, body)
		}
	}
	return func() {}
}

func isID(id any) bool {
	switch id.(type) {
	case string, float64:
		return true
	}
	return false
}

func (o *openCalls) add(call callKey, cancel *context.CancelFunc) (remove func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.cancels[call] = append(o.cancels[call], cancel)
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.cancels[call] = slices.DeleteFunc(o.cancels[call], func(c *context.CancelFunc) bool { return c == cancel })
		if len(o.cancels[call]) == 0 {
			delete(o.cancels, call)
		}
	}
}

// cancel spares calls that it cannot tell apart, from clients that made no handshake.
func (o *openCalls) cancel(call callKey) (found bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	open := o.cancels[call]
	if len(open) == 1 {
		(*open[0])()
	}
	return len(open) > 0
}
