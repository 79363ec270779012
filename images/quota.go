package images

import (
	"os"

	"glovebox/images/internal/failure"
	"glovebox/images/oci"
	"glovebox/internal/units"
)

// DefaultTenantBytes is the default of Limits.TenantBytes.
const DefaultTenantBytes = 100 << 30

// KeptBytes returns the size of a tenant's own images, and of those in inUse that have lost their name.
func (s *Store) KeptBytes(tenant string, inUse []string) (int64, error) {
	_, size, err := s.kept(tenant, inUse, "")
	return size, err
}

// kept takes the tenant's image that is named replaced to have lost its name.
func (s *Store) kept(tenant string, inUse []string, replaced string) (count int, size int64, err error) {
	visible, err := s.List(tenant)
	seen := map[string]bool{}
	for _, image := range visible {
		if image.Tenant == Shared {
			seen[image.Digest] = true
		} else if image.Name != replaced {
			seen[image.Digest], count, size = true, count+1, size+image.Size
		}
	}
	for _, digest := range inUse {
		if seen[digest] {
			continue
		}
		if bytes, gone := s.sizeOf(digest); gone == nil {
			seen[digest], count, size = true, count+1, size+bytes
		}
	}
	return count, size, err
}

func (s *Store) sizeOf(digest string) (int64, error) {
	if s.catalog != nil {
		return s.catalog.Size(digest)
	}
	root, err := os.Stat(s.RootPath(digest))
	if err != nil {
		return 0, err
	}
	return root.Size(), nil
}

// admit applies a tenant's quota to one more image.
func (s *Store) admit(o Options, more int64) error {
	if o.Tenant == Shared {
		return nil
	}
	count, size, err := s.kept(o.Tenant, o.InUse, oci.ShortName(o.Name))
	if err == nil && (count >= o.Limits.TenantImages || size+more > o.Limits.TenantBytes) {
		return failure.New(ErrTooLarge, "the tenant may keep %d images and %s: remove one with `glovebox image rm`, or end the sessions that run on a replaced one",
			o.Limits.TenantImages, units.Bytes(o.Limits.TenantBytes))
	}
	return err
}
