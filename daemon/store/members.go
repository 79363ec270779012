package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	v1 "glovebox/proto/glovebox/v1"
)

// Role is what a member does in its fleet. Its text belongs to the store's format.
type Role string

// The roles.
const (
	RoleAPI  Role = "api"
	RoleHost Role = "host"
)

// Member is a replica or a host, as it joins.
type Member struct {
	ID, Name, Address string
	Role              Role
	// Boot tells apart two machines that have copies of one state directory.
	Boot string
	// FirstCordon is Host.cordoned_by for a host that the fleet does not know yet.
	FirstCordon string
	// From each renewal the member may act for Lease, and is given up after Takeover.
	Lease, Takeover time.Duration
}

var (
	// ErrIDTaken means that another machine holds a lease under this id.
	ErrIDTaken = errors.New("another machine holds this id's lease")
	// ErrLeaseEnded means that a lease has run out, and the member must join again.
	ErrLeaseEnded = errors.New("the lease has ended")
)

// leaseRow is tried once, on a connection that no other call can keep busy.
func (s *Store) leaseRow(ctx context.Context, none error, query string, args ...any) error {
	statement := translate(query)[0]
	args, err := statement.bind(args)
	if err == nil {
		err = s.pg.lease.QueryRowContext(ctx, statement.text, args...).Scan(new(string))
	}
	if errors.Is(err, sql.ErrNoRows) {
		return none
	}
	return typed(err)
}

const leaseTimes = "seen = now(), lease_end = now() + make_interval(secs => ?2), lost_at = now() + make_interval(secs => ?3)"

// Join begins a lease, and returns the term that renews it. The member is not ready yet.
func (s *Store) Join(ctx context.Context, m Member) (term string, err error) {
	term = rand.Text()
	return term, s.leaseRow(ctx, ErrIDTaken, `INSERT INTO members AS m (id, role, name, address, boot, term, cordon, joined, seen, lease_end, lost_at)
		VALUES (?1, ?4, ?5, ?6, ?7, ?8, ?9, now(), now(), now() + make_interval(secs => ?2), now() + make_interval(secs => ?3))
		ON CONFLICT (id) DO UPDATE SET name = ?5, address = ?6, boot = ?7, term = ?8, ready = false, joined = now(), `+leaseTimes+`
		WHERE m.boot = ?7 OR m.lease_end < now() RETURNING id`, m.ID, m.Lease.Seconds(), m.Takeover.Seconds(), string(m.Role), m.Name, m.Address, m.Boot, term, m.FirstCordon)
}

// Renew extends a lease. A nil report says that the member is not ready, and keeps the last.
func (s *Store) Renew(ctx context.Context, m Member, term string, report *v1.Host) error {
	body, err := proto.Marshal(report)
	if err != nil {
		return err
	}
	return s.leaseRow(ctx, ErrLeaseEnded, "UPDATE members SET ready = ?5, report = CASE WHEN ?5 THEN ?6 ELSE report END, "+leaseTimes+
		" WHERE id = ?1 AND term = ?4 AND lease_end > now() RETURNING id", m.ID, m.Lease.Seconds(), m.Takeover.Seconds(), term, report != nil, body)
}

// Leave removes a replica.
func (s *Store) Leave(ctx context.Context, id string) error {
	return s.leaseRow(ctx, nil, "DELETE FROM members WHERE id = ? AND role = 'api' RETURNING id", id)
}

// Members lists those of a role by name, and the latest of one name first. A replica is described as a host is.
func (s *Store) Members(ctx context.Context, role Role) ([]*v1.Host, error) {
	return queryAll(ctx, s.read, func(rows *sql.Rows) (*v1.Host, error) {
		var report sql.RawBytes
		var seen time.Time
		h := &v1.Host{}
		if err := rows.Scan(&h.Id, &h.Name, &h.Address, &h.CordonedBy, &h.State, &seen, &report); err != nil {
			return nil, err
		}
		h.SeenTime = timestamppb.New(seen)
		return h, proto.UnmarshalOptions{Merge: true}.Unmarshal(report, h)
	}, `SELECT id, name, address, cordon, CASE WHEN lost_at < now() THEN 4 WHEN lease_end < now() THEN 3 WHEN ready THEN 1 ELSE 2 END, seen, report
		FROM members WHERE role = ? ORDER BY name, joined DESC`, string(role))
}

