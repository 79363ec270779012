package store

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	v1 "glovebox/proto/glovebox/v1"
)

// The schema's indexes name these kinds by number.
const (
	networkKind = 8
	agentKind   = 12
)

// KindOf returns the number of the field that an event's kind holds.
func KindOf(e *v1.Event) int { return heldField(e, "kind") }

func heldField(m proto.Message, oneof protoreflect.Name) int {
	message := m.ProtoReflect()
	if field := message.WhichOneof(message.Descriptor().Oneofs().ByName(oneof)); field != nil {
		return int(field.Number())
	}
	return 0
}

// EncodedEvent is an event that is ready to be stored.
type EncodedEvent struct {
	event *v1.Event
	body  []byte
}

// EncodeEvents fails for an event that cannot be stored, such as one whose text is not UTF-8.
func EncodeEvents(events []*v1.Event) ([]EncodedEvent, error) {
	encoded := make([]EncodedEvent, len(events))
	for i, event := range events {
		event.Offset = 0
		body, err := proto.Marshal(event)
		if err != nil {
			return nil, fmt.Errorf("encode a journal event: %w", err)
		}
		encoded[i] = EncodedEvent{event, body}
	}
	return encoded, nil
}

// AppendEvents adds to a session's journal whatever its tenant's quota, and sets each event's offset.
func (tx *Tx) AppendEvents(session string, events []EncodedEvent) error {
	if len(events) == 0 {
		return nil
	}
	insert, bytes := tx.insertEvents, 0
	if tx.store.pg != nil {
		insert = tx.insertFleetEvents
	}
	offset, err := insert(session, events)
	if err != nil {
		return err
	}
	for i, e := range events {
		e.event.Offset = offset + uint64(i)
		if err := tx.queueWebhooks(session, e.event); err != nil {
			return err
		}
		bytes += len(e.body) + eventOverhead
	}
	return tx.chargeJournal(session, bytes)
}

// insertEvents returns the offset of the first.
func (tx *Tx) insertEvents(session string, events []EncodedEvent) (uint64, error) {
	offset, err := tx.nextOffset(session)
	insert := tx.prepared(insertEvent)
	for i, e := range events {
		if index := indexOf(e.event.GetAgent()); err == nil {
			_, err = insert.Exec(session, offset+uint64(i), KindOf(e.event), e.body, index.step, index.generation, index.request)
		}
	}
	return offset, err
}

// insertFleetEvents sends them together, since each statement is a round trip.
func (tx *Tx) insertFleetEvents(session string, events []EncodedEvent) (uint64, error) {
	var kinds, steps []int64
	var bodies [][]byte
	var generations []*uint32
	var requests []*string
	for _, e := range events {
		index := indexOf(e.event.GetAgent())
		if index.request != nil {
			index.request = new(storable(*index.request))
		}
		kinds, steps, bodies = append(kinds, int64(KindOf(e.event))), append(steps, int64(index.step)), append(bodies, nonNil(e.body))
		generations, requests = append(generations, index.generation), append(requests, index.request)
		if err := tx.announce(session, e); err != nil {
			return 0, err
		}
	}
	return queryValue[uint64](context.Background(), tx.sql, `WITH added AS (
			INSERT INTO events SELECT ?1, (SELECT coalesce(max(position), -1) FROM events WHERE session = ?1) + n, kind, body, step, generation, request
			FROM unnest(?2::bigint[], ?3::bytea[], ?4::bigint[], ?5::bigint[], ?6::text[]) WITH ORDINALITY e (kind, body, step, generation, request, n) RETURNING position)
		SELECT min(position) FROM added`, session, kinds, bodies, steps, generations, requests)
}

// NextOffset returns the offset that a session's next event will have.
func (s *Store) NextOffset(ctx context.Context, session string) (uint64, error) {
	return queryValue[uint64](ctx, s.read, statements[selectNextOffset], session)
}

func (tx *Tx) nextOffset(session string) (offset uint64, err error) {
	if tx.store.pg != nil {
		return queryValue[uint64](context.Background(), tx.sql, statements[selectNextOffset], session)
	}
	err = tx.prepared(selectNextOffset).QueryRow(session).Scan(&offset)
	return offset, err
}

