// Package brain runs a model loop on the host, with a session as its hands.
//
// The loop's only state is the agent events of the session's journal. Each is
// durable before it takes effect, so any later daemon can carry a run on.
package brain

import (
	"context"
	"os"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"glovebox/daemon/brain/tools"
	"glovebox/daemon/journal"
	"glovebox/daemon/session"
	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

// Config is what a Brain works with.
type Config struct {
	Engine  *session.Engine
	Journal *journal.Journal
	Store   *store.Store
	Tenants session.Tenants
	Secrets session.Secrets
	Logger  hclog.Logger
}

// Brain runs the tasks of one engine's sessions.
type Brain struct {
	Config
	getenv func(string) string
	tools  tools.Shell
	// backoff is the wait before a first retry.
	backoff time.Duration

	life   context.Context
	close  context.CancelCauseFunc
	seated sync.WaitGroup

	seatsMu sync.Mutex // is taken after a seat's mu, and also orders close
	seats   map[string]*seat
}

var errClosed = status.Error(codes.Unavailable, "the daemon is stopping: call again once it is back")

// New returns a Brain. It takes the operator's keys from the environment.
func New(c Config) *Brain {
	b := &Brain{Config: c, getenv: os.Getenv, tools: tools.Shell{Dir: "/tmp"}, backoff: time.Second, seats: map[string]*seat{}}
	b.life, b.close = context.WithCancelCause(context.Background())
	return b
}

// Recover carries on the runs that an earlier daemon left unfinished. A
// session whose journal cannot be read is logged, and stops no other.
func (b *Brain) Recover(ctx context.Context) error {
	for _, s := range b.Engine.Live() {
		if err := b.recover(ctx, engineHands{s}); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			b.Logger.Error("cannot recover a run", "session", s.ID(), "error", err)
		}
	}
	return nil
}

func (b *Brain) recover(ctx context.Context, h hands) error {
	return b.with(ctx, h, func(s *seat) error { s.resume(); return nil })
}

// Close stops every loop where it is, and leaves tool calls running for the
// next daemon. It must come before the engine's Close.
func (b *Brain) Close() {
	b.seatsMu.Lock()
	b.close(errClosed)
	b.seatsMu.Unlock()
	b.seated.Wait()
}

// with calls fn on a session's seat, locked and with its transcript.
func (b *Brain) with(ctx context.Context, h hands, fn func(*seat) error) error {
	s, err := b.sit(h)
	if err != nil {
		return err
	}
	defer s.leave()
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.load(ctx); err != nil {
		return err
	}
	return fn(s)
}

// StartTask begins a conversation, in place of any earlier one, and returns the
// offset of its first event. The operator needs no grant of the host's keys.
func (b *Brain) StartTask(ctx context.Context, on *session.Session, operator bool, r *v1.StartTaskRequest) (offset uint64, err error) {
	if err := on.Wake(ctx); err != nil {
		return 0, err
	}
	err = b.with(ctx, engineHands{on}, func(s *seat) (err error) {
		offset, err = s.startTask(ctx, operator, r)
		return err
	})
	return offset, err
}

// SendMessage adds a follow-up, starts a run unless one is going, and returns
// the message's offset.
func (b *Brain) SendMessage(ctx context.Context, on *session.Session, operator bool, text string) (offset uint64, err error) {
	if err := on.Wake(ctx); err != nil {
		return 0, err
	}
	err = b.with(ctx, engineHands{on}, func(s *seat) (err error) {
		offset, err = s.sendMessage(ctx, operator, text)
		return err
	})
	return offset, err
}

// ReleaseTools ends the hold on a task's calls. It can be repeated.
func (b *Brain) ReleaseTools(ctx context.Context, on *session.Session) error {
	return b.with(ctx, engineHands{on}, func(s *seat) error { return s.releaseTools(ctx) })
}

// Interrupt ends the current run, if any, and returns once that is journaled.
func (b *Brain) Interrupt(ctx context.Context, on *session.Session) error {
	return b.interrupt(ctx, engineHands{on})
}

func (b *Brain) interrupt(ctx context.Context, h hands) error {
	var l *loop
	if err := b.with(ctx, h, func(s *seat) error { l = s.loop; return nil }); err != nil || l == nil {
		return err
	}
	// The running command is killed in the guest. If that cannot wake, the run ends without it.
	_ = h.Wake(ctx)
	l.stop(errInterrupted)
	select {
	case <-l.done:
		return context.Cause(b.life)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// CallTool runs one tool call for another harness.
func (b *Brain) CallTool(ctx context.Context, on *session.Session, r *v1.CallToolRequest) (*v1.ToolResult, error) {
	if err := on.Wake(ctx); err != nil {
		return nil, err
	}
	s, err := b.sit(engineHands{on})
	if err != nil {
		return nil, err
	}
	defer s.leave()
	return s.callTool(ctx, r)
}
