package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"glovebox/daemon/fault"
	v1 "glovebox/proto/glovebox/v1"
)

const ended = v1.SessionState_SESSION_STATE_ENDED

// Session is a session's row.
type Session struct {
	// Sequence orders sessions by their creation. The store sets it.
	Sequence int64
	Info     *v1.Session
	// Detail is JSON that the engine reads.
	Detail                           []byte
	PausedMemoryBytes, BaselineBytes uint64

	// The rest are a fleet's. The store sets Owner, and Arriving from a move until the next update.
	Owner    string
	Epoch    int64
	Arriving bool
	// These are what its tenant is charged, and are only written.
	VCPUs                  uint32
	MemoryBytes, DiskBytes uint64
}

func (s *Store) sessionColumns() string {
	const shared = "SELECT sequence, info, detail, paused_memory_bytes, baseline_bytes, owner, "
	return s.either(shared+"0, 0 FROM sessions ", shared+"epoch, NOT arrived FROM sessions ")
}

func scanSession(rows *sql.Rows) (Session, error) {
	row := Session{Info: &v1.Session{}}
	var info []byte
	if err := rows.Scan(&row.Sequence, &info, &row.Detail, &row.PausedMemoryBytes, &row.BaselineBytes, &row.Owner, &row.Epoch, &row.Arriving); err != nil {
		return row, err
	}
	if err := proto.Unmarshal(info, row.Info); err != nil {
		return row, fmt.Errorf("read session record %d: %w", row.Sequence, err)
	}
	return row, nil
}

func (s *Store) sessions(ctx context.Context, where string, args ...any) ([]Session, error) {
	return queryAll(ctx, s.read, scanSession, s.sessionColumns()+"WHERE "+where, args...)
}

// Session returns a session's row, or ErrNotFound.
func (s *Store) Session(ctx context.Context, id string) (Session, error) {
	return first(s.sessions(ctx, "id = ?", id))
}

// Origin names the request that made a session. Either part may be empty.
type Origin struct{ IdempotencyKey, ForkRequest string }

// InsertSession stores a new session, for which owner answers.
func (tx *Tx) InsertSession(row Session, owner string, origin Origin) error {
	info, err := proto.Marshal(row.Info)
	if err != nil {
		return err
	}
	columns := "id, tenant, owner, state, info, detail, baseline_bytes, idempotency_key, fork_request"
	values := "?1, ?2, ?3, ?4, ?5, ?6, ?7, nullif(?8, ''), nullif(?9, '')"
	args := []any{row.Info.Id, row.Info.Tenant, owner, row.Info.State, info, string(row.Detail), row.BaselineBytes, origin.IdempotencyKey, origin.ForkRequest}
	if tx.store.pg != nil {
		columns, values = columns+", host, vcpus, memory_bytes, disk_bytes", values+", ?3, ?10, ?11, ?12"
		args = append(args, row.VCPUs, row.MemoryBytes, row.DiskBytes)
	}
	_, err = tx.sql.Exec("INSERT INTO sessions ("+columns+") VALUES ("+values+")", args...)
	if hasCode(err, uniqueViolationCode) {
		return fault.Moved.New("another host has just made a session with that idempotency key: call again")
	}
	return err
}

// UpdateSession replaces a session's row, unless its epoch has passed.
func (tx *Tx) UpdateSession(row Session) error {
	info, err := proto.Marshal(row.Info)
	if err != nil {
		return err
	}
	endTime := sql.NullInt64{Int64: row.Info.EndTime.AsTime().UnixMilli(), Valid: row.Info.EndTime != nil}
	const update = "UPDATE sessions SET state = ?2, end_time = ?3, info = ?4, detail = ?5, paused_memory_bytes = ?6, baseline_bytes = ?7"
	args := []any{row.Info.Id, row.Info.State, endTime, info, string(row.Detail), row.PausedMemoryBytes, row.BaselineBytes}
	if tx.store.pg == nil {
		_, err = tx.sql.Exec(update+" WHERE id = ?1", args...)
		return err
	}
	current, err := tx.changed(update+", vcpus = ?8, memory_bytes = ?9, disk_bytes = ?10, arrived = true WHERE id = ?1 AND epoch = ?11",
		append(args, row.VCPUs, row.MemoryBytes, row.DiskBytes, row.Epoch)...)
	if err == nil && !current {
		return Moved(row.Info.Id)
	}
	return err
}

// SessionByKey returns the session that an idempotency key made, or ErrNotFound.
func (s *Store) SessionByKey(ctx context.Context, tenant, key string) (Session, error) {
	return first(s.sessions(ctx, "tenant = ? AND idempotency_key = ?", tenant, key))
}

// ClearOrigin lets the request that made a session make another.
func (tx *Tx) ClearOrigin(id string) error {
	_, err := tx.sql.Exec("UPDATE sessions SET idempotency_key = NULL, fork_request = NULL WHERE id = ?", id)
	return err
}

// Forks returns the sessions that a request made, and how many it asked for.
// That count is zero unless FinishForks followed.
func (s *Store) Forks(ctx context.Context, request string) (ids []string, count uint32, err error) {
	ids, err = queryAll(ctx, s.read, func(rows *sql.Rows) (id string, err error) {
		err = rows.Scan(&id, &count)
		return id, err
	}, "SELECT id, coalesce(fork_count, 0) FROM sessions WHERE fork_request = ? ORDER BY id", request)
	return ids, count, err
}

