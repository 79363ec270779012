// Package quota decides what fits: in a tenant's quota, in the host's limits,
// and on the host's disk.
package quota

import (
	"cmp"
	"context"
	"io/fs"
	"path/filepath"
	"syscall"

	"glovebox/daemon/store"
	"glovebox/images"
	v1 "glovebox/proto/glovebox/v1"
)

// The limits of a tenant whose quota names none.
const (
	DefaultTemplateBytes     = 4 << 30
	DefaultPausedMemoryBytes = 256 << 30
	DefaultBaselineBytes     = 256 << 30
	DefaultSnapshotBytes     = 256 << 30
)

// Usage is what sessions and snapshots hold. As a limit, a zero is no limit.
type Usage struct {
	Sessions uint32
	// VMs, VCPUs and MemoryBytes count while a session has a VM.
	VMs, VCPUs  uint32
	MemoryBytes uint64
	// DiskBytes is the size that the guests see, not the part that they have written, and SnapshotBytes.
	DiskBytes         uint64
	PausedMemoryBytes uint64
	BaselineBytes     uint64
	SnapshotBytes     uint64
	// VMDiskBytes is the part of DiskBytes whose sessions have a VM.
	VMDiskBytes uint64
}

// gatewayBytes is the memory that a busy gateway keeps: the 8 MiB of its own that
// `make bench-gateway` holds it to, and as much again for its sockets and threads.
// Its cgroup's limit is far higher, and only ends one that a guest abuses.
const gatewayBytes = 16 << 20

// withGateways is the memory that u takes of the host. No tenant is charged for the gateways.
func (u Usage) withGateways() Usage {
	return Usage{MemoryBytes: u.MemoryBytes + uint64(u.VMs)*gatewayBytes}
}

// combine applies op to each pair of fields.
func (u Usage) combine(v Usage, op func(a, b uint64) uint64) Usage {
	op32 := func(a, b uint32) uint32 { return uint32(op(uint64(a), uint64(b))) }
	return Usage{
		Sessions: op32(u.Sessions, v.Sessions), VMs: op32(u.VMs, v.VMs), VCPUs: op32(u.VCPUs, v.VCPUs),
		MemoryBytes: op(u.MemoryBytes, v.MemoryBytes), DiskBytes: op(u.DiskBytes, v.DiskBytes),
		PausedMemoryBytes: op(u.PausedMemoryBytes, v.PausedMemoryBytes), BaselineBytes: op(u.BaselineBytes, v.BaselineBytes),
		SnapshotBytes: op(u.SnapshotBytes, v.SnapshotBytes), VMDiskBytes: op(u.VMDiskBytes, v.VMDiskBytes),
	}
}

func (u Usage) plus(v Usage) Usage  { return u.combine(v, func(a, b uint64) uint64 { return a + b }) }
func (u Usage) minus(v Usage) Usage { return u.combine(v, func(a, b uint64) uint64 { return a - b }) }
func (u Usage) atLeast(v Usage) Usage {
	return u.combine(v, func(a, b uint64) uint64 { return max(a, b) })
}

func (u Usage) atMost(v Usage) Usage {
	return u.combine(v, func(a, b uint64) uint64 { return min(a, b) })
}

func limitOf(tenant *v1.Tenant) Usage {
	q := tenant.GetQuota()
	return Usage{
		Sessions: q.GetSessions(), VCPUs: q.GetVcpus(), MemoryBytes: q.GetMemoryBytes(), DiskBytes: q.GetDiskBytes(),
		PausedMemoryBytes: cmp.Or(q.GetPausedMemoryBytes(), DefaultPausedMemoryBytes),
		BaselineBytes:     cmp.Or(q.GetBaselineBytes(), DefaultBaselineBytes),
		SnapshotBytes:     cmp.Or(q.GetSnapshotBytes(), DefaultSnapshotBytes),
	}
}

// TemplateLimit returns how much of the host's disk a tenant's templates may take.
func TemplateLimit(tenant *v1.Tenant) uint64 {
	return cmp.Or(tenant.GetQuota().GetTemplateBytes(), DefaultTemplateBytes)
}

// TemplateDir holds a tenant's templates. For the empty name, it holds every tenant's directory.
func TemplateDir(assets *images.Store, tenant string) string {
	return filepath.Join(assets.Dir(), "templates", tenant)
}

// Measure returns what a tenant's sessions, snapshots, templates and images hold. It needs no engine.
func Measure(ctx context.Context, s *store.Store, assets *images.Store, tenant string) (*v1.Usage, error) {
	inUse, err := ImagesInUse(ctx, s, tenant)
	if err != nil {
		return nil, err
	}
	imageBytes, err := assets.KeptBytes(tenant, inUse)
	if err != nil {
		return nil, err
	}
	snapshots, err := s.Snapshots(ctx, store.SnapshotFilter{State: store.SnapshotReady, Tenant: tenant})
	if err != nil {
		return nil, err
	}
	used := &v1.Usage{TemplateBytes: Allocated(TemplateDir(assets, tenant)), ImageBytes: uint64(imageBytes), SnapshotBytes: OfSnapshots(snapshots).SnapshotBytes}
	used.DiskBytes = used.SnapshotBytes
	live := store.SessionFilter{Tenant: tenant}
	return used, s.ListSessions(ctx, live, func(row store.Session) bool {
		spec := row.Info.Spec
		used.Sessions++
		used.DiskBytes += spec.GetDiskBytes()
		used.PausedMemoryBytes += row.PausedMemoryBytes
		used.BaselineBytes += row.BaselineBytes
		if state := row.Info.State; state == v1.SessionState_SESSION_STATE_STARTING || state == v1.SessionState_SESSION_STATE_RUNNING {
			used.Vcpus += spec.GetVcpus()
			used.MemoryBytes += spec.GetMemoryBytes()
		}
		return true
	})
}

// OfSnapshots returns what these are charged together.
func OfSnapshots(snapshots []store.Snapshot) (u Usage) {
	for _, row := range snapshots {
		u.SnapshotBytes += row.Info.SizeBytes
	}
	u.DiskBytes = u.SnapshotBytes
	return u
}

// ImagesInUse returns the image's digest for each of a tenant's sessions that have
// not ended, and for each snapshot that can outlive one.
func ImagesInUse(ctx context.Context, s *store.Store, tenant string) (digests []string, _ error) {
	named, err := s.Snapshots(ctx, store.SnapshotFilter{State: store.SnapshotReady, Tenant: tenant, Named: true})
	if err != nil {
		return nil, err
	}
	for _, row := range named {
		digests = append(digests, row.Info.ImageDigest)
	}
	err = s.ListSessions(ctx, store.SessionFilter{Tenant: tenant}, func(row store.Session) bool {
		digests = append(digests, row.Info.ImageDigest)
		return true
	})
	return digests, err
}

// Allocated returns the space that a sparse file takes, or the files under a
// directory. One that is gone takes none.
func Allocated(path string) (bytes uint64) {
	_ = filepath.WalkDir(path, func(_ string, entry fs.DirEntry, err error) error { // the callback never fails
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				bytes += uint64(info.Sys().(*syscall.Stat_t).Blocks) * 512
			}
		}
		return nil
	})
	return bytes
}
