package brain

import (
	"context"
	"errors"
	"sync"
	"time"

	"glovebox/daemon/hostfault"
	v1 "glovebox/proto/glovebox/v1"
)

// seat is the brain's place at one session, for as long as anyone uses it.
type seat struct {
	*Brain
	hands      hands
	id, tenant string
	users      int // guarded by Brain.seatsMu

	// shell admits one tool call at a time. It is taken before mu.
	shell chan struct{}

	// mu orders the session's agent events, and guards what follows.
	mu sync.Mutex
	// log is nil until someone needs it.
	log *transcript
	// loop is the goroutine of the current run, or nil.
	loop *loop
}

// sit returns a session's seat. Each call needs a leave.
func (b *Brain) sit(h hands) (*seat, error) {
	info := h.Info()
	b.seatsMu.Lock()
	defer b.seatsMu.Unlock()
	if b.life.Err() != nil {
		return nil, errClosed
	}
	s := b.seats[info.GetId()]
	if s == nil {
		s = &seat{Brain: b, hands: h, id: info.GetId(), tenant: info.GetTenant(), shell: make(chan struct{}, 1)}
		b.seats[s.id] = s
	}
	s.users++
	b.seated.Add(1)
	return s, nil
}

func (s *seat) leave() {
	s.seatsMu.Lock()
	defer s.seatsMu.Unlock()
	if s.users--; s.users == 0 {
		delete(s.seats, s.id)
	}
	s.seated.Done()
}

// load reads the transcript from the journal, once. The caller holds mu.
func (s *seat) load(ctx context.Context) error {
	if s.log != nil {
		return nil
	}
	events, err := s.Journal.Steps(ctx, s.id)
	if err != nil {
		return err
	}
	s.log = &transcript{}
	for _, e := range events {
		s.log.apply(e.GetTime().AsTime(), e.GetAgent())
	}
	return nil
}

// writeLocked makes steps durable, all or none, and only then applies them. It
// returns the first one's offset.
func (s *seat) writeLocked(ctx context.Context, steps ...*v1.AgentEvent) (uint64, error) {
	events := make([]*v1.Event, len(steps))
	for i, step := range steps {
		events[i] = &v1.Event{Kind: &v1.Event_Agent{Agent: step}}
	}
	if err := s.Journal.Append(context.WithoutCancel(ctx), s.id, events...); err != nil {
		return 0, err
	}
	if s.log != nil {
		for _, step := range steps {
			s.log.apply(time.Now(), step)
		}
	}
	return events[0].GetOffset(), nil
}

func (s *seat) write(ctx context.Context, steps ...*v1.AgentEvent) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, err := s.writeLocked(ctx, steps...)
	return err
}

func notice(text string) *v1.AgentEvent {
	return &v1.AgentEvent{Step: &v1.AgentEvent_Notice{Notice: text}}
}

// describe words an error for the journal, which the tenant reads. One that is
// not a status may name the host's files, so it goes to the log instead.
func (s *seat) describe(err error) string {
	known, ok := errors.AsType[hostfault.Status](err)
	if !ok || errors.As(err, new(*hostfault.Error)) {
		s.Logger.Error("agent step failed", "session", s.id, "error", err)
	}
	if ok {
		return clip(known.GRPCStatus().Message(), 2000)
	}
	return "Glovebox failed at this step: its log has the cause"
}
