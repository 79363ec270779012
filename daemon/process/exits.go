package process

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/internal/wait"
	v1 "glovebox/proto/glovebox/v1"
)

// The wait between two polls for exits doubles from the first to the second.
const minExitPoll, maxExitPoll = 125 * time.Millisecond, 2 * time.Second

// Exits journals the exits of one VM's processes. Those that no client may be
// waiting for are polled, because attaching would consume their output.
type Exits struct {
	ledger *Ledger
	guest  v1.ProcessServiceClient
	// watched has room for one signal that ids has grown.
	watched chan struct{}

	mu  sync.Mutex // guards ids
	ids map[string]struct{}
}

// Exits returns the journal of exits for a VM.
func (l *Ledger) Exits(guest v1.ProcessServiceClient) *Exits {
	return &Exits{ledger: l, guest: guest, watched: make(chan struct{}, 1), ids: map[string]struct{}{}}
}

// Record journals an exit. It can be repeated.
func (e *Exits) Record(id string, exit *v1.ProcessExit) {
	e.forget(id)
	e.ledger.exit(id, exit)
}

// Watch has Poll look for the exits of these processes.
func (e *Exits) Watch(ids ...string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, id := range ids {
		e.ids[id] = struct{}{}
	}
	select {
	case e.watched <- struct{}{}:
	default:
	}
}

func (e *Exits) forget(id string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.ids, id)
}

func (e *Exits) pending() []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Sorted(maps.Keys(e.ids))
}

// Poll runs until ctx ends. It begins with the generation's processes that were
// running at a pause, a fork or the last daemon's end. It asks the guest only
// once awaitRunning has returned, and not at all while nothing is watched.
func (e *Exits) Poll(ctx context.Context, generation uint32, awaitRunning func(context.Context) error) {
	l := e.ledger
	stored, err := l.Store.RunningProcesses(ctx, l.Session, generation)
	if err != nil && ctx.Err() == nil {
		l.Logger.Error("a session's running processes were not read", "session", l.Session, "error", err)
	}
	e.Watch(stored...)
	for {
		select {
		case <-e.watched:
		case <-ctx.Done():
			return
		}
		for delay := minExitPoll; len(e.pending()) > 0; delay = min(2*delay, maxExitPoll) {
			if wait.Sleep(ctx, delay) != nil || awaitRunning(ctx) != nil {
				return
			}
			if err := e.collect(ctx, e.pending()); err != nil && ctx.Err() == nil {
				l.Logger.Debug("the guest did not list its processes", "session", l.Session, "error", err)
			}
		}
	}
}

func (e *Exits) collect(ctx context.Context, ids []string) error {
	if len(ids) == 0 {
		return nil
	}
	list, err := e.guest.ListProcesses(ctx, &v1.ListProcessesRequest{})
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
			p, err = e.describeUnlisted(ctx, id)
			if status.Code(err) == codes.NotFound {
				e.forget(id) // It never started.
			} else if err != nil {
				return err
			}
		}
		if exit := p.GetExit(); exit != nil {
			e.Record(id, exit)
		}
	}
	return nil
}

// describeUnlisted asks for a process that ended too long ago to be listed. The
// guest still has its exit, and none of its output.
func (e *Exits) describeUnlisted(ctx context.Context, id string) (*v1.Process, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := e.guest.AttachProcess(ctx, &v1.AttachProcessRequest{ProcessId: id})
	if err != nil {
		return nil, err
	}
	first, err := stream.Recv()
	return first.GetProcess(), err
}
