package store

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"glovebox/internal/text"
	v1 "glovebox/proto/glovebox/v1"
)

// A step is an agent event. A conversation is the steps since the last task
// began, without the tool calls of other harnesses and what rewinds have undone.

var (
	taskStep      = heldField(&v1.AgentEvent{Step: &v1.AgentEvent_TaskStarted{}}, "step")
	messageStep   = heldField(&v1.AgentEvent{Step: &v1.AgentEvent_UserMessage{}}, "step")
	runEndStep    = heldField(&v1.AgentEvent{Step: &v1.AgentEvent_RunEnded{}}, "step")
	restoredStep  = heldField(&v1.AgentEvent{Step: &v1.AgentEvent_Restored{}}, "step")
	modelStep     = heldField(&v1.AgentEvent{Step: &v1.AgentEvent_ModelChanged{}}, "step")
	continuedStep = heldField(&v1.AgentEvent{Step: &v1.AgentEvent_RunContinued{}}, "step")
)

// A caller chooses both kinds of id, so these keep them apart.
const (
	callPrefix    = "call:"
	requestPrefix = "request:"
)

// stepIndex is the columns by which an event is found.
type stepIndex struct {
	step       int
	generation *uint32
	request    *string
}

func indexOf(step *v1.AgentEvent) (index stepIndex) {
	if checkpoint := step.GetCheckpoint(); checkpoint.GetGeneration() != 0 {
		index.generation = &checkpoint.Generation
	}
	if step.GetExternal() {
		index.request = new(callPrefix + step.GetToolStarted().GetId() + step.GetToolResult().GetCallId())
	} else if step != nil {
		index.step = heldField(step, "step")
	}
	if id := step.GetRequestId(); id != "" {
		index.request = new(requestPrefix + id)
	}
	return index
}

// These queries name their indexes, so that one which would scan a journal fails instead.
const (
	conversationSteps = "FROM events INDEXED BY events_by_step WHERE session = ? AND step > 0 "
	requestedSteps    = "FROM events INDEXED BY events_by_request WHERE session = ? AND request = ? "
	latest            = "ORDER BY position DESC LIMIT 1"
)

// lastStep returns the offset and the kind of a timeline's last step of up to three kinds, or ErrNotFound.
func (s *Store) lastStep(ctx context.Context, t Timeline, kinds [3]int) (offset uint64, kind int, err error) {
	for _, span := range slices.Backward(t.Spans) {
		err = queryRow(ctx, s.read, "SELECT position, step "+conversationSteps+"AND position >= ? AND position < ? AND step IN (?, ?, ?) "+latest,
			[]any{t.Session, span.From, span.To, kinds[0], kinds[1], kinds[2]}, &offset, &kind)
		if !errors.Is(err, ErrNotFound) {
			return offset, kind, err
		}
	}
	return 0, 0, ErrNotFound
}

// TaskOffset returns where a timeline's conversation began, or ErrNotFound.
func (s *Store) TaskOffset(ctx context.Context, t Timeline) (uint64, error) {
	offset, _, err := s.lastStep(ctx, t, [3]int{taskStep})
	return offset, err
}

// Conversation calls each with the steps of a timeline's conversation, which it
// reads a page at a time. Without one it returns ErrNotFound.
func (s *Store) Conversation(ctx context.Context, t Timeline, each func(*v1.Event)) error {
	offset, err := s.TaskOffset(ctx, t)
	if err != nil {
		return err
	}
	for _, span := range t.Spans {
		for offset = max(offset, span.From); offset < span.To; {
			page, err := readEvents(ctx, s.read, math.MaxInt, "SELECT position, body "+conversationSteps+"AND position >= ? AND position < ? ORDER BY position LIMIT 32", t.Session, offset, span.To)
			if err != nil {
				return err
			} else if len(page) == 0 {
				break
			}
			for _, step := range page {
				each(step)
				offset = step.Offset + 1
			}
		}
	}
	return nil
}

