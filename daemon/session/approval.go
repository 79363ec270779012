package session

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/daemon/machine"
	"glovebox/daemon/step"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	// maxQuestions bounds what a guest can put before a person at once.
	maxQuestions = 16
	// maxAnswers bounds the answers that a session remembers.
	maxAnswers = 1024
)

// question is an approval that waits. Askers of the same thing share one.
type question struct {
	approval *v1.Approval
	key      string
	call     *Call
	// answer is unbuffered, so only the reply that counts is ever taken.
	answer chan reply
	// settled is closed once grant is set. A nil grant is a denial.
	settled chan struct{}
	grant   context.Context
}

type reply struct {
	answer *v1.ApprovalAnswer
	stored chan error
}

// Ask holds a tool call until a person decides. Silence is a denial.
func (s *Session) Ask(ctx context.Context, about *v1.Approval) bool {
	return s.calls.ask(ctx, about) != nil
}

// ask returns a context that lasts as long as the grant, or nil for a denial. A
// grant for the session outlives this engine, so its context never ends.
func (cs *calls) ask(ctx context.Context, about *v1.Approval) context.Context {
	key := fmt.Sprintf("%s:%d", about.Host, about.Port)
	if about.Tool != "" {
		key = fmt.Sprintf("%s %x", about.Tool, sha256.Sum256([]byte(about.Subject)))
	}
	q, grant, fresh := cs.question(key, about)
	if q == nil {
		return grant
	}
	if fresh && !cs.session.engine.background(func() { cs.settle(q) }) {
		return nil
	}
	select {
	case <-q.settled:
		return q.grant
	case <-ctx.Done():
		return nil
	}
}

// question returns the question to wait for, or else the known outcome.
func (cs *calls) question(key string, about *v1.Approval) (q *question, grant context.Context, fresh bool) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	r, call := cs.session.record(), cs.currentLocked()
	allow, known := r.Answers[key]
	grant = context.Background()
	if !known && call != nil {
		allow, known = call.answers[key]
		grant = call.ctx
	}
	if known && allow {
		return nil, grant, false
	}
	for _, q := range cs.questions {
		if q.key == key && q.call == call {
			return q, nil, false
		}
	}
	timeout := r.info.Spec.ApprovalTimeout.AsDuration()
	if known || timeout == 0 || len(cs.questions) >= maxQuestions {
		return nil, nil, false
	}
	approval := proto.CloneOf(about)
	approval.Id, approval.SessionId, approval.CallIds = machine.NewID(), r.info.Id, cs.idsLocked()
	approval.ExpireTime = timestamppb.New(time.Now().Add(timeout))
	q = &question{approval: approval, key: key, call: call, answer: make(chan reply), settled: make(chan struct{})}
	cs.questions[approval.Id] = q
	return q, nil, true
}

// settle journals a question, waits for its answer, and journals that before it takes effect.
func (cs *calls) settle(q *question) {
	s := cs.session
	defer close(q.settled)
	asked := &v1.Event{CallIds: q.approval.CallIds, Kind: &v1.Event_ApprovalRequested{ApprovalRequested: q.approval}}
	if s.engine.cfg.Journal.Append(s.ctx, s.id, asked) != nil {
		cs.remove(q, nil)
		return
	}
	s.engine.watchers.approvalRequested(s.tenant, q.approval)
	r, answered := cs.awaitReply(q)
	if !answered {
		// The next daemon asks again, so the asker must not see a denial first.
		<-s.ctx.Done()
		cs.remove(q, nil)
		return
	}
	grant, err := cs.storeAnswer(q, r.answer)
	allow := err == nil && r.answer.Allow
	if cs.remove(q, &allow); allow {
		q.grant = grant
	}
	outcome := proto.CloneOf(r.answer)
	outcome.Allow = allow
	s.engine.watchers.approvalAnswered(s.tenant, outcome)
	r.stored <- err
}

// awaitReply makes up a denial if no one answers. It returns false if the engine closes or the session moves first.
func (cs *calls) awaitReply(q *question) (r reply, answered bool) {
	asker := cs.session.ctx
	if q.call != nil {
		asker = q.call.ctx
	}
	r = reply{answer: &v1.ApprovalAnswer{ApprovalId: q.approval.Id}, stored: make(chan error, 1)}
	select {
	case r = <-q.answer:
	case <-time.After(time.Until(q.approval.ExpireTime.AsTime())):
		r.answer.By = "no one answered in time"
	case <-asker.Done():
		r.answer.By = "the call ended first"
	case <-cs.session.engine.ctx.Done():
		return r, false
	}
	return r, !cs.session.HasMoved()
}

// storeAnswer journals an answer, and returns how long it holds.
func (cs *calls) storeAnswer(q *question, answer *v1.ApprovalAnswer) (scope context.Context, err error) {
	s := cs.session
	event := &v1.Event{CallIds: q.approval.CallIds, Kind: &v1.Event_ApprovalAnswered{ApprovalAnswered: answer}}
	if answer.Scope == v1.ApprovalScope_APPROVAL_SCOPE_SESSION && len(s.record().Answers) < maxAnswers && s.ctx.Err() == nil {
		return context.Background(), s.update(func(r *record) error {
			if r.Answers == nil {
				r.Answers = map[string]bool{}
			}
			r.Answers[q.key] = answer.Allow
			return nil
		}, event)
	}
	if scope = context.Background(); q.call != nil {
		scope = q.call.ctx
	}
	return scope, s.engine.cfg.Journal.Append(s.ctx, s.id, event)
}

// remove takes a question off the list, and has its call remember the answer if there is one.
func (cs *calls) remove(q *question, allow *bool) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if delete(cs.questions, q.approval.Id); allow != nil && q.call != nil {
		q.call.answers[q.key] = *allow
	}
}

// Approvals lists the questions that wait, oldest first. An empty tenant or session is any.
func (e *Engine) Approvals(tenant, session string) (waiting []*v1.Approval) {
	for _, q := range e.questions(tenant) {
		if session == "" || q.approval.SessionId == session {
			waiting = append(waiting, proto.CloneOf(q.approval))
		}
	}
	slices.SortFunc(waiting, func(a, b *v1.Approval) int { return a.ExpireTime.AsTime().Compare(b.ExpireTime.AsTime()) })
	return waiting
}

func (e *Engine) questions(tenant string) (all []*question) {
	for _, s := range e.Live() {
		if tenant == "" || s.tenant == tenant {
			s.calls.mu.Lock()
			all = slices.AppendSeq(all, maps.Values(s.calls.questions))
			s.calls.mu.Unlock()
		}
	}
	return all
}

// Answer decides a question, and returns once the answer is journaled.
func (e *Engine) Answer(_ context.Context, tenant string, answer *v1.ApprovalAnswer) error {
	for _, q := range e.questions(tenant) {
		if q.approval.Id != answer.ApprovalId {
			continue
		}
		r := reply{answer: answer, stored: make(chan error, 1)}
		select {
		case q.answer <- r:
			return step.Explain(<-r.stored)
		case <-q.settled:
		}
	}
	return NoApproval(answer.ApprovalId)
}
