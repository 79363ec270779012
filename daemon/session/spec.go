package session

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/images"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	mib = 1 << 20

	defaultMemory   = 512 * mib
	defaultDisk     = 4096 * mib
	defaultLifetime = time.Hour

	minMemory    = 128 * mib
	maxMemory    = 1 << 40
	minDisk      = 32 * mib
	maxDisk      = 4 << 40
	maxVCPUs     = 32
	maxDuration  = 365 * 24 * time.Hour
	maxLabels    = 64
	maxLabelSize = 1024
	maxEnvBytes  = 256 << 10
	maxNameSize  = 256
)

// shape is everything that a VM boots with. VMs of one shape share a template.
type shape struct {
	Tenant       string `json:"tenant"`
	VMMDir       string `json:"vmm_dir"`
	Kernel       string `json:"kernel"`
	Initramfs    string `json:"initramfs"`
	ImageDigest  string `json:"image_digest"`
	ImagePath    string `json:"image_path"`
	VCPUs        uint32 `json:"vcpus"`
	MemoryBytes  uint64 `json:"memory_bytes"`
	DiskBytes    uint64 `json:"disk_bytes"`
	WritableRoot bool   `json:"writable_root"`
}

// complete fills a request's defaults and checks its limits.
func (e *Engine) complete(asked *v1.SessionSpec, tenant *v1.Tenant) (*v1.SessionSpec, error) {
	spec := &v1.SessionSpec{}
	proto.Merge(spec, asked)
	d := e.cfg.Defaults
	spec.Image = cmp.Or(spec.Image, d.GetImage(), "base")
	spec.Vcpus = cmp.Or(spec.Vcpus, d.GetVcpus(), 1)
	spec.MemoryBytes = cmp.Or(spec.MemoryBytes, d.GetMemoryBytes(), defaultMemory)
	spec.DiskBytes = cmp.Or(spec.DiskBytes, d.GetDiskBytes(), defaultDisk)
	spec.IdleTimeout = cmp.Or(spec.IdleTimeout, d.GetIdleTimeout())
	spec.ApprovalTimeout = cmp.Or(spec.ApprovalTimeout, d.GetApprovalTimeout())
	if spec.Lifetime.AsDuration() == 0 {
		lifetime := cmp.Or(d.GetLifetime().AsDuration(), defaultLifetime)
		spec.Lifetime = durationpb.New(min(lifetime, longestLife(tenant)))
	}
	if err := checkLifetime(spec.Lifetime.AsDuration(), tenant); err != nil {
		return nil, err
	}
	switch {
	case spec.Vcpus > maxVCPUs:
		return nil, invalid("%d vCPUs is too many: ask for 1 to %d", spec.Vcpus, maxVCPUs)
	case spec.MemoryBytes < minMemory || spec.MemoryBytes > maxMemory:
		return nil, invalid("memory of %s is out of range: ask for %s to %s", size(spec.MemoryBytes), size(minMemory), size(maxMemory))
	case spec.DiskBytes < minDisk || spec.DiskBytes > maxDisk:
		return nil, invalid("a disk of %s is out of range: ask for %s to %s", size(spec.DiskBytes), size(minDisk), size(maxDisk))
	case !inRange(spec.IdleTimeout) || !inRange(spec.ApprovalTimeout):
		return nil, invalid("the idle and approval timeouts must be between zero and %s", maxDuration)
	case spec.PauseWhenIdle && spec.IdleTimeout.AsDuration() == 0:
		return nil, invalid("pausing when idle needs an idle timeout")
	case len(spec.User) > maxNameSize || len(spec.Image) > maxLabelSize:
		return nil, invalid("a user takes at most %d bytes, and an image's name %d", maxNameSize, maxLabelSize)
	}
	spec.MemoryBytes = (spec.MemoryBytes + mib - 1) / mib * mib
	spec.DiskBytes = (spec.DiskBytes + mib - 1) / mib * mib
	return spec, cmp.Or(checkLabels(spec.Labels), checkEnv(spec.Env))
}

func size(bytes uint64) string { return humanize.IBytes(bytes) }

func inRange(d *durationpb.Duration) bool {
	return d.AsDuration() >= 0 && d.AsDuration() <= maxDuration
}

func longestLife(tenant *v1.Tenant) time.Duration {
	return cmp.Or(tenant.GetQuota().GetMaxLifetime().AsDuration(), maxDuration)
}

func checkLifetime(lifetime time.Duration, tenant *v1.Tenant) error {
	if lifetime <= 0 || lifetime > maxDuration {
		return invalid("a lifetime of %s is out of range: ask for more than zero and at most %s", lifetime, maxDuration)
	}
	if limit := longestLife(tenant); lifetime > limit {
		return status.Errorf(codes.ResourceExhausted, "a lifetime of %s is over tenant %s's quota of %s", lifetime, tenant.Name, limit)
	}
	return nil
}

func checkLabels(labels map[string]string) error {
	if len(labels) > maxLabels {
		return invalid("%d labels is too many: the limit is %d", len(labels), maxLabels)
	}
	for key, value := range labels {
		if key == "" || len(key) > maxNameSize || len(value) > maxLabelSize {
			return invalid("label %q: a key takes 1 to %d bytes, and a value at most %d", clip(key, 64), maxNameSize, maxLabelSize)
		}
	}
	return nil
}

func checkEnv(env map[string]string) error {
	total := 0
	for key, value := range env {
		if key == "" || strings.ContainsAny(key, "=\x00") || strings.ContainsRune(value, 0) {
			return invalid("variable %q: a name cannot be empty or hold \"=\", and neither part can hold NUL", clip(key, 64))
		}
		total += len(key) + len(value)
	}
	if total > maxEnvBytes {
		return invalid("the variables take %s: the limit is %s", size(uint64(total)), size(maxEnvBytes))
	}
	return nil
}

// shapeFor finds what a session with this completed spec boots with today.
func (e *Engine) shapeFor(tenant string, spec *v1.SessionSpec) (shape, images.Image, error) {
	boot, err := e.bootFiles()
	if err != nil {
		return shape{}, images.Image{}, err
	}
	image, err := e.cfg.Images.Resolve(tenant, spec.Image)
	if err != nil {
		return shape{}, image, explain(err)
	}
	c, err := e.vmm()
	if err != nil {
		return shape{}, image, err
	}
	return shape{
		Tenant: tenant, VMMDir: c.vmm.Info().Dir, Kernel: boot.Kernel, Initramfs: boot.Initramfs,
		ImageDigest: image.Digest, ImagePath: image.Path,
		VCPUs: spec.Vcpus, MemoryBytes: spec.MemoryBytes, DiskBytes: spec.DiskBytes, WritableRoot: spec.WritableRoot,
	}, image, nil
}

func (e *Engine) tenant(ctx context.Context, name string) (*v1.Tenant, error) {
	tenant, err := e.cfg.Tenants.Tenant(ctx, name)
	return tenant, explain(err)
}
