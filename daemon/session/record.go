package session

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	"google.golang.org/protobuf/proto"

	"glovebox/daemon/journal"
	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	starting = v1.SessionState_SESSION_STATE_STARTING
	running  = v1.SessionState_SESSION_STATE_RUNNING
	paused   = v1.SessionState_SESSION_STATE_PAUSED
	stopped  = v1.SessionState_SESSION_STATE_STOPPED
	ended    = v1.SessionState_SESSION_STATE_ENDED
)

// record is a session's row. A stored record is never changed in place.
type record struct {
	sequence int64
	info     *v1.Session
	detail
}

// detail is the part of a record that only the engine reads. Its JSON belongs
// to the store's format.
type detail struct {
	Shape shape `json:"shape"`
	// User, Env and Cwd are the image's defaults under the session's own.
	User string            `json:"user,omitempty"`
	Env  map[string]string `json:"env,omitempty"`
	Cwd  string            `json:"cwd,omitempty"`
	// ProjectIsWorkDir says that the project directory is WORKDIR only by default.
	ProjectIsWorkDir bool `json:"project_is_workdir,omitempty"`
	// Throwaway says that no daemon made the session.
	Throwaway bool `json:"throwaway,omitempty"`
	// Trusted says that the operator wrote the policy.
	Trusted bool `json:"trusted,omitempty"`
	// Request is the hash of the spec that came with the idempotency key.
	Request string `json:"request,omitempty"`
	// Answers holds the approvals that last for the session.
	Answers map[string]bool `json:"answers,omitempty"`
	// Snapshot names a paused session's memory, in its folder.
	Snapshot string `json:"snapshot,omitempty"`
	// LifeLeft is the lifetime that a paused session resumes with.
	LifeLeft time.Duration `json:"life_left_ns,omitempty"`
	// Resuming is the disk's stamp from before a VM was let loose on it. The
	// snapshot matches the disk only while the stamp does.
	Resuming string `json:"resuming,omitempty"`
	// ResumingVM is that VM. It had loaded the whole snapshot by then.
	ResumingVM string `json:"resuming_vm,omitempty"`
}

func (r record) clone() record {
	r.info = proto.CloneOf(r.info)
	r.Answers = maps.Clone(r.Answers)
	return r
}

func (r record) stateEvent() *v1.Event {
	change := &v1.StateChanged{State: r.info.State, Reason: r.info.Reason, Generation: r.info.Generation, Stalled: r.info.Stalled}
	return &v1.Event{Kind: &v1.Event_StateChanged{StateChanged: change}}
}

// save stores r. The owner and the key count for a new row only.
func (r record) save(tx *store.Tx, owner, idempotencyKey string) error {
	info, err := proto.Marshal(r.info)
	if err != nil {
		return err
	}
	detail, err := json.Marshal(r.detail)
	if err != nil {
		return err
	}
	endTime := sql.NullInt64{Int64: r.info.EndTime.AsTime().UnixMilli(), Valid: r.info.EndTime != nil}
	_, err = tx.Exec(`INSERT INTO sessions (id, tenant, owner, state, end_time, idempotency_key, info, detail)
		VALUES (?, ?, ?, ?, ?, nullif(?, ''), ?, ?)
		ON CONFLICT (id) DO UPDATE SET state = excluded.state, end_time = excluded.end_time, info = excluded.info, detail = excluded.detail`,
		r.info.Id, r.info.Tenant, owner, r.info.State, endTime, idempotencyKey, info, string(detail))
	return err
}

// scanRecords calls fn for each matching record until it returns false.
func (e *Engine) scanRecords(ctx context.Context, fn func(record) bool, where string, args ...any) error {
	rows, err := e.cfg.Store.Read.QueryContext(ctx, "SELECT sequence, info, detail FROM sessions WHERE "+where+" ORDER BY sequence", args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		r := record{info: &v1.Session{}}
		var info, detail []byte
		if err := rows.Scan(&r.sequence, &info, &detail); err != nil {
			return err
		}
		if err := errors.Join(proto.Unmarshal(info, r.info), json.Unmarshal(detail, &r.detail)); err != nil {
			return fmt.Errorf("read session record %d: %w", r.sequence, err)
		}
		if !fn(r) {
			break
		}
	}
	return rows.Err()
}

func (e *Engine) records(ctx context.Context, where string, args ...any) (found []record, err error) {
	err = e.scanRecords(ctx, func(r record) bool {
		found = append(found, r)
		return true
	}, where, args...)
	return found, err
}

// column returns a query's one text column.
func (e *Engine) column(ctx context.Context, query string, args ...any) ([]string, error) {
	rows, err := e.cfg.Store.Read.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var values []string
	for rows.Next() {
		var value string
		if err := rows.Scan(&value); err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, rows.Err()
}

// execAll runs statements that take the same arguments.
func execAll(tx *store.Tx, statements []string, args ...any) error {
	for _, statement := range statements {
		if _, err := tx.Exec(statement, args...); err != nil {
			return err
		}
	}
	return nil
}

// expireRecords removes the sessions, with their journals, that ended longer
// ago than the retention.
func (e *Engine) expireRecords(ctx context.Context) error {
	// A short command does not know the retention that a daemon was given.
	ids, err := e.column(ctx, "SELECT id FROM sessions WHERE end_time < ? AND owner = '' AND (? OR detail ->> 'throwaway')",
		time.Now().Add(-e.cfg.Retention).UnixMilli(), e.cfg.Daemon)
	for _, id := range ids {
		if err != nil {
			break
		}
		err = e.cfg.Store.Write(ctx, func(tx *store.Tx) error {
			_, err := tx.Exec("DELETE FROM sessions WHERE id = ?", id)
			return errors.Join(err, journal.Delete(tx, id))
		})
	}
	return err
}
