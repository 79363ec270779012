package access

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"glovebox/daemon/fault"
	"glovebox/daemon/store"
	"glovebox/network/policy"
	v1 "glovebox/proto/glovebox/v1"
)

const maxModels = 100

// A tenant's name also names directories.
var validTenant = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,62}$`)

func tenantError(name string, err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return fault.NotFound.New("there is no tenant %.64q: see `glovebox tenant list`", name)
	}
	return err
}

// Tenant returns a tenant, which the caller must not modify. After the first
// call it costs a map lookup, and the pointer changes only when the record does.
func (r *Registry) Tenant(ctx context.Context, name string) (*v1.Tenant, error) {
	if t, ok := r.cache.Load(name); ok {
		return t.(*v1.Tenant), nil
	}
	r.load.Lock()
	defer r.load.Unlock()
	t, err := r.store.Tenant(ctx, name)
	if err != nil {
		return nil, tenantError(name, err)
	}
	cached, _ := r.cache.LoadOrStore(name, t)
	return cached.(*v1.Tenant), nil
}

// refresh reads a cached tenant again. One that cannot be read leaves the
// cache, so that decisions about it fail and none uses an old ceiling.
func (r *Registry) refresh(ctx context.Context, name string) error {
	r.load.Lock()
	old, cached := r.cache.Load(name)
	t, err := r.store.Tenant(context.WithoutCancel(ctx), name)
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
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	return err
}

// CreateTenant stores a new tenant.
func (r *Registry) CreateTenant(ctx context.Context, t *v1.Tenant) error {
	if err := checkTenant(t); err != nil {
		return err
	}
	return r.store.Write(ctx, func(tx *store.Tx) error {
		if _, err := tx.Tenant(t.Name); !errors.Is(err, store.ErrNotFound) {
			return cmp.Or(err, fault.AlreadyExists.New("tenant %q exists: change it with `glovebox tenant update`", t.Name))
		}
		return tx.PutTenant(t)
	})
}

// UpdateTenant copies the named fields of change, such as "quota.vcpus", to the
// tenant of the same name. OnChange's function has run when it returns.
func (r *Registry) UpdateTenant(ctx context.Context, change *v1.Tenant, fields []string) (t *v1.Tenant, err error) {
	if len(fields) == 0 {
		return nil, fault.Invalid.New("the update names no field to change")
	}
	err = r.store.Write(ctx, func(tx *store.Tx) error {
		if t, err = tx.Tenant(change.GetName()); err != nil {
			return tenantError(change.GetName(), err)
		}
		for _, field := range fields {
			if field == "name" || !copyField(t.ProtoReflect(), change.ProtoReflect(), field) {
				return fault.Invalid.New("%.64q is not a field of a tenant that can change", field)
			}
		}
		if err := checkTenant(t); err != nil {
			return err
		}
		return tx.PutTenant(t)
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

// DeleteTenant removes a tenant with all its records. In the same transaction,
// also removes what the tenant has outside the store, or refuses.
func (r *Registry) DeleteTenant(ctx context.Context, name string, also func(*store.Tx) error) error {
	if name == DefaultTenant {
		return fault.InUse.New("the default tenant cannot be deleted")
	}
	err := r.store.Write(ctx, func(tx *store.Tx) error {
		if _, err := tx.Tenant(name); err != nil {
			return tenantError(name, err)
		}
		if err := also(tx); err != nil {
			return err
		}
		return tx.DeleteTenant(name)
	})
	if err != nil {
		return err
	}
	r.forgetKeys()
	return errors.Join(r.refresh(ctx, name), r.endRevoked(context.WithoutCancel(ctx)))
}

func checkTenant(t *v1.Tenant) error {
	if !validTenant.MatchString(t.GetName()) {
		return fault.Invalid.New("%.64q cannot name a tenant: use 1 to 63 lower-case letters, digits, dashes or underscores, starting with a letter or digit", t.GetName())
	}
	ceiling, err := policy.Parse("ceiling", []byte(t.PolicyCeiling))
	if err == nil {
		err = ceiling.CheckCeiling()
	}
	if err == nil {
		_, err = policy.Parse("default policy", []byte(t.DefaultPolicy))
	}
	if err != nil {
		return fault.Invalid.New("%v", err)
	}
	if d := t.GetQuota().GetMaxLifetime(); d != nil && (!d.IsValid() || d.AsDuration() < 0) {
		return fault.Invalid.New("the longest lifetime cannot be negative: zero is no limit")
	}
	if len(t.GetQuota().GetModels()) > maxModels {
		return fault.Invalid.New("a quota names at most %d models: use a pattern such as anthropic:*", maxModels)
	}
	for _, pattern := range t.GetQuota().GetModels() {
		if pattern == "" || len(pattern) > maxLabel {
			return fault.Invalid.New("%.64q is not a model pattern such as anthropic:*", pattern)
		}
	}
	return nil
}