// Leader names the replica that has held its lease the longest, and says for how long. It may return ErrNotFound.
func (s *Store) Leader(ctx context.Context) (id string, held time.Duration, err error) {
	var seconds float64
	err = queryRow(ctx, s.read, "SELECT id, extract(epoch FROM now() - joined) FROM members WHERE role = 'api' AND lease_end > now() ORDER BY joined, id LIMIT 1", nil, &id, &seconds)
	return id, time.Duration(seconds * float64(time.Second)), err
}

// Cordon keeps new sessions off a host. The operator's cordon stands over any other.
func (s *Store) Cordon(ctx context.Context, host, by string) error {
	return s.exec(ctx, "", "UPDATE members SET cordon = ?2 WHERE id = ?1 AND cordon NOT IN (?2, ?3)", host, by, ByOperator)
}

// Uncordon lifts one's own cordon, or for the operator any.
func (s *Store) Uncordon(ctx context.Context, host, by string) error {
	return s.exec(ctx, "", "UPDATE members SET cordon = '' WHERE id = ?1 AND cordon != '' AND ?2 IN (cordon, ?3)", host, by, ByOperator)
}

// ByOperator is Host.cordoned_by for a person's cordon.
const ByOperator = "operator"

// HostIsCordoned is about the host that opened the store, and is false outside a fleet.
func (tx *Tx) HostIsCordoned() (bool, error) {
	if tx.store.pg == nil {
		return false, nil
	}
	return queryValue[bool](context.Background(), tx.sql, "SELECT EXISTS (SELECT 1 FROM members WHERE id = ? AND cordon != '')", tx.store.pg.Host)
}

// ForgetMembers removes the replicas that were lost, and the hosts that were lost this long ago and have no session.
func (s *Store) ForgetMembers(ctx context.Context, after time.Duration) error {
	return s.exec(ctx, "", `WITH gone AS (DELETE FROM members m WHERE lost_at < now() AND (role = 'api' OR lost_at < now() - make_interval(secs => ?))
		AND NOT EXISTS (SELECT 1 FROM sessions WHERE owner = m.id AND owner != '') RETURNING id) DELETE FROM vms WHERE owner IN (SELECT id FROM gone)`, after.Seconds())
}

// AgreeOnKey reports whether a key's digest is the first that was given under its name.
func (s *Store) AgreeOnKey(ctx context.Context, name string, digest []byte) (same bool, err error) {
	err = s.Write(ctx, func(tx *Tx) (err error) {
		same, err = queryValue[bool](ctx, tx.sql, "INSERT INTO key_digests AS k VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET name = k.name RETURNING digest = ?2", name, digest)
		return err
	})
	return same, err
}

// Calls is what one replica has admitted for a tenant: its calls so far, and its open streams.
type Calls struct {
	Replica, Tenant string
	Total, Streams  int64
}

// ShareCalls stores a replica's counts that have changed, and returns all of the other replicas'.
func (s *Store) ShareCalls(ctx context.Context, replica string, changed []Calls) ([]Calls, error) {
	var tenants []string
	var totals, streams []int64
	for _, c := range changed {
		tenants, totals, streams = append(tenants, c.Tenant), append(totals, c.Total), append(streams, c.Streams)
	}
	if len(changed) > 0 {
		err := s.exec(ctx, "", `INSERT INTO calls SELECT m.id, u.* FROM members m, unnest(?2::text[], ?3::bigint[], ?4::bigint[]) u WHERE m.id = ?1
			ON CONFLICT (replica, tenant) DO UPDATE SET total = excluded.total, streams = excluded.streams`, replica, tenants, totals, streams)
		if err != nil {
			return nil, err
		}
	}
	return queryAll(ctx, s.read, func(rows *sql.Rows) (c Calls, err error) {
		err = rows.Scan(&c.Replica, &c.Tenant, &c.Total, &c.Streams)
		return c, err
	}, "SELECT replica, tenant, total, streams FROM calls JOIN members ON id = replica WHERE id != ? AND lease_end > now()", replica)
}
