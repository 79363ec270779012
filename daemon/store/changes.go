package store

import (
	"context"
	"database/sql"
	"time"

	"google.golang.org/protobuf/proto"

	v1 "glovebox/proto/glovebox/v1"
)

// ChangesKept is how long a fleet's watcher may fall behind.
const ChangesKept = 5 * time.Minute

// announce keeps a fleet's approvals and changes in step with an event. A session's row is stored before its event.
func (tx *Tx) announce(session string, e EncodedEvent) (err error) {
	const change = "INSERT INTO changes (tenant, event) SELECT tenant, ?2 FROM sessions WHERE id = ?1"
	switch kind := e.event.Kind.(type) {
	case *v1.Event_StateChanged:
		_, err = tx.sql.Exec("INSERT INTO changes (tenant, session) SELECT tenant, info FROM sessions WHERE id = ?", session)
	case *v1.Event_ApprovalRequested:
		approval := kind.ApprovalRequested
		body, _ := proto.Marshal(approval) // the event around it did encode
		_, err = tx.sql.Exec(change+"; INSERT INTO approvals SELECT ?3, id, tenant, ?4, ?5 FROM sessions WHERE id = ?1",
			session, e.body, approval.Id, approval.ExpireTime.AsTime().UnixNano(), body)
	case *v1.Event_ApprovalAnswered:
		_, err = tx.sql.Exec(change+"; DELETE FROM approvals WHERE id = ?3", session, e.body, kind.ApprovalAnswered.ApprovalId)
	}
	return err
}

// ForgetApprovals withdraws a fleet's session's, whose askers are gone. The next to run it asks again.
func (tx *Tx) ForgetApprovals(session string) error {
	ids, err := queryAll(context.Background(), tx.sql, scanText, "SELECT id FROM approvals WHERE session = ?", session)
	for _, id := range ids {
		var events []EncodedEvent
		answer := &v1.ApprovalAnswer{ApprovalId: id, By: "its host let go of the session"}
		if events, err = EncodeEvents([]*v1.Event{{Kind: &v1.Event_ApprovalAnswered{ApprovalAnswered: answer}}}); err == nil {
			err = tx.announce(session, events[0])
		}
		if err != nil {
			break
		}
	}
	return err
}

// Approvals lists up to limit of those that wait in a fleet's tenant, oldest first. An empty session is any.
func (s *Store) Approvals(ctx context.Context, tenant, session string, limit int) ([]*v1.Approval, error) {
	return queryAll(ctx, s.read, func(rows *sql.Rows) (*v1.Approval, error) {
		var body sql.RawBytes
		if err := rows.Scan(&body); err != nil {
			return nil, err
		}
		approval := &v1.Approval{}
		return approval, proto.Unmarshal(body, approval)
	}, "SELECT body FROM approvals WHERE tenant = ? AND ? IN ('', session) AND expires > ? ORDER BY expires LIMIT ?", tenant, session, time.Now().UnixNano(), limit)
}

// SessionOfApproval returns the session in which a tenant's approval waits, or ErrNotFound.
func (s *Store) SessionOfApproval(ctx context.Context, tenant, id string) (string, error) {
	return queryValue[string](ctx, s.read, "SELECT session FROM approvals WHERE id = ? AND tenant = ?", id, tenant)
}

// ChangeCursor stands for all that had been committed at one moment.
type ChangeCursor string

// ChangesSoFar returns the cursor of this moment.
func (s *Store) ChangesSoFar(ctx context.Context) (ChangeCursor, error) {
	return queryValue[ChangeCursor](ctx, s.read, "SELECT pg_current_snapshot()::text")
}

// Changes returns up to limit of a tenant's changes between two cursors. Each session's are in order.
func (s *Store) Changes(ctx context.Context, tenant string, from, to ChangeCursor, limit int) ([]*v1.WatchSessionsResponse, error) {
	return queryAll(ctx, s.read, func(rows *sql.Rows) (*v1.WatchSessionsResponse, error) {
		var sessionBody, eventBody sql.RawBytes
		session, event, c := &v1.Session{}, &v1.Event{}, &v1.WatchSessionsResponse{}
		err := rows.Scan(&sessionBody, &eventBody)
		if err == nil && sessionBody != nil {
			c.Change, err = &v1.WatchSessionsResponse_Session{Session: session}, proto.Unmarshal(sessionBody, session)
		} else if err == nil {
			if err = proto.Unmarshal(eventBody, event); event.GetApprovalRequested() != nil {
				c.Change = &v1.WatchSessionsResponse_ApprovalRequested{ApprovalRequested: event.GetApprovalRequested()}
			} else {
				c.Change = &v1.WatchSessionsResponse_ApprovalAnswered{ApprovalAnswered: event.GetApprovalAnswered()}
			}
		}
		return c, err
	}, `SELECT session, event FROM changes WHERE tenant = ?1 AND xid >= pg_snapshot_xmin(?2::text::pg_snapshot)
		AND NOT pg_visible_in_snapshot(xid, ?2::text::pg_snapshot) AND pg_visible_in_snapshot(xid, ?3::text::pg_snapshot) ORDER BY sequence LIMIT ?4`,
		tenant, string(from), string(to), limit)
}

// DeleteOldChanges removes those that no watcher may still need, and likewise the tokens of commits.
func (s *Store) DeleteOldChanges(ctx context.Context) error {
	const old = " WHERE at < now() - make_interval(secs => ?1)"
	return s.exec(ctx, "", "DELETE FROM changes"+old+"; DELETE FROM commits"+old, (ChangesKept + MaxPatience).Seconds())
}