// TaskSummary describes a session's latest task, or is nil if it has had none.
func (s *Store) TaskSummary(ctx context.Context, of *v1.Session, maxPrompt int) (*v1.TaskSummary, error) {
	const steps = "SELECT position, body " + conversationSteps
	session := of.Id
	task, err := s.readEvent(ctx, steps+"AND step = ? "+latest, session, taskStep)
	if errors.Is(err, ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	prompt, promptErr := s.readEvent(ctx, steps+"AND step = ? AND position > ? ORDER BY position LIMIT 1", session, messageStep, task.Offset)
	last, err := s.readEvent(ctx, steps+"AND step IN (?, ?, ?) "+latest, session, messageStep, continuedStep, runEndStep)
	chosen, modelErr := s.readEvent(ctx, steps+"AND step IN (?, ?) "+latest, session, taskStep, modelStep)
	model := cmp.Or(chosen.GetAgent().GetModelChanged().GetModel(), task.GetAgent().GetTaskStarted().GetTask().GetModel())
	usage, usageErr := s.sessionTokens(ctx, of.Tenant, session)
	running, runErr := s.RunIsOpen(ctx, session)
	return &v1.TaskSummary{
		Usage:   usage,
		Running: running && of.State != ended,
		Model:   text.Clip(model, maxPrompt),
		Prompt:  text.Clip(prompt.GetAgent().GetUserMessage().GetText(), maxPrompt),
		Outcome: last.GetAgent().GetRunEnded().GetReason(),
	}, errors.Join(promptErr, modelErr, usageErr, runErr, err)
}

// InRun reports whether a timeline ends within a run, which may have been left off there.
func (s *Store) InRun(ctx context.Context, t Timeline) (bool, error) {
	_, kind, err := s.lastStep(ctx, t, [3]int{messageStep, continuedStep, runEndStep})
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return kind != runEndStep, err
}

// RunIsOpen reports whether a session has a run that is under way.
func (s *Store) RunIsOpen(ctx context.Context, session string) (bool, error) {
	step, err := queryValue[int](ctx, s.read, "SELECT step "+conversationSteps+"AND step IN (?, ?, ?, ?) "+latest, session, messageStep, continuedStep, runEndStep, restoredStep)
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return step == messageStep || step == continuedStep, err
}

// LastCallGeneration returns the generation that has the processes of a session's
// last tool call before an offset, or ErrNotFound.
func (s *Store) LastCallGeneration(ctx context.Context, session string, before uint64) (uint32, error) {
	return queryValue[uint32](ctx, s.read, "SELECT generation FROM events INDEXED BY events_by_generation WHERE session = ? AND generation IS NOT NULL AND position < ? "+latest, session, before)
}

// ExternalCall returns as many as there are of the start and the result of another harness's tool call.
func (s *Store) ExternalCall(ctx context.Context, session, id string) ([]*v1.Event, error) {
	return readEvents(ctx, s.read, math.MaxInt, "SELECT position, body "+requestedSteps+"ORDER BY position LIMIT 2", session, callPrefix+id)
}

// RequestedStep returns the step that has a request id, or ErrNotFound.
func (s *Store) RequestedStep(ctx context.Context, session, id string) (*v1.Event, error) {
	return s.readEvent(ctx, "SELECT position, body "+requestedSteps+latest, session, requestPrefix+id)
}

// StepBytes returns what a copy of a session's steps is charged.
func (s *Store) StepBytes(ctx context.Context, session string) (uint64, error) {
	count, bytes, err := s.EventTotals(ctx, session, agentKind)
	return uint64(bytes + count*eventOverhead), err
}

// CopySteps appends to one session's journal a chunk of another's steps in
// [offset, before). It returns the offset to go on from, which is before at the
// end. Request ids are not inherited, and the ids of tool calls are.
func (s *Store) CopySteps(ctx context.Context, tenant, from, to string, offset, before uint64) (next uint64, err error) {
	steps := "session = ?1 AND " + ofKind(agentKind) + " AND position >= ?2 AND position < ?3"
	err = s.WriteFor(ctx, tenant, shareBytes, func(tx *Tx) error {
		if err := tx.Own(to); err != nil {
			return err
		}
		end, bytes, err := tx.chunk(steps, from, offset, before)
		if next = before; err != nil || bytes == 0 {
			return err
		}
		start, err := tx.nextOffset(to)
		if err != nil {
			return err
		}
		_, err = tx.sql.Exec(`INSERT INTO events (session, position, kind, body, step, generation, request)
			SELECT ?4, row_number() OVER (ORDER BY position) - 1 + ?5, kind, body, step, generation, CASE WHEN step = 0 THEN request END
			FROM events WHERE `+steps, from, offset, end, to, start)
		if next = end; err != nil {
			return err
		}
		return tx.chargeJournal(to, bytes)
	})
	return next, err
}
