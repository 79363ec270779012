package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"google.golang.org/protobuf/proto"

	"glovebox/daemon/fault"
	v1 "glovebox/proto/glovebox/v1"
)

// Import is one host's state, on its way into a fleet.
type Import struct {
	From *Store
	// Host is a new member's id. It is lost from the start, so the fleet gives its sessions to others.
	Host, Name string
	// Sessions replace the rows of all that have not ended.
	Sessions []Session
	Uploads  []Upload
	Images   []Image
	// Reseal puts a secret under the fleet's key. For a webhook's, name is its id.
	Reseal func(tenant, name string, isWebhook bool, sealed []byte) ([]byte, error)
}

// copied are the tables that are copied row by row, each after those that it refers to.
var copied = []struct{ table, columns, from string }{
	{"sessions", "id, tenant, owner, host, state, end_time, idempotency_key, info, detail, paused_memory_bytes, baseline_bytes, fork_request, fork_count",
		"SELECT id, tenant, iif(state = 5, '', ?1), ?1, state, end_time, idempotency_key, info, detail, paused_memory_bytes, baseline_bytes, fork_request, fork_count FROM sessions ORDER BY sequence"},
	{"snapshots", "id, tenant, session, name, state, step, task, bytes, info, detail", "WHERE state = 'ready' ORDER BY sequence"},
	{"api_keys", "id, hash, tenant, scope, label, created, expires, session", ""},
	{"sign_ins", "hash, key_id, expires", ""},
	{"secrets", "tenant, name, sealed, version, updated", ""},
	{"webhooks", "tenant, id, sealed, url, types, created, waiting, dropped, last_error", "ORDER BY rowid"},
	{"webhook_messages", "webhook, session, position, event, attempts, due", ""},
	{"model_usage", "tenant, session, model, hour, input, output, cache_read, cache_write, cost_usd", ""},
	{"e2b_grants", "session, key_id", ""},
	{"e2b_pauses", "session, cold", "SELECT session, iif(cold, 'true', 'false') FROM e2b_pauses"},
	{"journals", "session, tenant, bytes", ""},
	{"events", "session, position, kind, body, step, generation, request", "SELECT session, position, kind, body, coalesce(step, 0), generation, request FROM events"},
	{"names", "session, position, name", ""},
	{"processes", "session, id, generation, exited", ""},
	{"gateways", "session, sequence, openings", ""},
	{"links", "id, session, key_id, hash, port, expires, info", "ORDER BY rowid"},
	{"metered_sessions", "session, tenant, vcpus, memory_bytes, labels, until", ""},
	{"vm_usage", "session, vm, since, until, cpu_ns, sent, received", ""},
	{"builds", "session, tenant, started, info, log", ""},
}

// Import adds all of a host's records to a fleet's, or none. It reports false if that was done before.
func (s *Store) Import(ctx context.Context, in Import) (added bool, err error) {
	err = s.Write(ctx, func(tx *Tx) (err error) {
		added, err = tx.changed(`INSERT INTO members (id, role, name, address, boot, term, joined, seen, lease_end, lost_at)
			VALUES (?, 'host', ?, '', '', '', 'epoch', now(), now(), now()) ON CONFLICT DO NOTHING`, in.Host, in.Name)
		if !added {
			return err
		}
		if err := tx.importTenants(ctx, in.From); err != nil {
			return err
		}
		for _, c := range copied {
			if err := tx.copyTable(ctx, in, c.table, c.columns, c.from); err != nil {
				return err
			}
		}
		return tx.importFiles(ctx, in)
	})
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && e.Code == uniqueViolationCode {
		return false, fault.AlreadyExists.New("the fleet and this host both have one of their %s, so remove or rename one of the two: %s", e.TableName, e.Detail)
	}
	return added, err
}

// importTenants takes either side's settings where the other has none.
func (tx *Tx) importTenants(ctx context.Context, from *Store) (failure error) {
	err := from.Tenants(ctx, "", func(ours *v1.Tenant) bool {
		theirs, err := tx.Tenant(ours.Name)
		switch blank := (&v1.Tenant{Name: ours.Name}); {
		case errors.Is(err, ErrNotFound) || err == nil && proto.Equal(theirs, blank):
			failure = tx.PutTenant(ours)
		case err == nil && !proto.Equal(ours, theirs) && !proto.Equal(ours, blank):
			failure = fault.AlreadyExists.New("the fleet has a tenant %q with other settings: make the two the same with `glovebox tenant update`", ours.Name)
		default:
			failure = err
		}
		return failure == nil
	})
	return errors.Join(err, failure)
}

// copyTable takes from as a whole query, or else as what follows the table's name in one.
func (tx *Tx) copyTable(ctx context.Context, in Import, table, columns, from string) error {
	const batchRows = 256
	if !strings.HasPrefix(from, "SELECT") {
		from = "SELECT " + columns + " FROM " + table + " " + from
	}
	width := strings.Count(columns, ",") + 1
	var batch []any
	var bytes int
	flush := func() (err error) {
		if rows := len(batch) / width; rows > 0 {
			row := ",(?" + strings.Repeat(",?", width-1) + ")"
			_, err = tx.sql.Exec("INSERT INTO "+table+" ("+columns+") VALUES "+strings.Repeat(row, rows)[1:], batch...)
		}
		batch, bytes = nil, 0
		return err
	}
	var args []any
	if strings.Contains(from, "?1") {
		args = append(args, in.Host)
	}
	err := queryRows(ctx, in.From.varied, from, args, func(rows *sql.Rows) (_ bool, err error) {
		values, places := make([]any, width), make([]any, width)
		for i := range values {
			places[i] = &values[i]
		}
		if err = rows.Scan(places...); err == nil && (table == "secrets" || table == "webhooks") {
			values[2], err = in.Reseal(values[0].(string), values[1].(string), table == "webhooks", values[2].([]byte))
		}
		for _, value := range values {
			blob, _ := value.([]byte)
			bytes += len(blob)
		}
		if batch = append(batch, values...); err == nil && (len(batch) == batchRows*width || bytes > shareBytes) {
			err = flush()
		}
		return true, err
	})
	return cmp.Or(err, flush())
}

func (tx *Tx) importFiles(ctx context.Context, in Import) (err error) {
	for _, u := range in.Uploads {
		err = cmp.Or(err, tx.PutUpload(u))
	}
	for _, row := range in.Sessions {
		err = cmp.Or(err, tx.UpdateSession(row))
	}
	for _, m := range in.Images {
		theirs, readErr := queryValue[string](ctx, tx.sql, "SELECT digest FROM images WHERE tenant = ? AND name = ?", m.Tenant, m.Name)
		if errors.Is(readErr, ErrNotFound) {
			err = cmp.Or(err, tx.PutImage(m))
		} else if err = cmp.Or(err, readErr); err == nil && theirs != m.Digest && !m.Stock {
			return fault.AlreadyExists.New("the fleet has another image named %q: remove one of the two with `glovebox image rm`", m.Name)
		}
	}
	live, countErr := queryValue[int](ctx, tx.sql, "SELECT count(*) FROM sessions WHERE owner = ? AND owner != ''", in.Host)
	if err = cmp.Or(err, countErr); err == nil && live != len(in.Sessions) {
		return fault.InUse.New("%d sessions belong to commands that run beside the daemon: let them end first", live-len(in.Sessions))
	}
	snapshots, listErr := in.From.Snapshots(ctx, SnapshotFilter{State: SnapshotReady})
	for _, row := range snapshots {
		if err == nil {
			_, err = tx.rechargeSnapshot(row.Info.Id)
		}
	}
	return cmp.Or(err, listErr)
}
