package session

import (
	"context"
	"slices"
	"sync"

	"glovebox/internal/text"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	maxDenials = 20
	maxCallIDs = 16
)

// calls holds a session's running calls, and the questions that they wait for.
type calls struct {
	session *Session

	mu        sync.Mutex // guards the fields below, and each Call's denials and answers
	running   []*Call
	questions map[string]*question
}

// Call is a running tool call or an attached process. Network events name the
// calls that were running, and an approval can last as long as one.
type Call struct {
	calls   *calls
	id      string
	tool    bool
	ctx     context.Context
	cancel  context.CancelFunc
	denials []*v1.NetworkEvent
	answers map[string]bool
}

// BeginCall marks the start of a tool call.
func (s *Session) BeginCall(id string) *Call { return s.calls.begin(text.Clip(id, maxNameSize), true) }

func (cs *calls) begin(id string, tool bool) *Call {
	c := &Call{calls: cs, id: id, tool: tool, answers: map[string]bool{}}
	c.ctx, c.cancel = context.WithCancel(cs.session.ctx)
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.running = append(cs.running, c)
	return c
}

// End withdraws the call's grants, and returns the first distinct network
// events that were refused or failed while it ran. It can be repeated.
func (c *Call) End() []*v1.NetworkEvent {
	cs := c.calls
	if c.ctx.Err() == nil {
		c.cancel()
		// The gateway's last events still name this call. One that fails to sync has no connections.
		_ = cs.session.network.sync()
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.running = slices.DeleteFunc(cs.running, func(other *Call) bool { return other == c })
	return c.denials
}

func (cs *calls) ids() []string {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return cs.idsLocked()
}

// idsLocked names the newest running calls. While a tool call runs, the
// processes attached after it are its own, and are left out.
func (cs *calls) idsLocked() (ids []string) {
	underTool := false
	for _, c := range cs.running {
		if (c.tool || !underTool) && !slices.Contains(ids, c.id) {
			ids = append(ids, c.id)
		}
		underTool = underTool || c.tool
	}
	return ids[max(0, len(ids)-maxCallIDs):]
}

// currentLocked returns the call that an answer is given for: the newest tool
// call, or else the newest process.
func (cs *calls) currentLocked() (current *Call) {
	for _, c := range cs.running {
		if c.tool || current == nil || !current.tool {
			current = c
		}
	}
	return current
}

// noteRefusal tells the running calls of a network event that was refused or failed.
func (cs *calls) noteRefusal(event *v1.NetworkEvent) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	same := func(seen *v1.NetworkEvent) bool {
		return seen.Host == event.Host && seen.Port == event.Port && seen.Explanation == event.Explanation
	}
	for _, c := range cs.running {
		if len(c.denials) < maxDenials && !slices.ContainsFunc(c.denials, same) {
			c.denials = append(c.denials, event)
		}
	}
}
