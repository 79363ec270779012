package session

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"glovebox/daemon/journal"
	"glovebox/daemon/store"
	"glovebox/network/policy"
	v1 "glovebox/proto/glovebox/v1"
)

// Session is a policy, a disk and a journal, with at most one VM.
type Session struct {
	engine     *Engine
	id, tenant string
	// size is read for the numbers that never change: vCPUs, memory and disk.
	size     shape
	reserved Usage
	network  *journal.NetworkLog
	// sent counts the bytes that the gateway has sent upstream, over all the session's VMs.
	sent atomic.Int64
	// baselineInFlight counts the bytes of imports that are being copied to the baseline.
	baselineInFlight atomic.Int64

	// ctx ends when this engine stops serving the session. Its cause is the
	// error that calls get from then on.
	ctx context.Context
	end context.CancelCauseFunc
	// turn is held for each change of state, and taken before saving and mu.
	turn chan struct{}
	// unattached, which the turn guards, is an inherited VM that is yet to be taken over.
	unattached *vmRecord
	// saving orders changes to the record, and is taken before mu.
	saving sync.Mutex

	mu     sync.Mutex // guards the fields below
	rec    record
	policy *policy.Policy
	vm     *machine
	// frozen keeps new calls off vm while a snapshot is taken.
	frozen bool
	// changed is closed and replaced when rec, vm, frozen or leases change.
	changed chan struct{}
	// leases counts short calls, and active everything that keeps the session from idling.
	leases, active int
	lastActive     time.Time
	// lastLoss says why the generation last grew.
	lastLoss  string
	timer     *time.Timer
	calls     []*Call
	questions map[string]*question
}

func (e *Engine) newSession(r record) *Session {
	s := &Session{
		engine: e, id: r.info.Id, tenant: r.info.Tenant, size: r.Shape, rec: r,
		network: e.cfg.Journal.Network(r.info.Id),
		turn:    make(chan struct{}, 1), changed: make(chan struct{}), lastActive: time.Now(),
	}
	s.ctx, s.end = context.WithCancelCause(context.Background())
	return s
}

// ID returns the session's id.
func (s *Session) ID() string { return s.id }

// Info returns a copy of what the API says about the session.
func (s *Session) Info() *v1.Session { return proto.CloneOf(s.record().info) }

// Context ends when the session does, or when the engine closes.
func (s *Session) Context() context.Context { return s.ctx }

func (s *Session) record() record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.rec
}

func (s *Session) machine() *machine {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.vm
}

// modify changes fields under mu, and wakes whoever waits on them.
func (s *Session) modify(fn func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fn()
	close(s.changed)
	s.changed = make(chan struct{})
}

// await blocks until ready, which runs under mu, returns true.
func (s *Session) await(ctx context.Context, ready func() bool) error {
	for {
		if s.ctx.Err() != nil {
			return context.Cause(s.ctx)
		}
		s.mu.Lock()
		ok, changed := ready(), s.changed
		s.mu.Unlock()
		if ok {
			return nil
		}
		select {
		case <-changed:
		case <-s.ctx.Done():
		case <-ctx.Done():
			return explain(ctx.Err())
		}
	}
}

// update stores a changed record with its events, and then makes it current.
// A change of state is journaled too.
func (s *Session) update(change func(*record), events ...*v1.Event) error {
	s.saving.Lock()
	defer s.saving.Unlock()
	old := s.record()
	r := old.clone()
	change(&r)
	r.info.Stalled = r.info.Stalled && r.info.State == running
	changed := r.info.State != old.info.State || r.info.Stalled != old.info.Stalled || r.info.Reason != old.info.Reason
	if changed {
		events = append(events, r.stateEvent())
	}
	if err := s.engine.cfg.Step("save the session"); err != nil {
		return err
	}
	defer s.engine.timeStep("save the session")()
	save := func(tx *store.Tx) error { return r.save(tx, s.engine.owner.name, "") }
	if err := s.engine.cfg.Journal.Commit(context.Background(), s.id, save, events...); err != nil {
		return err
	}
	if changed {
		state := strings.ToLower(strings.TrimPrefix(r.info.State.String(), "SESSION_STATE_"))
		s.engine.cfg.Logger.Info("session changed state", "session", s.id, "tenant", s.tenant, "state", state, "reason", r.info.Reason)
	}
	s.modify(func() {
		s.rec = r
		s.armLocked()
	})
	return nil
}

// change runs fn as the only change of state. The caller's context bounds the
// wait for the turn alone, so that a dropped client leaves nothing half done.
func (s *Session) change(ctx context.Context, fn func() error) error {
	select {
	case s.turn <- struct{}{}:
	case <-s.ctx.Done():
		return context.Cause(s.ctx)
	case <-ctx.Done():
		return explain(ctx.Err())
	}
	defer func() { <-s.turn }()
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	err := fn()
	if err != nil && s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	return explain(err)
}
