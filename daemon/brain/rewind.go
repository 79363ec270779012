package brain

import (
	"context"
	"errors"

	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/daemon/fault"
	"glovebox/daemon/session"
	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

var errRewound = endWith(v1.RunEndReason_RUN_END_REASON_INTERRUPTED, "the session was rewound")

func (b *Brain) rewind(ctx context.Context, box sandbox, operator bool, r *v1.RewindSessionRequest) (*v1.RewindSessionResponse, error) {
	switch _, isStep := r.GetTo().(*v1.RewindSessionRequest_Step); {
	case !isStep && r.GetSnapshot() == "":
		return nil, fault.Invalid.New("a rewind needs a snapshot or a step")
	case r.GetHold() && r.GetMessage() != "":
		return nil, fault.Invalid.New("a message starts a run, so it cannot come with a hold")
	}
	var restored *v1.Event
	err := b.with(box, func(s *sessionAgent) (err error) {
		if restored, err = b.findRequest(ctx, s.id, r); restored == nil && err == nil {
			restored, err = s.rewind(ctx, operator, r)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	// The rewind's own event is just before that step.
	rewound, err := b.Journal.Read(ctx, box.Info().GetId(), restored.GetOffset()-1, 1)
	if err != nil {
		return nil, err
	}
	return &v1.RewindSessionResponse{
		Session: box.Info(), Offset: rewound[0].GetOffset(), RunId: restored.GetAgent().GetRunId(), SnapshotId: rewound[0].GetRewound().GetId(),
	}, nil
}

// rewind returns the event of the restored step. The caller holds control and mu.
func (s *sessionAgent) rewind(ctx context.Context, operator bool, r *v1.RewindSessionRequest) (restored *v1.Event, err error) {
	to, err := s.sandbox.FindSnapshot(ctx, session.Target{Snapshot: r.GetSnapshot(), Step: r.GetStep()})
	if err == nil {
		err = s.Journal.CheckRoom(ctx, s.tenant)
	}
	if err != nil {
		return nil, err
	}
	var opening []*v1.AgentEvent
	goesOn := r.GetMessage() != "" || to.Info.GetInRun() && !r.GetHold()
	if goesOn {
		if opening, err = s.stepsToGoOn(ctx, operator, to.Info, r.GetMessage()); err != nil {
			return nil, err
		}
	}
	// Whether or not the rewind happens, the journal says what to carry on with.
	defer func() { err = errors.Join(err, s.pickUp(context.WithoutCancel(ctx))) }()
	var closing []*v1.AgentEvent
	var runID string
	left := s.suspend()
	switch {
	case left != nil && goesOn:
		runID, opening[0] = left.run.id, s.continued(operator, left.run)
	case left != nil:
		closing = ofRun(left.run.id, left.closing(errRewound)...)
	case goesOn:
		runID = newRunID()
	}
	err = s.sandbox.Rewind(ctx, to, func(rewound, first *v1.Event) (events []*v1.Event) {
		restored = first
		ofRun(runID, identify(first.GetAgent(), r))
		for _, step := range closing {
			events = append(events, agentEvent(step))
		}
		events = append(events, rewound, restored)
		for _, step := range ofRun(runID, opening...) {
			events = append(events, agentEvent(step))
		}
		return events
	})
	if err == nil && closing != nil {
		s.trace(left, closing[len(closing)-1])
	}
	return restored, err
}

// stepsToGoOn returns the steps that begin a run at a snapshot, if the caller may have one.
func (s *sessionAgent) stepsToGoOn(ctx context.Context, operator bool, at *v1.Snapshot, text string) ([]*v1.AgentEvent, error) {
	t, err := s.load(ctx, at.GetOffset())
	if errors.Is(err, store.ErrNotFound) {
		return nil, fault.WrongState.New("snapshot %s is from before the session's first task: rewind without a message, and start a task", at.GetId())
	} else if err != nil {
		return nil, err
	}
	if text == "" {
		_, err := s.model(ctx, s.tenant, operator, t.task)
		return []*v1.AgentEvent{s.continued(operator, nil)}, err
	}
	message, err := s.followUp(ctx, t, t.task, operator, text, nil)
	return []*v1.AgentEvent{s.continued(operator, nil), message}, err
}

// suspend stops the loop, and returns its transcript if its run is still open. The
// caller holds control, which keeps all else out while this lets go of mu.
func (s *sessionAgent) suspend() (left *transcript) {
	l := s.loop
	if l == nil {
		return nil
	}
	l.stop(errSuspended)
	s.mu.Unlock()
	<-l.done
	s.mu.Lock()
	left, s.loop, s.transcript = s.transcript, nil, nil
	return left
}

// continued makes the step that opens a run where one was left off. It takes over what spent has used.
func (s *sessionAgent) continued(operator bool, spent *progress) *v1.AgentEvent {
	run := &v1.RunContinued{SessionId: s.id, FromOperator: operator, StartTime: timestamppb.Now()}
	if spent != nil {
		run.Turns, run.Usage, run.StartTime = spent.turns, spent.usage, timestamppb.New(spent.start)
	}
	return &v1.AgentEvent{Step: &v1.AgentEvent_RunContinued{RunContinued: run}}
}

// continueFork needs mu.
func (s *sessionAgent) continueFork(ctx context.Context, operator bool) error {
	if s.loop != nil || s.sandbox.Context().Err() != nil {
		return nil
	}
	now, err := s.Store.Timeline(ctx, s.id, store.Now)
	if err != nil {
		return err
	}
	if leftOff, err := s.Store.InRun(ctx, now); err != nil || !leftOff {
		return err
	}
	if s.transcript, err = s.load(ctx, store.Now); err != nil {
		return err
	}
	if _, err = s.writeLocked(ctx, ofRun(newRunID(), s.continued(operator, nil))...); err == nil {
		s.resume()
	}
	return err
}
