package brain

import (
	"context"
	"errors"
	"sync"

	"glovebox/daemon/brain/tracing"
	"glovebox/daemon/fault"
	"glovebox/internal/text"
	v1 "glovebox/proto/glovebox/v1"
)

// sessionAgent is the brain's state for one session, for as long as anyone uses it.
type sessionAgent struct {
	*Brain
	sandbox    sandbox
	id, tenant string
	users      int // guarded by Brain.agentsMu

	// life stands in for the brain's, and also ends when the session moves to another host.
	// So a move leaves a run as a closing daemon does.
	life context.Context
	// dispose follows the last release.
	dispose func()
	// control admits one change from outside the loop at a time. It is taken before mu.
	control sync.Mutex
	// shell admits one tool call at a time. It is taken before mu.
	shell chan struct{}

	// mu orders the session's agent events, and guards what follows.
	mu sync.Mutex
	// transcript is loaded only for a run.
	transcript *transcript
	// loop is the goroutine of the current run, or nil.
	loop *loop
	// next is the offset after the latest step that was written here.
	next uint64
}

// acquire returns a session's agent. Each call needs a release.
func (b *Brain) acquire(box sandbox) (*sessionAgent, error) {
	info := box.Info()
	b.agentsMu.Lock()
	defer b.agentsMu.Unlock()
	if b.life.Err() != nil {
		return nil, errClosed
	}
	if hasMoved(box) {
		return nil, context.Cause(box.Context())
	}
	s := b.agents[info.GetId()]
	// A session may come back before its last agent here has let go.
	if s == nil || hasMoved(s.sandbox) {
		s = &sessionAgent{Brain: b, sandbox: box, id: info.GetId(), tenant: info.GetTenant(), shell: make(chan struct{}, 1)}
		life, end := context.WithCancelCause(b.life)
		stop := context.AfterFunc(box.Context(), func() {
			if hasMoved(box) {
				end(context.Cause(box.Context()))
			}
		})
		s.life, s.dispose = life, func() {
			stop()
			end(nil)
		}
		b.agents[s.id] = s
	}
	s.users++
	b.acquired.Add(1)
	return s, nil
}

func hasMoved(box sandbox) bool { return errors.Is(context.Cause(box.Context()), fault.Moved) }

func (s *sessionAgent) release() {
	s.agentsMu.Lock()
	defer s.agentsMu.Unlock()
	if s.users--; s.users == 0 {
		if s.dispose(); s.agents[s.id] == s {
			delete(s.agents, s.id)
		}
	}
	s.acquired.Done()
}

// load reads the conversation as it was before an offset. Without one it returns store.ErrNotFound.
func (s *sessionAgent) load(ctx context.Context, before uint64) (*transcript, error) {
	timeline, err := s.Store.Timeline(ctx, s.id, before)
	if err != nil {
		return nil, err
	}
	t := &transcript{}
	return t, s.Store.Conversation(ctx, timeline, t.apply)
}

func agentEvent(step *v1.AgentEvent) *v1.Event { return &v1.Event{Kind: &v1.Event_Agent{Agent: step}} }

// writeLocked makes steps durable, all or none, and only then applies them. It
// returns the first one's event.
func (s *sessionAgent) writeLocked(ctx context.Context, steps ...*v1.AgentEvent) (*v1.Event, error) {
	if hasMoved(s.sandbox) {
		return nil, context.Cause(s.sandbox.Context())
	}
	events := make([]*v1.Event, len(steps))
	for i, step := range steps {
		if !step.External && step.RunId == "" {
			step.RunId = s.transcript.run.id
		}
		events[i] = agentEvent(step)
	}
	if err := s.Journal.Append(context.WithoutCancel(ctx), s.id, events...); err != nil {
		return nil, err
	}
	for _, event := range events {
		if s.next = event.Offset + 1; !event.GetAgent().External {
			s.trace(s.transcript, event.GetAgent())
			s.transcript.apply(event)
		}
	}
	return events[0], nil
}

// trace comes before t has the step.
func (s *sessionAgent) trace(t *transcript, step *v1.AgentEvent) {
	if t.run == nil {
		return
	}
	var call *v1.ToolCall
	if len(t.pending) > 0 {
		call = t.pending[0].ToolCall
	}
	s.Tracer.Step(tracing.Run{ID: t.run.id, Session: s.id, Tenant: s.tenant, Model: t.task.GetTask().GetModel(), Start: t.run.start}, t.stepTime, step, call)
}

// liveOutput returns what passes on the pieces of the turn or the call that is about to begin.
func (s *sessionAgent) liveOutput(callID string) func(v1.LiveKind, []byte) {
	s.mu.Lock()
	next, first := s.next, true
	s.mu.Unlock()
	return func(kind v1.LiveKind, data []byte) {
		s.Journal.Publish(s.id, next, &v1.LiveOutput{Kind: kind, Data: data, CallId: text.Clip(callID, maxID), First: first})
		first = false
	}
}

func (s *sessionAgent) write(ctx context.Context, steps ...*v1.AgentEvent) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, err := s.writeLocked(ctx, steps...)
	return err
}

func notice(text string) *v1.AgentEvent {
	return &v1.AgentEvent{Step: &v1.AgentEvent_Notice{Notice: text}}
}

// describe words an error for the journal, which the tenant reads. A fault's cause,
// and an error that has no status, may name the host's files, so they go to the log.
func (s *sessionAgent) describe(err error) string {
	known, ok := errors.AsType[fault.Public](err)
	if !ok || errors.Unwrap(known) != nil {
		s.Logger.Error("agent step failed", "session", s.id, "error", err)
	}
	if ok {
		return text.Excerpt(known.GRPCStatus().Message(), 2000)
	}
	return "Glovebox failed at this step: its log has the cause"
}
