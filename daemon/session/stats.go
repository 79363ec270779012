package session

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"glovebox/daemon/machine"
	"glovebox/daemon/step"
	"glovebox/daemon/store"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	// keptStats is an hour of sweeps.
	keptStats      = 60
	usageRetention = 400 * 24 * time.Hour
)

// Stats returns what the session has used by now, and at the last sweeps.
func (s *Session) Stats(ctx context.Context) (*v1.GetSessionStatsResponse, error) {
	s.mu.Lock()
	earlier := slices.Clone(s.earlierStats)
	s.mu.Unlock()
	now, err := s.measure(ctx)
	return &v1.GetSessionStatsResponse{Stats: now, Earlier: earlier}, step.Explain(err)
}

// vmUsage is that of the latest VM, or zero if this engine has known none.
func (s *Session) vmUsage() machine.Usage {
	s.mu.Lock()
	v := s.latestVM
	s.mu.Unlock()
	if v == nil {
		return machine.Usage{}
	}
	return v.Usage()
}

func (s *Session) measure(ctx context.Context) (*v1.SessionStats, error) {
	current := s.vmUsage()
	stats := &v1.SessionStats{Time: timestamppb.Now(), MemoryBytes: current.MemoryBytes, DiskBytes: s.dir().DiskBytes()}
	var vmTime, cpuTime time.Duration
	add := func(u store.VMUsage) {
		vmTime, cpuTime = vmTime+u.Until.Sub(u.Since), cpuTime+u.CPU
		stats.SentBytes, stats.ReceivedBytes = stats.SentBytes+u.Sent, stats.ReceivedBytes+u.Received
	}
	err := s.engine.cfg.Store.SessionUsage(ctx, s.id, func(u store.VMUsage) {
		if u.VM == current.VM {
			current.VMUsage = current.Merge(u)
		} else {
			add(u)
		}
	})
	if current.VM != "" {
		add(current.From(s.record().info.CreateTime.AsTime()))
	}
	stats.VmTime, stats.CpuTime = durationpb.New(vmTime), durationpb.New(cpuTime)
	return stats, err
}

// RecordUsage stores what a tenant's running VMs have used so far, or everyone's for the
// empty name. A VM's last reading is stored as it is removed.
func (e *Engine) RecordUsage(ctx context.Context, tenant string) error {
	var readings []store.VMUsage
	for _, s := range e.Live() {
		if v, _ := s.attachedVM(); v != nil && (tenant == "" || s.tenant == tenant) {
			readings = append(readings, v.Usage().VMUsage)
		}
	}
	// Small writes let others' in between.
	for some := range slices.Chunk(readings, 32) {
		err := e.cfg.Store.WriteFor(ctx, tenant, 0, func(tx *store.Tx) (err error) {
			for _, u := range some {
				err = errors.Join(err, tx.RecordUsage(u))
			}
			return err
		})
		if err != nil {
			return step.Explain(err)
		}
	}
	return nil
}

// meter bounds what a crash of the host leaves uncounted to one sweep.
func (e *Engine) meter(ctx context.Context) error {
	for _, s := range e.Live() {
		if v, _ := s.attachedVM(); v == nil {
			continue
		}
		stats, err := s.measure(ctx)
		if err != nil {
			return err
		}
		s.mu.Lock()
		s.earlierStats = append(s.earlierStats[max(0, len(s.earlierStats)+1-keptStats):], stats)
		s.mu.Unlock()
	}
	return e.RecordUsage(ctx, "")
}
