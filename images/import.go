package images

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/netip"

	"github.com/google/go-containerregistry/pkg/authn"

	"glovebox/images/importer"
	"glovebox/images/oci"
)

// Limits bounds what adding an image may cost. A zero field takes its default.
type Limits struct {
	// LayerBytes bounds one layer as it is shipped: 10 GiB.
	LayerBytes int64
	// UnpackedBytes bounds an archive, all layers as shipped, and all layers unpacked: 32 GiB.
	UnpackedBytes int64
	// Entries bounds the entries of all layers together: two million.
	Entries int
	// TenantImages and TenantBytes bound what one tenant keeps: 200 and 100 GiB.
	// They do not apply to shared images.
	TenantImages int
	TenantBytes  int64
}

func (l Limits) withDefaults() Limits {
	return Limits{
		cmp.Or(l.LayerBytes, 10<<30), cmp.Or(l.UnpackedBytes, 32<<30), cmp.Or(l.Entries, 2_000_000),
		cmp.Or(l.TenantImages, 200), cmp.Or(l.TenantBytes, DefaultTenantBytes),
	}
}

// Progress says how far a step has come.
type Progress = oci.Progress

// Remote is an image in a registry, and how to reach it.
type Remote struct {
	Reference string
	// Credentials are all that the pull presents. Empty is anonymous: Pull
	// never looks for the host's.
	Credentials authn.AuthConfig
	// PlainHTTP allows a registry without TLS beyond loopback.
	PlainHTTP bool
	// CheckAddress is as in importer.Request.
	CheckAddress func(netip.Addr) error
}

// Options says where a new image goes. An image that has the name loses it, and
// stays for as long as it is held. A call that fails stores nothing.
type Options struct {
	Tenant string
	// Name is by default the reference, or the archive's tag.
	Name   string
	Limits Limits
	// InUse has the digests that the tenant's sessions run on, which count against Limits.
	InUse []string
	// Source replaces what the image says of where it came from.
	Source string
	// Changes replace the image's settings.
	Changes oci.Changes
	// Progress, if not nil, is called a few times a second, one call at a time.
	Progress func(Progress)
}

// Import adds a tar of an OCI layout, or the output of `docker save`, plain or
// packed. tag chooses among several images, and may be empty for one.
func (s *Store) Import(ctx context.Context, archive io.Reader, tag string, o Options) (Image, error) {
	return s.ingest(ctx, o, importer.Request{Job: oci.Job{Tag: tag}, Input: archive}, nil)
}

// Pull adds the linux/amd64 image that a registry reference names.
func (s *Store) Pull(ctx context.Context, r Remote, o Options) (Image, error) {
	remote := &oci.Remote{Reference: r.Reference, Credentials: r.Credentials, PlainHTTP: r.PlainHTTP}
	return s.ingest(ctx, o, importer.Request{Job: oci.Job{Remote: remote}, CheckAddress: r.CheckAddress}, nil)
}

// Commit stores a guest's root, which arrives as tar, with the settings of the image
// that the guest ran on. The stream is as hostile as a layer, and takes the same
// way. It must end in an error if it is cut short.
func (s *Store) Commit(ctx context.Context, root io.Reader, parentDigest string, o Options) (Image, error) {
	parent, err := s.Config(parentDigest)
	if err != nil {
		return Image{}, err
	}
	o.Source = "commit on " + parentDigest
	return s.ingest(ctx, o, importer.Request{Job: oci.Job{WholeRoot: true}, Input: root}, &parent)
}

// Check refuses what would keep any image from being added with these options.
func (s *Store) Check(o Options) error {
	if o.Name != "" {
		if err := checkName(o.Tenant, o.Name); err != nil {
			return err
		}
	}
	o.Limits = o.Limits.withDefaults()
	return cmp.Or(o.Changes.Check(), s.admit(o, 0))
}

// ingest is the one way in for an image that is not ours. settings, if not nil, replace its own.
func (s *Store) ingest(ctx context.Context, o Options, r importer.Request, settings *oci.Config) (_ Image, err error) {
	defer func() {
		if err = s.withDiskFix(err); err != nil && ctx.Err() != nil {
			err = fmt.Errorf("stopped with nothing stored: %w", ctx.Err())
		}
	}()
	o.Limits = o.Limits.withDefaults()
	// A pull that replaces its own name is within the quota.
	if r.Remote != nil && o.Name == "" {
		o.Name = r.Remote.Reference
		err = s.admit(o, 0)
	} else {
		err = s.Check(o)
	}
	if err != nil {
		return Image{}, err
	}
	work, done, err := s.work(ctx)
	if err != nil {
		return Image{}, err
	}
	defer done()
	r.Name, r.Progress = o.Name, o.Progress
	r.Limits = oci.Limits{LayerBytes: o.Limits.LayerBytes, UnpackedBytes: o.Limits.UnpackedBytes, Entries: o.Limits.Entries}
	root, made, err := importer.Run(ctx, work, r)
	if err != nil {
		return Image{}, err
	}
	config := cmp.Or(settings, &made.Config).With(o.Changes)
	if err := config.Check(); err != nil {
		return Image{}, err
	}
	o.Name = cmp.Or(o.Name, made.Name)
	if err := checkName(o.Tenant, o.Name); err != nil {
		return Image{}, err
	}
	record := nameRecord{Name: o.Name, Tenant: o.Tenant, Source: cmp.Or(o.Source, made.Origin), Config: config}
	return s.add(ctx, work, root, record, func(size int64) error { return s.admit(o, size) })
}
