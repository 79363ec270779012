package store

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	v1 "glovebox/proto/glovebox/v1"
)

const unindexedSteps = "FROM events INDEXED BY events_unindexed WHERE kind = 12 AND step IS NULL "

// indexOldSteps gives the steps of format 1 their columns and their run ids, a
// chunk at a time. It runs at every open, since it may have been cut short, and
// an older daemon goes on writing to a store that a newer command has migrated.
// Their index holds only those that are left, so with none this reads no journal.
func (s *Store) indexOldSteps(ctx context.Context) error {
	for {
		session, err := queryValue[string](ctx, s.read, "SELECT session "+unindexedSteps+"LIMIT 1")
		if errors.Is(err, ErrNotFound) {
			return nil
		} else if err != nil {
			return err
		}
		if err := s.Write(ctx, func(tx *Tx) error { return tx.indexOldChunk(ctx, session) }); err != nil {
			return fmt.Errorf("index the journal of session %s: %w", session, err)
		}
	}
}

func (tx *Tx) indexOldChunk(ctx context.Context, session string) error {
	const chunkBytes = 16 << 20
	var run string
	previous, err := readEvents(ctx, tx.sql, 0, "SELECT position, body "+conversationSteps+latest, session)
	if err != nil {
		return err
	} else if len(previous) > 0 && previous[0].GetAgent().GetRunEnded() == nil {
		run = previous[0].GetAgent().GetRunId()
	}
	for bytes := 0; bytes < chunkBytes; {
		var position uint64
		var body []byte
		err := queryRow(ctx, tx.sql, "SELECT position, body "+unindexedSteps+"AND session = ? ORDER BY position LIMIT 1", []any{session}, &position, &body)
		if errors.Is(err, ErrNotFound) {
			return nil
		} else if err != nil {
			return err
		}
		if run, err = tx.indexOldStep(session, position, body, run); err != nil {
			return err
		}
		bytes += len(body) + eventOverhead
	}
	return nil
}

// indexOldStep takes the run that is open before the step, and returns the one after it.
func (tx *Tx) indexOldStep(session string, position uint64, body []byte, run string) (_ string, err error) {
	event := &v1.Event{}
	if proto.Unmarshal(body, event) != nil {
		event.Reset() // a damaged event stays as it is, and must not keep the store shut
	}
	step, size := event.GetAgent(), len(body)
	index := indexOf(step)
	if index.step == taskStep || index.step == messageStep && run == "" {
		// The body holds the step's time, and is the same in a fork's copy.
		run = fmt.Sprintf("run-%.10x", sha256.Sum256(body))
	}
	if index.step > 0 {
		step.RunId = run
		if body, err = proto.Marshal(event); err != nil {
			return "", err
		}
	}
	if index.step == runEndStep {
		run = ""
	}
	_, err = tx.sql.Exec("UPDATE events SET body = ?, step = ?, generation = ?, request = ? WHERE session = ? AND position = ?",
		body, index.step, index.generation, index.request, session, position)
	if err != nil {
		return "", err
	}
	return run, tx.chargeJournal(session, len(body)-size)
}