// EventQuery selects a page of a journal.
type EventQuery struct {
	Session string
	Offset  uint64
	// Kinds, unless empty, are the distinct kinds to return, as KindOf gives them.
	Kinds []int
	// A page has at most Limit events. It passes Bytes only if it has one.
	Limit, Bytes int
}

// Events returns a page.
func (s *Store) Events(ctx context.Context, q EventQuery) ([]*v1.Event, error) {
	query, args := q.query("body", "LIMIT ?3")
	return readEvents(ctx, s.varied, q.Bytes, query, args...)
}

// MeasureEvents counts a page's events and their bytes, and reads none of them.
func (s *Store) MeasureEvents(ctx context.Context, q EventQuery) (count, bytes int, err error) {
	query, args := q.query("length(body)", "LIMIT ?3")
	err = queryRows(ctx, s.varied, query, args, func(rows *sql.Rows) (bool, error) {
		var position, size int
		if err := rows.Scan(&position, &size); err != nil || count > 0 && bytes+size > q.Bytes {
			return false, err
		}
		count, bytes = count+1, bytes+size
		return true, nil
	})
	return count, bytes, err
}

// OffsetOfLast returns where the last Limit of a query's events begin.
func (s *Store) OffsetOfLast(ctx context.Context, q EventQuery) (uint64, error) {
	query, args := q.query("kind", "DESC LIMIT ?3")
	return queryValue[uint64](ctx, s.varied, "SELECT coalesce(min(position), ?2) FROM ("+query+") last", args...)
}

func (q EventQuery) query(column, limit string) (string, []any) {
	from := "SELECT position, " + column + " FROM events WHERE session = ?1 AND position >= ?2"
	// SQLite merges ordered selects as it goes, where "kind IN" would sort them all first.
	selects := []string{from}
	for i, kind := range q.Kinds {
		selects = append(selects[:i], from+" AND "+ofKind(kind))
	}
	return strings.Join(selects, " UNION ALL ") + " ORDER BY position " + limit, []any{q.Session, min(q.Offset, math.MaxInt64), q.Limit}
}

// ofKind repeats the condition of events_by_kind where it holds, so that SQLite uses it.
func ofKind(kind int) string {
	if kind == networkKind {
		return fmt.Sprintf("kind = %d", kind)
	}
	return fmt.Sprintf("kind = %d AND kind != %d", kind, networkKind)
}

// LastEvent returns a session's latest event of a kind, or ErrNotFound.
func (s *Store) LastEvent(ctx context.Context, session string, kind int) (*v1.Event, error) {
	return s.readEvent(ctx, "SELECT position, body FROM events WHERE session = ? AND "+ofKind(kind)+" ORDER BY position DESC LIMIT 1", session)
}

// EventTotals counts a session's events of a kind, and the bytes of their bodies.
func (s *Store) EventTotals(ctx context.Context, session string, kind int) (count, bytes int, err error) {
	err = queryRow(ctx, s.read, "SELECT count(*), coalesce(sum(length(body)), 0) FROM events WHERE session = ? AND "+ofKind(kind), []any{session}, &count, &bytes)
	return count, bytes, err
}

func (s *Store) readEvent(ctx context.Context, query string, args ...any) (*v1.Event, error) {
	return first(readEvents(ctx, s.read, 0, query, args...))
}

// readEvents decodes the positions and bodies that a query selects, up to maxBytes or the first.
func readEvents(ctx context.Context, q querier, maxBytes int, query string, args ...any) (events []*v1.Event, err error) {
	bytes := 0
	err = queryRows(ctx, q, query, args, func(rows *sql.Rows) (bool, error) {
		var position uint64
		var body sql.RawBytes
		if err := rows.Scan(&position, &body); err != nil || len(events) > 0 && bytes+len(body) > maxBytes {
			return false, err
		}
		event := &v1.Event{}
		if err := proto.Unmarshal(body, event); err != nil {
			return false, fmt.Errorf("event %d: %w", position, err)
		}
		event.Offset = position
		events, bytes = append(events, event), bytes+len(body)
		return bytes < maxBytes, nil
	})
	if err != nil {
		return nil, fmt.Errorf("read the journal: %w", err)
	}
	return events, nil
}
