package session

import (
	"cmp"
	"context"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"glovebox/daemon/fault"
	"glovebox/internal/text"
	"glovebox/internal/units"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	mib = 1 << 20

	// DefaultMemory is that of a session when neither it nor the config names any.
	DefaultMemory   = 512 * mib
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

// complete fills a request's defaults and checks its limits.
func (e *Engine) complete(asked *v1.SessionSpec, tenant *v1.Tenant) (*v1.SessionSpec, error) {
	spec := &v1.SessionSpec{}
	proto.Merge(spec, asked)
	d := e.cfg.Defaults
	spec.Image = cmp.Or(spec.Image, d.GetImage(), "base")
	spec.Vcpus = cmp.Or(spec.Vcpus, d.GetVcpus(), 1)
	spec.MemoryBytes = cmp.Or(spec.MemoryBytes, d.GetMemoryBytes(), DefaultMemory)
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
		return nil, fault.Invalid.New("%d vCPUs is too many: ask for 1 to %d", spec.Vcpus, maxVCPUs)
	case spec.MemoryBytes < minMemory || spec.MemoryBytes > maxMemory:
		return nil, fault.Invalid.New("memory of %s is out of range: ask for %s to %s", units.Bytes(spec.MemoryBytes), units.Bytes(minMemory), units.Bytes(maxMemory))
	case spec.DiskBytes < minDisk || spec.DiskBytes > maxDisk:
		return nil, fault.Invalid.New("a disk of %s is out of range: ask for %s to %s", units.Bytes(spec.DiskBytes), units.Bytes(minDisk), units.Bytes(maxDisk))
	case !inRange(spec.IdleTimeout) || !inRange(spec.ApprovalTimeout):
		return nil, fault.Invalid.New("the idle and approval timeouts must be between zero and %s", maxDuration)
	case spec.PauseWhenIdle && spec.IdleTimeout.AsDuration() == 0:
		return nil, fault.Invalid.New("pausing when idle needs an idle timeout")
	case len(spec.User) > maxNameSize || len(spec.Image) > maxLabelSize:
		return nil, fault.Invalid.New("a user takes at most %d bytes, and an image's name %d", maxNameSize, maxLabelSize)
	}
	spec.MemoryBytes = (spec.MemoryBytes + mib - 1) / mib * mib
	spec.DiskBytes = (spec.DiskBytes + mib - 1) / mib * mib
	return spec, cmp.Or(checkLabels(spec.Labels), checkEnv(spec.Env))
}

func inRange(d *durationpb.Duration) bool {
	return d.AsDuration() >= 0 && d.AsDuration() <= maxDuration
}

func longestLife(tenant *v1.Tenant) time.Duration {
	return cmp.Or(tenant.GetQuota().GetMaxLifetime().AsDuration(), maxDuration)
}

func (e *Engine) checkLifetime(ctx context.Context, tenantName string, lifetime time.Duration) error {
	tenant, err := e.tenant(ctx, tenantName)
	if err != nil {
		return err
	}
	return checkLifetime(lifetime, tenant)
}

func checkLifetime(lifetime time.Duration, tenant *v1.Tenant) error {
	if lifetime <= 0 || lifetime > maxDuration {
		return fault.Invalid.New("a lifetime of %s is out of range: ask for more than zero and at most %s", lifetime, maxDuration)
	}
	if limit := longestLife(tenant); lifetime > limit {
		return fault.LifetimeOverQuota.New("a lifetime of %s is over tenant %s's quota of %s", lifetime, tenant.Name, limit)
	}
	return nil
}

func checkLabels(labels map[string]string) error {
	if len(labels) > maxLabels {
		return fault.Invalid.New("%d labels is too many: the limit is %d", len(labels), maxLabels)
	}
	for key, value := range labels {
		if key == "" || len(key) > maxNameSize || len(value) > maxLabelSize {
			return fault.Invalid.New("label %q: a key takes 1 to %d bytes, and a value at most %d", text.Clip(key, 64), maxNameSize, maxLabelSize)
		}
	}
	return nil
}

func checkEnv(env map[string]string) error {
	total := 0
	for key, value := range env {
		if key == "" || strings.ContainsAny(key, "=\x00") || strings.ContainsRune(value, 0) {
			return fault.Invalid.New("variable %q: a name cannot be empty or hold \"=\", and neither part can hold NUL", text.Clip(key, 64))
		}
		total += len(key) + len(value)
	}
	if total > maxEnvBytes {
		return fault.Invalid.New("the variables take %s: the limit is %s", units.Bytes(total), units.Bytes(maxEnvBytes))
	}
	return nil
}
