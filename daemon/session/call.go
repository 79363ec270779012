package session

import (
	"context"
	"slices"

	v1 "glovebox/proto/glovebox/v1"
)

const (
	maxDenials = 20
	maxCallIDs = 16
)

// Call is a running tool call or an attached process. Network events name the
// calls that were running, and an approval can last as long as one.
type Call struct {
	session *Session
	id      string
	tool    bool
	ctx     context.Context
	cancel  context.CancelFunc
	// denials and answers are guarded by session.mu.
	denials []*v1.NetworkEvent
	answers map[string]bool
}

// BeginCall marks the start of a tool call.
func (s *Session) BeginCall(id string) *Call { return s.beginCall(clip(id, maxNameSize), true) }

func (s *Session) beginCall(id string, tool bool) *Call {
	c := &Call{session: s, id: id, tool: tool, answers: map[string]bool{}}
	c.ctx, c.cancel = context.WithCancel(s.ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = append(s.calls, c)
	return c
}

// End withdraws the call's grants, and returns the first distinct network
// events that were refused or failed while it ran. It can be repeated.
func (c *Call) End() []*v1.NetworkEvent {
	s := c.session
	c.cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = slices.DeleteFunc(s.calls, func(other *Call) bool { return other == c })
	return c.denials
}

func (s *Session) callIDs() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.callIDsLocked()
}

// callIDsLocked names the newest running calls. While a tool call runs, the
// processes attached after it are its own, and are left out.
func (s *Session) callIDsLocked() (ids []string) {
	underTool := false
	for _, c := range s.calls {
		if (c.tool || !underTool) && !slices.Contains(ids, c.id) {
			ids = append(ids, c.id)
		}
		underTool = underTool || c.tool
	}
	return ids[max(0, len(ids)-maxCallIDs):]
}

// currentCallLocked returns the call that an answer is given for: the newest
// tool call, or else the newest process.
func (s *Session) currentCallLocked() (current *Call) {
	for _, c := range s.calls {
		if c.tool || current == nil || !current.tool {
			current = c
		}
	}
	return current
}

// recordNetwork journals event with record, and tells the running calls if it
// was refused or failed.
func (s *Session) recordNetwork(event *v1.NetworkEvent, record func(*v1.NetworkEvent, []string)) {
	record(event, s.callIDs())
	if event.Allowed && event.Code == "" {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	same := func(seen *v1.NetworkEvent) bool {
		return seen.Host == event.Host && seen.Port == event.Port && seen.Explanation == event.Explanation
	}
	for _, c := range s.calls {
		if len(c.denials) < maxDenials && !slices.ContainsFunc(c.denials, same) {
			c.denials = append(c.denials, event)
		}
	}
}
