package session

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"glovebox/daemon/baseline"
	"glovebox/daemon/fault"
	"glovebox/daemon/machine"
	"glovebox/daemon/process"
	"glovebox/daemon/quota"
	"glovebox/daemon/step"
	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

// Session is a policy, a disk and a journal, with at most one VM.
//
// Its locks are taken in this order: transitionLock, saveMu, calls.mu, mu.
type Session struct {
	engine     *Engine
	id, tenant string
	account    *quota.Account
	baseline   *baseline.Baseline
	processes  *process.Ledger
	calls      *calls
	network    *network
	visits     visits

	// ctx ends when this engine stops serving the session. Its cause is the
	// error that calls get from then on.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// transitionLock is held across each operation that starts, stores or ends a VM.
	transitionLock chan struct{}
	// cancelUpload is for stopUpload. The transition lock guards it.
	cancelUpload func()
	// arriving is set from a move until the brain has been told of it.
	arriving atomic.Bool

	// saveMu orders changes to the record, and is held while one is stored.
	saveMu sync.Mutex
	// journaled is the last state in the journal. It changes under saveMu.
	journaled atomic.Pointer[v1.StateChanged]

	mu  sync.Mutex // guards the fields below
	rec record
	// vm changes only under transitionLock too. It is set in every attached state.
	vm       *sessionVM
	activity activity
	// latestVM stays once it is gone, since its last reading is stored only then.
	latestVM vm
	// uploadedAt is when a fleet last began to upload it, or it got its VM.
	uploadedAt time.Time
	// earlierStats has one for each of the last sweeps.
	earlierStats []*v1.SessionStats
	// changed is closed and replaced when any of those changes.
	changed chan struct{}
}

func (e *Engine) newSession(r record) *Session {
	id, tenant := r.info.Id, r.info.Tenant
	s := &Session{
		engine: e, id: id, tenant: tenant, rec: r, account: e.ledger.Open(tenant),
		transitionLock: make(chan struct{}, 1), changed: make(chan struct{}), activity: activity{last: time.Now()},
	}
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	s.journaled.Store(r.stateChange())
	s.baseline = baseline.New(s.dir().Path(), r.Shape.DiskBytes, e.space)
	s.calls = &calls{session: s, questions: map[string]*question{}}
	s.network = &network{session: s, log: e.cfg.Journal.Network(id)}
	s.processes = &process.Ledger{Store: e.cfg.Store, Journal: e.cfg.Journal, Logger: e.cfg.Logger, Session: id, CallIDs: s.calls.ids}
	return s
}

// ID returns the session's id.
func (s *Session) ID() string { return s.id }

// Tenant returns its owner's name.
func (s *Session) Tenant() string { return s.tenant }

// HasEnded reports whether it has.
func (s *Session) HasEnded() bool { return s.record().State == ended }

// HasMoved reports whether another host has it now.
func (s *Session) HasMoved() bool { return errors.Is(context.Cause(s.ctx), fault.Moved) }

// IsPaused reports whether the API calls it paused.
func (s *Session) IsPaused() bool { return s.record().info.State == apiPaused }

// Info returns a copy of what the API says about the session.
func (s *Session) Info() *v1.Session { return proto.CloneOf(s.record().info) }

// Context ends when the session does, or when the engine closes.
func (s *Session) Context() context.Context { return s.ctx }

func (s *Session) dir() machine.Dir { return machine.DirOf(s.engine.cfg.StateDir, s.id) }

func (s *Session) record() record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.rec
}

// attachedVM returns nil unless the state is an attached one.
func (s *Session) attachedVM() (*sessionVM, state) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !traits[s.rec.State].attached {
		return nil, s.rec.State
	}
	return s.vm, s.rec.State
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
			return ctx.Err()
		}
	}
}

// update stores a changed record with its events, and then makes it current. If
// edit or the store fails, nothing changes.
func (s *Session) update(edit func(*record) error, events ...*v1.Event) error {
	return s.updateWith(edit, noChange, events...)
}

// updateWith is update together with a change to other tables.
func (s *Session) updateWith(edit func(*record) error, also func(*store.Tx) error, events ...*v1.Event) error {
	e := s.engine
	s.saveMu.Lock()
	defer s.saveMu.Unlock()
	r := s.record().clone()
	if err := edit(&r); err != nil {
		return err
	}
	r.info.Deadline, _ = e.deadline(r)
	change := r.stateChange()
	changed := !proto.Equal(change, s.journaled.Load())
	if changed {
		events = append(events, stateEvent(change))
	}
	err := e.steps.Do("save the session", func() error {
		row, err := r.encode()
		if err != nil {
			return err
		}
		return e.cfg.Journal.Commit(context.Background(), s.id, func(tx *store.Tx) error {
			if err := errors.Join(tx.UpdateSession(row), also(tx)); err != nil {
				return err
			}
			return s.account.Confirm(tx, r.usage())
		}, events...)
	})
	if err != nil {
		return err
	}
	s.journaled.Store(change)
	s.publish(r)
	if changed {
		e.watchers.sessionChanged(r.info)
		state := strings.ToLower(strings.TrimPrefix(r.info.State.String(), "SESSION_STATE_"))
		e.cfg.Logger.Info("session changed state", "session", s.id, "tenant", s.tenant, "state", state, "reason", r.info.Reason)
	}
	return nil
}

func stateEvent(change *v1.StateChanged) *v1.Event {
	return &v1.Event{Kind: &v1.Event_StateChanged{StateChanged: change}}
}

func (s *Session) publish(r record) {
	s.account.Hold(r.usage())
	s.modify(func() {
		s.rec = r
		s.armTimerLocked()
	})
}

var errReplacedVM = errors.New("the VM is no longer the session's")

// observe makes transitions that report what has happened to v, and so cannot
// wait for a store that may be full. The next update stores them.
func (s *Session) observe(v *sessionVM, events ...event) error {
	s.saveMu.Lock()
	defer s.saveMu.Unlock()
	s.mu.Lock()
	r, current := s.rec.clone(), s.vm
	s.mu.Unlock()
	if current != v {
		return errReplacedVM
	}
	for _, ev := range events {
		if err := r.apply(ev, "", time.Now()); err != nil {
			return err
		}
	}
	s.publish(r)
	return nil
}

// locked is a session whose transitionLock is held. Only it can start, store or end a VM.
type locked struct{ *Session }

// lock waits for the transition lock, even once the session has ended.
func (s *Session) lock() locked {
	s.transitionLock <- struct{}{}
	return locked{s}
}

func (s locked) unlock() { <-s.transitionLock }

// exclusively runs fn under the transition lock. The caller's context bounds the
// wait for the lock alone, so that a dropped client leaves nothing half done.
func (s *Session) exclusively(ctx context.Context, fn func(locked) error) error {
	select {
	case s.transitionLock <- struct{}{}:
	case <-s.ctx.Done():
		return context.Cause(s.ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
	defer locked{s}.unlock()
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	err := fn(locked{s})
	if err != nil && s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	return step.Explain(err)
}

// transition stores a change of state, and then makes it. edit, if not nil, adds to the new record.
func (s locked) transition(ev event, reason string, edit func(*record)) error {
	return s.update(func(r *record) error {
		err := r.apply(ev, reason, time.Now())
		if err == nil && edit != nil {
			edit(r)
		}
		return err
	})
}

func (s locked) setVM(v *sessionVM) { s.modify(func() { s.vm = v }) }