// FinishForks records that all the copies of a request run.
func (tx *Tx) FinishForks(request string, count int) error {
	_, err := tx.sql.Exec("UPDATE sessions SET fork_count = ? WHERE fork_request = ?", count, request)
	return err
}

// SessionFilter chooses sessions.
type SessionFilter struct {
	// Tenant is everyone when empty.
	Tenant string
	// States is every state but ENDED when empty.
	States []v1.SessionState
	// After is the sequence of the last session that is not wanted, or zero.
	After       int64
	NewestFirst bool
}

// query names its index, since the planner would take one that needs a sort.
func (f SessionFilter) query() (query string, args []any) {
	live := !slices.Contains(f.States, ended)
	after, order := "sequence > ?", "sequence"
	if f.NewestFirst {
		after, order, f.After = "sequence < ?", "sequence DESC", cmp.Or(f.After, math.MaxInt64)
	}
	query, args = "NOT INDEXED WHERE "+after, []any{f.After}
	if f.Tenant != "" {
		query, args = "INDEXED BY sessions_in_order", append(args, f.Tenant)
		if live {
			query = "INDEXED BY live_sessions_in_order"
		}
		query += " WHERE " + after + " AND tenant = ?"
	}
	if live {
		query += " AND state != 5"
	}
	if len(f.States) > 0 {
		var wanted int32
		for _, state := range f.States {
			if state >= 0 && state <= ended {
				wanted |= 1 << state
			}
		}
		query, args = query+" AND (? >> state) & 1 = 1", append(args, wanted)
	}
	return fmt.Sprint(query, " ORDER BY ", order, " LIMIT ", pageRows), args
}

// ListSessions calls each for the chosen sessions, in order, until it returns false.
func (s *Store) ListSessions(ctx context.Context, f SessionFilter, each func(Session) (more bool)) error {
	return queryPages(ctx, s.read, func() (string, []any) {
		query, args := f.query()
		return s.sessionColumns() + query, args
	}, func(rows *sql.Rows) (bool, error) {
		row, err := scanSession(rows)
		f.After = row.Sequence
		return err == nil && each(row), err
	})
}

// Owners names the engines that answer for a session or a VM.
func (s *Store) Owners(ctx context.Context) ([]string, error) {
	return queryAll(ctx, s.read, scanText, "SELECT owner FROM sessions WHERE owner != '' UNION SELECT owner FROM vms")
}

// SessionsOf returns the sessions that an engine answers for.
func (s *Store) SessionsOf(ctx context.Context, owner string) ([]Session, error) {
	return s.sessions(ctx, "owner = ? AND owner != ''", owner)
}

// EndedSessionsOf returns those of them that have ended, and whose removal is unfinished.
func (s *Store) EndedSessionsOf(ctx context.Context, owner string) ([]Session, error) {
	return s.sessions(ctx, "owner = ? AND owner != '' AND state = ?", owner, ended)
}

// SessionIsOwned reports whether there is such a session, and an engine of this host answers for it.
func (s *Store) SessionIsOwned(ctx context.Context, id string) (bool, error) {
	if s.pg != nil {
		return queryValue[bool](ctx, s.read, "SELECT EXISTS (SELECT 1 FROM sessions WHERE id = ? AND owner = ? AND arrived)", id, s.pg.Host)
	}
	return queryValue[bool](ctx, s.read, "SELECT EXISTS (SELECT 1 FROM sessions WHERE id = ? AND owner != '')", id)
}

// ChangeOwner gives one engine's sessions and VMs to another.
func (tx *Tx) ChangeOwner(from, to string) error {
	_, err := tx.sql.Exec("UPDATE sessions SET owner = ?2 WHERE owner = ?1; UPDATE vms SET owner = ?2 WHERE owner = ?1", from, to)
	return err
}

// DisownSession records that an ended session holds nothing on the host any more.
func (tx *Tx) DisownSession(id string) error {
	_, err := tx.sql.Exec("DELETE FROM processes WHERE session = ?1; DELETE FROM links WHERE session = ?1; UPDATE sessions SET owner = '' WHERE id = ?1", id)
	return errors.Join(err, tx.DeleteNetwork(id), tx.deleteUpload(id))
}

// ExpiredSessions names the disowned sessions that ended before a time: all of
// them, or only those that no daemon made. A snapshot keeps its session's journal.
func (s *Store) ExpiredSessions(ctx context.Context, before time.Time, all bool) ([]string, error) {
	return queryAll(ctx, s.read, scanText, `SELECT id FROM sessions WHERE end_time < ? AND owner = '' AND (? OR `+s.either("detail ->> 'throwaway'", "false")+`)
		AND NOT EXISTS (SELECT 1 FROM snapshots WHERE session = sessions.id)`, before.UnixMilli(), all)
}

// DeleteSession removes a session's row and its journal.
func (tx *Tx) DeleteSession(id string) error {
	if err := tx.DropJournal(id); err != nil {
		return err
	}
	_, err := tx.sql.Exec("DELETE FROM sessions WHERE id = ?", id)
	return err
}
