// Package brain runs a model loop on the host, whose tool calls run in a session.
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

	"glovebox/daemon/brain/tools"
	"glovebox/daemon/brain/tracing"
	"glovebox/daemon/brain/usage"
	"glovebox/daemon/fault"
	"glovebox/daemon/journal"
	"glovebox/daemon/session"
	"glovebox/daemon/store"
	"glovebox/network/gateway"
	v1 "glovebox/proto/glovebox/v1"
)

// Config is what a Brain works with.
type Config struct {
	Engine  *session.Engine
	Journal *journal.Journal
	Store   *store.Store
	Tenants session.Tenants
	Secrets session.Secrets
	// Network is how remote MCP servers are reached.
	Network gateway.Settings
	// Prices are by a model's name.
	Prices map[string]usage.Price
	Tracer *tracing.Tracer
	Logger hclog.Logger
}

// Brain runs the tasks of one engine's sessions.
type Brain struct {
	Config
	getenv func(string) string
	tools  tools.Shell
	// backoff is the wait before a first retry.
	backoff time.Duration

	life     context.Context
	close    context.CancelCauseFunc
	acquired sync.WaitGroup

	agentsMu sync.Mutex // is taken after a sessionAgent's mu, and also orders close
	agents   map[string]*sessionAgent
}

var errClosed = fault.Stopping.New("the daemon is stopping: call again once it is back")

// New returns a Brain. It takes the operator's keys from the environment.
func New(c Config) *Brain {
	b := &Brain{Config: c, getenv: os.Getenv, tools: tools.Shell{Dir: "/tmp"}, backoff: time.Second, agents: map[string]*sessionAgent{}}
	b.life, b.close = context.WithCancelCause(context.Background())
	return b
}

// Recover carries on the runs that an earlier daemon left unfinished. A
// session whose journal cannot be read is logged, and stops no other.
func (b *Brain) Recover(ctx context.Context) error {
	for _, s := range b.Engine.Live() {
		if b.PickUp(ctx, s); ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return nil
}

// PickUp is Recover for one session, such as one that has moved here.
func (b *Brain) PickUp(ctx context.Context, s *session.Session) {
	if err := b.recover(ctx, engineSandbox{s}); err != nil && ctx.Err() == nil {
		b.Logger.Error("cannot recover a run", "session", s.ID(), "error", err)
	}
}

func (b *Brain) recover(ctx context.Context, box sandbox) error {
	return b.with(box, func(s *sessionAgent) error { return s.pickUp(ctx) })
}

// pickUp starts a loop for the run that the journal has open, unless it has one. The caller holds mu.
func (s *sessionAgent) pickUp(ctx context.Context) error {
	open, err := s.Store.RunIsOpen(ctx, s.id)
	if err != nil || !open || s.loop != nil {
		return err
	}
	if s.transcript, err = s.load(ctx, store.Now); err == nil {
		s.resume()
	}
	return err
}

// Close stops every loop where it is, and leaves tool calls running for the
// next daemon. It must come before the engine's Close.
func (b *Brain) Close() {
	b.Stop()
	b.acquired.Wait()
}

// Stop is Close without the wait.
func (b *Brain) Stop() {
	b.agentsMu.Lock()
	defer b.agentsMu.Unlock()
	b.close(errClosed)
}

// with calls fn on a session's agent, locked.
func (b *Brain) with(box sandbox, fn func(*sessionAgent) error) error {
	s, err := b.acquire(box)
	if err != nil {
		return err
	}
	defer s.release()
	s.control.Lock()
	defer s.control.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	defer func() {
		if s.loop == nil {
			s.transcript = nil
		}
	}()
	return fn(s)
}

// StartTask begins a conversation, in place of any earlier one. The operator
// needs no grant of the host's keys.
func (b *Brain) StartTask(ctx context.Context, on *session.Session, operator bool, r *v1.StartTaskRequest) (*v1.StartTaskResponse, error) {
	first, err := b.startTask(ctx, engineSandbox{on}, operator, r)
	return &v1.StartTaskResponse{Offset: first.GetOffset(), RunId: first.GetAgent().GetRunId()}, err
}

// SendMessage adds a follow-up, and starts a run unless one is going.
func (b *Brain) SendMessage(ctx context.Context, on *session.Session, operator bool, r *v1.SendMessageRequest) (*v1.SendMessageResponse, error) {
	first, err := b.sendMessage(ctx, engineSandbox{on}, operator, r)
	return &v1.SendMessageResponse{Offset: first.GetOffset(), RunId: first.GetAgent().GetRunId()}, err
}

// ReleaseTools ends the hold on a run's calls. It can be repeated.
func (b *Brain) ReleaseTools(ctx context.Context, on *session.Session) error {
	return b.with(engineSandbox{on}, func(s *sessionAgent) error { return s.releaseTools(ctx) })
}

// Interrupt ends the current run, if any, and returns once that is journaled.
func (b *Brain) Interrupt(ctx context.Context, on *session.Session) error {
	return b.interrupt(ctx, engineSandbox{on})
}

func (b *Brain) interrupt(ctx context.Context, box sandbox) error {
	var l *loop
	if err := b.with(box, func(s *sessionAgent) error { l = s.loop; return nil }); err != nil || l == nil {
		return err
	}
	// The running command is killed in the guest. If that cannot wake, the run ends without it.
	_ = box.Wake(ctx)
	l.stop(errInterrupted)
	select {
	case <-l.done:
		if hasMoved(box) {
			return context.Cause(box.Context())
		}
		return context.Cause(b.life)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Rewind takes a session and its conversation to one of its snapshots.
func (b *Brain) Rewind(ctx context.Context, on *session.Session, operator bool, r *v1.RewindSessionRequest) (*v1.RewindSessionResponse, error) {
	return b.rewind(ctx, engineSandbox{on}, operator, r)
}

// Continue goes on with the run that a fork left off, if there is one. It can be repeated.
func (b *Brain) Continue(ctx context.Context, on *session.Session, operator bool) error {
	return b.with(engineSandbox{on}, func(s *sessionAgent) error { return s.continueFork(ctx, operator) })
}

// WaitingCall returns the call that is its caller's to answer, if there is one.
func (b *Brain) WaitingCall(on *session.Session) (*v1.GetWaitingCallResponse, error) {
	return b.waitingCall(engineSandbox{on})
}

// AnswerCall gives that call its result.
func (b *Brain) AnswerCall(ctx context.Context, on *session.Session, r *v1.AnswerCallRequest) error {
	return b.answerCall(ctx, engineSandbox{on}, r)
}

// CallTool runs one tool call for another harness. One that has no id gets spareID, unless that is empty.
func (b *Brain) CallTool(ctx context.Context, on *session.Session, r *v1.CallToolRequest, spareID string) (*v1.ToolResult, error) {
	return b.callTool(ctx, engineSandbox{on}, r, spareID)
}
