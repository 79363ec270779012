package session

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	v1 "glovebox/proto/glovebox/v1"
)

// The wait between two polls for exits doubles from the first to the second.
const minExitPoll, maxExitPoll = 125 * time.Millisecond, 2 * time.Second

// exitWatch holds the processes of one VM whose exits no client may be waiting
// for. They are polled, because attaching would consume their output.
type exitWatch struct {
	mu sync.Mutex // guards ids
	// ids is nil unless pollExits is running.
	ids map[string]struct{}
}

// pending returns the watched ids. Once it has returned none, the next
// watchExits starts a new poller.
func (w *exitWatch) pending() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.ids) == 0 {
		w.ids = nil
	}
	return slices.Sorted(maps.Keys(w.ids))
}

func (w *exitWatch) forget(id string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.ids, id)
}

// watchExits journals the exits of these processes, for as long as m lives.
func (s *Session) watchExits(m *machine, ids ...string) {
	w := &m.exits
	w.mu.Lock()
	start := w.ids == nil && len(ids) > 0
	if start {
		w.ids = map[string]struct{}{}
	}
	for _, id := range ids {
		w.ids[id] = struct{}{}
	}
	w.mu.Unlock()
	if start {
		s.engine.background(func() { s.pollExits(m) })
	}
}

// watchStoredExits takes up the processes that were running at a pause, a fork
// or the last daemon's end.
func (s *Session) watchStoredExits(m *machine) {
	generation := s.record().info.Generation
	s.engine.background(func() {
		ids, err := s.engine.column(m.ctx, "SELECT id FROM processes WHERE session = ? AND generation = ? AND NOT exited", s.id, generation)
		if err != nil && m.ctx.Err() == nil {
			s.engine.cfg.Logger.Error("a session's running processes were not read", "session", s.id, "error", err)
		}
		s.watchExits(m, ids...)
	})
}

// pollExits takes no lease, which would keep the session from idling.
func (s *Session) pollExits(m *machine) {
	ctx, cancel := context.WithCancel(m.ctx)
	defer cancel()
	defer context.AfterFunc(s.engine.ctx, cancel)()
	for wait := minExitPoll; ; wait = min(2*wait, maxExitPoll) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		if s.await(ctx, func() bool { return !s.frozen && !m.stalled }) != nil {
			return
		}
		ids := m.exits.pending()
		if len(ids) == 0 {
			return
		}
		if err := s.collectExits(ctx, m, ids); err != nil && ctx.Err() == nil {
			s.engine.cfg.Logger.Debug("the guest did not list its processes", "session", s.id, "error", err)
		}
	}
}

func (s *Session) collectExits(ctx context.Context, m *machine, ids []string) error {
	list, err := m.client.Processes.ListProcesses(ctx, &v1.ListProcessesRequest{})
	if err != nil {
		return err
	}
	listed := map[string]*v1.Process{}
	for _, p := range list.Processes {
		listed[p.Id] = p
	}
	for _, id := range ids {
		p := listed[id]
		if p == nil {
			p, err = describeUnlisted(ctx, m, id)
			if status.Code(err) == codes.NotFound {
				m.exits.forget(id) // It never started.
			} else if err != nil {
				return err
			}
		}
		if exit := p.GetExit(); exit != nil {
			s.journalExit(m, id, exit)
		}
	}
	return nil
}

// describeUnlisted asks for a process that ended too long ago to be listed. The
// guest still has its exit, and none of its output.
func describeUnlisted(ctx context.Context, m *machine, id string) (*v1.Process, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := m.client.Processes.AttachProcess(ctx, &v1.AttachProcessRequest{ProcessId: id})
	if err != nil {
		return nil, err
	}
	first, err := stream.Recv()
	return first.GetProcess(), err
}

// journalExit can be repeated.
func (s *Session) journalExit(m *machine, id string, exit *v1.ProcessExit) {
	m.exits.forget(id)
	mark := once("UPDATE processes SET exited = 1 WHERE session = ? AND id = ? AND NOT exited", s.id, id)
	exited := &v1.ProcessExited{ProcessId: id, Exit: exit}
	s.engine.cfg.Journal.Post(s.id, mark, &v1.Event{CallIds: s.callIDs(), Kind: &v1.Event_ProcessExited{ProcessExited: exited}})
}
