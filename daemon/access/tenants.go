package access

import (
	"context"
	"database/sql"
	"errors"
	"regexp"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"glovebox/daemon/store"
	"glovebox/network/policy"
	v1 "glovebox/proto/glovebox/v1"
)

const maxModels = 100

// A tenant's name also names folders.
var validTenant = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,62}$`)

type querier interface {
	QueryRowContext(context.Context, string, ...any) *sql.Row
}

func noTenant(name string) error {
	return status.Errorf(codes.NotFound, "there is no tenant %.64q: see `glovebox tenant list`", name)
}

func readTenant(ctx context.Context, q querier, name string) (*v1.Tenant, error) {
	var body []byte
	err := q.QueryRowContext(ctx, `SELECT body FROM tenants WHERE name = ?`, name).Scan(&body)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, noTenant(name)
	} else if err != nil {
		return nil, err
	}
	return decode(name, body)
}

func decode(name string, body []byte) (*v1.Tenant, error) {
	t := &v1.Tenant{}
	err := proto.Unmarshal(body, t)
	t.Name = name
	return t, err
}

// Tenant returns a tenant, which the caller must not modify. After the first
// call it costs a map lookup, and the pointer changes only when the record does.
func (r *Registry) Tenant(ctx context.Context, name string) (*v1.Tenant, error) {
	if t, ok := r.cache.Load(name); ok {
		return t.(*v1.Tenant), nil
	}
	r.load.Lock()
	defer r.load.Unlock()
	t, err := readTenant(ctx, r.store.Read, name)
	if err != nil {
		return nil, err
	}
	cached, _ := r.cache.LoadOrStore(name, t)
	return cached.(*v1.Tenant), nil
}

// refresh reads a cached tenant again. One that cannot be read leaves the
// cache, so that decisions about it fail and none uses an old ceiling.
func (r *Registry) refresh(ctx context.Context, name string) error {
	r.load.Lock()
	old, cached := r.cache.Load(name)
	t, err := readTenant(context.WithoutCancel(ctx), r.store.Read, name)
	changed := err != nil || !cached || !proto.Equal(old.(*v1.Tenant), t)
	if err != nil {
		r.cache.Delete(name)
	} else if changed {
		r.cache.Store(name, t)
	}
	r.load.Unlock()
	if changed {
		r.mu.Lock()
		notify := r.onChange
		r.mu.Unlock()
		notify(name)
	}
	if status.Code(err) == codes.NotFound {
		return nil
	}
	return err
}

// Tenants calls yield with each tenant whose name sorts after a given one,
// until it returns false.
func (r *Registry) Tenants(ctx context.Context, after string, yield func(*v1.Tenant) bool) error {
	rows, err := r.store.Read.QueryContext(ctx, `SELECT name, body FROM tenants WHERE name > ? ORDER BY name`, after)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var name string
		var body []byte
		if err := rows.Scan(&name, &body); err != nil {
			return err
		}
		t, err := decode(name, body)
		if err != nil || !yield(t) {
			return err
		}
	}
	return rows.Err()
}

// CreateTenant stores a new tenant.
func (r *Registry) CreateTenant(ctx context.Context, t *v1.Tenant) error {
	body, err := encode(t)
	if err != nil {
		return err
	}
	added, err := r.store.Exec(ctx, `INSERT INTO tenants VALUES (?, ?) ON CONFLICT DO NOTHING`, t.Name, body)
	if err == nil && added == 0 {
		return status.Errorf(codes.AlreadyExists, "tenant %q exists: change it with `glovebox tenant update`", t.Name)
	}
	return err
}

// UpdateTenant copies the named fields of change, such as "quota.vcpus", to the
// tenant of the same name. OnChange's function has run when it returns.
func (r *Registry) UpdateTenant(ctx context.Context, change *v1.Tenant, fields []string) (t *v1.Tenant, err error) {
	if len(fields) == 0 {
		return nil, status.Error(codes.InvalidArgument, "the update names no field to change")
	}
	err = r.store.Write(ctx, func(tx *store.Tx) error {
		if t, err = readTenant(ctx, tx, change.GetName()); err != nil {
			return err
		}
		for _, field := range fields {
			if field == "name" || !copyField(t.ProtoReflect(), change.ProtoReflect(), field) {
				return status.Errorf(codes.InvalidArgument, "%.64q is not a field of a tenant that can change", field)
			}
		}
		body, err := encode(t)
		if err != nil {
			return err
		}
		_, err = tx.Exec(`UPDATE tenants SET body = ? WHERE name = ?`, body, t.Name)
		return err
	})
	if err != nil {
		return nil, err
	}
	return t, r.refresh(ctx, t.Name)
}

func copyField(dst, src protoreflect.Message, path string) bool {
	name, rest, nested := strings.Cut(path, ".")
	field := dst.Descriptor().Fields().ByName(protoreflect.Name(name))
	switch {
	case field == nil:
		return false
	case nested:
		return field.Message() != nil && copyField(dst.Mutable(field).Message(), src.Get(field).Message(), rest)
	case src.Has(field):
		dst.Set(field, src.Get(field))
	default:
		dst.Clear(field)
	}
	return true
}

// DeleteTenant removes a tenant with its keys and secrets. In the same
// transaction, also removes what else the tenant owns, or refuses.
func (r *Registry) DeleteTenant(ctx context.Context, name string, also func(*store.Tx) error) error {
	if name == DefaultTenant {
		return status.Error(codes.FailedPrecondition, "the default tenant cannot be deleted")
	}
	err := r.store.Write(ctx, func(tx *store.Tx) error {
		if _, err := readTenant(ctx, tx, name); err != nil {
			return err
		}
		if err := also(tx); err != nil {
			return err
		}
		_, err := tx.Exec(`DELETE FROM tenants WHERE name = ?`, name)
		return err
	})
	if err != nil {
		return err
	}
	return errors.Join(r.refresh(ctx, name), r.endRevoked(context.WithoutCancel(ctx)))
}

// encode checks a tenant and returns its stored form.
func encode(t *v1.Tenant) ([]byte, error) {
	invalid := func(format string, args ...any) ([]byte, error) {
		return nil, status.Errorf(codes.InvalidArgument, format, args...)
	}
	if !validTenant.MatchString(t.GetName()) {
		return invalid("%.64q cannot name a tenant: use 1 to 63 lower-case letters, digits, dashes or underscores, starting with a letter or digit", t.GetName())
	}
	ceiling, err := policy.Parse("ceiling", []byte(t.PolicyCeiling))
	if err == nil {
		err = ceiling.CheckCeiling()
	}
	if err == nil {
		_, err = policy.Parse("default policy", []byte(t.DefaultPolicy))
	}
	if err != nil {
		return invalid("%v", err)
	}
	if d := t.GetQuota().GetMaxLifetime(); d != nil && (!d.IsValid() || d.AsDuration() < 0) {
		return invalid("the longest lifetime cannot be negative: zero is no limit")
	}
	if len(t.GetQuota().GetModels()) > maxModels {
		return invalid("a quota names at most %d models: use a pattern such as anthropic:*", maxModels)
	}
	for _, pattern := range t.GetQuota().GetModels() {
		if pattern == "" || len(pattern) > maxLabel {
			return invalid("%.64q is not a model pattern such as anthropic:*", pattern)
		}
	}
	return proto.Marshal(t)
}
