package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/internal/text"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	// MaxWaitingMessages is for each webhook. Further ones are dropped.
	MaxWaitingMessages = 10_000
	// maxMessageText cuts an answer or a command, which the journal has whole.
	maxMessageText = 4 << 10
)

// WebhookTypes are those that WebhookType returns.
var WebhookTypes = []string{"run.ended", "approval.requested", "session.ended"}

// WebhookType is empty for an event that no webhook is told of.
func WebhookType(e *v1.Event) string {
	switch {
	case e.GetAgent().GetRunEnded() != nil:
		return WebhookTypes[0]
	case e.GetApprovalRequested() != nil:
		return WebhookTypes[1]
	case e.GetStateChanged().GetState() == v1.SessionState_SESSION_STATE_ENDED:
		return WebhookTypes[2]
	}
	return ""
}

// queueWebhooks commits an event's messages with the event, so that no crash can part them.
func (tx *Tx) queueWebhooks(session string, event *v1.Event) error {
	kind := WebhookType(event)
	if kind == "" {
		return nil
	}
	ids, err := queryAll(context.Background(), tx.sql, scanText, `SELECT id FROM webhooks
		WHERE tenant = (SELECT tenant FROM sessions WHERE id = ?1) AND ?2 IN (SELECT value FROM json_each(types)) ORDER BY id`, session, kind)
	if len(ids) == 0 {
		return err
	}
	event = proto.CloneOf(event)
	if end := event.GetAgent().GetRunEnded(); end != nil && len(end.Answer) > maxMessageText {
		end.Answer = ""
	} else if approval := event.GetApprovalRequested(); approval != nil {
		approval.Subject = text.Clip(approval.Subject, maxMessageText)
	}
	body, err := proto.Marshal(event)
	for _, id := range ids {
		if err == nil {
			err = tx.queueMessage(id, session, event.Offset, body)
		}
	}
	return err
}

func (tx *Tx) queueMessage(webhook, session string, offset uint64, event []byte) error {
	room, err := tx.changed("UPDATE webhooks SET waiting = waiting + 1 WHERE id = ? AND waiting < ?", webhook, MaxWaitingMessages)
	if room {
		_, err = tx.sql.Exec("INSERT INTO webhook_messages VALUES (?, ?, ?, ?, 0, ?)", webhook, session, offset, event, time.Now().UnixNano())
	} else if err == nil {
		_, err = tx.sql.Exec("UPDATE webhooks SET dropped = dropped + 1 WHERE id = ?", webhook)
	}
	return err
}

// AddWebhook stores one, unless the tenant has limit already.
func (tx *Tx) AddWebhook(tenant string, hook *v1.Webhook, sealed []byte, limit int) (added bool, err error) {
	if err := tx.lock("tenant " + tenant); err != nil {
		return false, err
	}
	types, _ := json.Marshal(hook.Types) // strings always encode
	return tx.changed("INSERT INTO webhooks (id, tenant, url, types, sealed, created) SELECT ?1, ?2, ?3, ?4, ?5, ?6 WHERE (SELECT count(*) FROM webhooks WHERE tenant = ?2) < ?7",
		hook.Id, tenant, hook.Url, string(types), sealed, hook.CreateTime.AsTime().UnixNano(), limit)
}

// DeleteWebhook reports whether the tenant had such a one.
func (tx *Tx) DeleteWebhook(tenant, id string) (bool, error) {
	return tx.changed("DELETE FROM webhooks WHERE tenant = ? AND id = ?", tenant, id)
}

// Webhooks lists a tenant's, oldest first.
func (s *Store) Webhooks(ctx context.Context, tenant string) ([]*v1.Webhook, error) {
	return queryAll(ctx, s.read, func(rows *sql.Rows) (*v1.Webhook, error) {
		var types []byte
		var created int64
		hook := &v1.Webhook{}
		if err := rows.Scan(&hook.Id, &hook.Url, &types, &created, &hook.Waiting, &hook.Dropped, &hook.LastError); err != nil {
			return nil, err
		}
		hook.CreateTime = timestamppb.New(time.Unix(0, created))
		return hook, json.Unmarshal(types, &hook.Types)
	}, "SELECT id, url, types, created, waiting, dropped, last_error FROM webhooks WHERE tenant = ? ORDER BY rowid", tenant)
}

// WebhookMessage is an event on its way to one webhook.
type WebhookMessage struct {
	Webhook, Tenant, URL, Session string
	SealedSecret                  []byte
	Event                         *v1.Event
	// Attempts counts those that have failed.
	Attempts int
}

// DueWebhooks returns the ids of those that have a message to send.
func (s *Store) DueWebhooks(ctx context.Context, now time.Time) ([]string, error) {
	return queryAll(ctx, s.read, scanText, "SELECT id FROM webhooks WHERE waiting > 0 AND EXISTS (SELECT 1 FROM webhook_messages WHERE webhook = id AND due <= ?)", now.UnixNano())
}

// DueMessages returns a webhook's, the longest due first.
func (s *Store) DueMessages(ctx context.Context, webhook string, now time.Time, limit int) ([]WebhookMessage, error) {
	return queryAll(ctx, s.read, func(rows *sql.Rows) (WebhookMessage, error) {
		var body sql.RawBytes
		m := WebhookMessage{Webhook: webhook, Event: &v1.Event{}}
		if err := rows.Scan(&m.Tenant, &m.URL, &m.SealedSecret, &m.Session, &body, &m.Attempts); err != nil {
			return m, err
		}
		return m, proto.Unmarshal(body, m.Event)
	}, "SELECT tenant, url, sealed, session, event, attempts FROM webhook_messages JOIN webhooks ON id = webhook WHERE webhook = ? AND due <= ? ORDER BY due LIMIT ?",
		webhook, now.UnixNano(), limit)
}

// SettleMessage records an attempt, whose failure is empty if it had none. With a zero retry the message is removed.
func (s *Store) SettleMessage(ctx context.Context, m WebhookMessage, failure string, retry time.Time) error {
	const which = " WHERE webhook = ?1 AND session = ?2 AND position = ?3"
	return s.WriteFor(ctx, m.Tenant, 0, func(tx *Tx) error {
		if !retry.IsZero() {
			_, err := tx.sql.Exec("UPDATE webhook_messages SET attempts = attempts + 1, due = ?5"+which+"; UPDATE webhooks SET last_error = ?4 WHERE id = ?1",
				m.Webhook, m.Session, m.Event.Offset, failure, retry.UnixNano())
			return err
		}
		removed, err := tx.changed("DELETE FROM webhook_messages"+which, m.Webhook, m.Session, m.Event.Offset)
		if removed {
			_, err = tx.sql.Exec("UPDATE webhooks SET last_error = ?2, waiting = waiting - 1, dropped = dropped + CAST(?2 != '' AS INTEGER) WHERE id = ?1", m.Webhook, failure)
		}
		return err
	})
}
