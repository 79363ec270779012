package store

import (
	"context"
	"errors"
	"math"

	v1 "glovebox/proto/glovebox/v1"
)

// A step is an agent event. A conversation is the steps since the last task
// began, without the tool calls of other harnesses.

var (
	taskStep    = heldField(&v1.AgentEvent{Step: &v1.AgentEvent_TaskStarted{}}, "step")
	messageStep = heldField(&v1.AgentEvent{Step: &v1.AgentEvent_UserMessage{}}, "step")
	runEndStep  = heldField(&v1.AgentEvent{Step: &v1.AgentEvent_RunEnded{}}, "step")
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
	if checkpoint := step.GetCheckpoint(); checkpoint != nil {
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

// LastTask returns the step that began a session's conversation, or ErrNotFound.
func (s *Store) LastTask(ctx context.Context, session string) (*v1.Event, error) {
	return s.readEvent(ctx, "SELECT position, body "+conversationSteps+"AND step = ? "+latest, session, taskStep)
}

// ConversationSteps returns a page of them from offset, which is empty at their end.
func (s *Store) ConversationSteps(ctx context.Context, session string, offset uint64) ([]*v1.Event, error) {
	return readEvents(ctx, s.read, shareBytes, "SELECT position, body "+conversationSteps+"AND position >= ? ORDER BY position", session, offset)
}

// RunIsOpen reports whether a run had begun before an offset, and not ended by then.
func (s *Store) RunIsOpen(ctx context.Context, session string, before uint64) (bool, error) {
	step, err := queryValue[int](ctx, s.read, "SELECT step "+conversationSteps+"AND position < ? AND step IN (?, ?) "+latest,
		session, min(before, math.MaxInt64), messageStep, runEndStep)
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return step == messageStep, err
}

// LastCallGeneration returns the generation in which a session's latest tool call started, or ErrNotFound.
func (s *Store) LastCallGeneration(ctx context.Context, session string) (uint32, error) {
	return queryValue[uint32](ctx, s.read, "SELECT generation FROM events INDEXED BY events_by_generation WHERE session = ? AND generation IS NOT NULL "+latest, session)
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
		end, bytes, err := tx.chunk(steps, from, offset, before)
		if next = before; err != nil || bytes == 0 {
			return err
		}
		start, err := tx.nextOffset(to)
		if err != nil {
			return err
		}
		_, err = tx.sql.Exec(`INSERT INTO events (session, position, kind, body, step, generation, request)
			SELECT ?4, ?5 - 1 + row_number() OVER (ORDER BY position), kind, body, step, generation, iif(step = 0, request, NULL)
			FROM events WHERE `+steps, from, offset, end, to, start)
		if next = end; err != nil {
			return err
		}
		return tx.chargeJournal(to, bytes)
	})
	return next, err
}
