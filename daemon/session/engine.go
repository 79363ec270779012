// Package session is the engine: it owns sessions, their states, the leases on
// their guests, and their approvals. Package machine runs their VMs, and package
// quota says what fits.
package session

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"glovebox/daemon/machine"
	"glovebox/daemon/quota"
	"glovebox/daemon/snapshot"
	"glovebox/daemon/step"
	"glovebox/internal/keyedlock"
	"glovebox/internal/wait"
	"glovebox/jailer"
	v1 "glovebox/proto/glovebox/v1"
)

const sweepInterval = time.Minute

// Engine runs sessions. Several engines may share a state directory.
type Engine struct {
	cfg      Config
	owner    *owner
	steps    step.Runner
	machines machines
	ledger   *quota.Ledger
	space    *quota.Space
	// shortage is space.Shortage, unless a test fills the disk.
	shortage func() (quota.Shortage, time.Duration)
	// hasReflinks is likewise space.HasReflinks.
	hasReflinks func() bool
	snapshots   *snapshot.Catalog
	ceilings    ceilings
	watchers    watchers
	// arrived is set by Welcome.
	arrived func(*Session)
	// requests orders the creates and forks that share a request's id.
	requests keyedlock.Set
	// drained is set from a drain until a release, and held likewise by a drain with a hold.
	drained, held atomic.Bool

	// ctx ends when Close begins. work counts what Close waits for.
	ctx  context.Context
	stop context.CancelFunc
	work sync.WaitGroup

	mu       sync.Mutex // guards the fields below
	closed   bool
	sessions map[string]*Session
}

// Open starts an engine, after reclaiming what dead engines left behind.
func Open(ctx context.Context, cfg Config) (*Engine, error) {
	e, err := newEngine(cfg)
	if err != nil {
		return nil, step.Explain(err)
	}
	host, err := machine.Open(e.machineConfig())
	if e.machines = (realMachines{host}); err == nil {
		err = e.start(ctx)
	}
	if err != nil {
		return nil, errors.Join(step.Explain(err), e.Close())
	}
	return e, nil
}

// newEngine returns an engine that lacks its machines, and has not started.
func newEngine(cfg Config) (*Engine, error) {
	if err := cfg.fill(); err != nil {
		return nil, fmt.Errorf("measure the host: %w", err)
	}
	owner, err := newOwner(cfg)
	if err != nil {
		return nil, err
	}
	l := cfg.Limits
	e := &Engine{
		cfg: cfg, owner: owner, steps: step.Runner{Before: cfg.Step, Logger: cfg.Logger}, sessions: map[string]*Session{},
		ledger: quota.NewLedger(quota.Usage{VCPUs: l.VCPUs, MemoryBytes: l.MemoryBytes, DiskBytes: l.DiskBytes}, cfg.hostMemory),
		space:  quota.NewSpace(cfg.StateDir, l.MinFreeBytes),
	}
	e.shortage, e.hasReflinks = e.space.Shortage, e.space.HasReflinks
	catalog := snapshot.Config{
		Store: cfg.Store, Journal: cfg.Journal, Ledger: e.ledger, Steps: e.steps, StateDir: cfg.StateDir,
		RemoveDir: func(id, imageDigest string) error { return e.machines.RemoveDir(id, imageDigest) },
	}
	if cfg.Fleet != nil {
		e.ledger.InFleet(cfg.Store)
		catalog.Remote = e.remote()
	}
	e.snapshots = snapshot.New(catalog)
	e.ctx, e.stop = context.WithCancel(context.Background())
	return e, nil
}

func (e *Engine) machineConfig() machine.Config {
	c := e.cfg
	return machine.Config{
		Store: c.Store, Images: c.Images, Gateway: c.Gateway, Space: e.space, Steps: e.steps, Logger: c.Logger, Owner: e.owner.name,
		StateDir: c.StateDir, CgroupParent: c.CgroupParent, VMM: c.VMM, AgentPath: c.AgentPath, Kernel: c.Kernel, CAPEM: c.CAPEM,
		Throwaway: !c.Daemon, DiskBytesPerSecond: c.Limits.DiskBytesPerSecond, DiskOpsPerSecond: c.Limits.DiskOpsPerSecond,
		FullSnapshots: c.FullSnapshots, BootTimeout: c.BootTimeout, PoolSize: c.PoolSize, Held: e.Held, TemplateRetention: c.TemplateRetention,
		TemplateLimit: func(ctx context.Context, name string) (uint64, error) {
			tenant, err := e.tenant(ctx, name)
			return quota.TemplateLimit(tenant), err
		},
	}
}

func (e *Engine) start(ctx context.Context) error {
	if e.cfg.Daemon && e.cfg.Fleet == nil {
		if err := e.snapshots.Load(ctx); err != nil {
			return err
		}
	}
	e.background(e.watchSpace)
	takeOver := e.recover
	if e.cfg.Fleet != nil {
		takeOver = func(ctx context.Context) error { return e.inherit(ctx, e.owner.name) }
	}
	if err := takeOver(ctx); err != nil {
		return err
	}
	e.background(e.housekeep)
	return nil
}

// background runs fn unless the engine is closing, and Close waits for it.
func (e *Engine) background(fn func()) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.closed {
		e.work.Go(fn)
	}
	return !e.closed
}

func (e *Engine) housekeep() {
	warn := func(what string, err error) {
		if err != nil && e.ctx.Err() == nil {
			e.cfg.Logger.Warn(what, "error", err)
		}
	}
	for e.warmDefault(); ; {
		warn("housekeeping failed", errors.Join(e.meter(e.ctx), e.expire(e.ctx), e.machines.Housekeep(e.ctx)))
		if wait.Sleep(e.ctx, sweepInterval) != nil {
			return
		}
		warn("reclaiming failed", errors.Join(e.recover(e.ctx), e.finishEnding(e.ctx)))
	}
}

// warmDefault has the pool keep the shape of a request that names nothing.
func (e *Engine) warmDefault() {
	if e.cfg.PoolSize <= 0 {
		return
	}
	if r, err := e.plan(e.ctx, Caller{Tenant: DefaultTenant}, nil); err == nil {
		e.machines.KeepWarm(r.Shape, true)
	} else if _, _, noVMM := e.VMM(); noVMM == nil && e.ctx.Err() == nil {
		e.cfg.Logger.Warn("the pool was not filled", "error", err)
	}
}

// Close stops the engine. A daemon's sessions keep running for the next one,
// and any other engine's are destroyed.
func (e *Engine) Close() error {
	e.mu.Lock()
	e.closed = true
	e.mu.Unlock()
	e.stop()
	err := step.Each(e.Live(), func(s *Session) error {
		if e.cfg.Daemon {
			s.detach()
			return nil
		}
		return s.Kill(context.Background(), "the command that started it ended")
	})
	e.work.Wait()
	e.machines.Close()
	e.cfg.Journal.Flush()
	return errors.Join(err, e.owner.lock.Remove())
}

// Live returns this engine's sessions that have not ended.
func (e *Engine) Live() []*Session {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Collect(maps.Values(e.sessions))
}

func (e *Engine) live(id string) *Session {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.sessions[id]
}

func (e *Engine) remember(s *Session) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.sessions[s.id] = s
}

func (e *Engine) forget(s *Session) {
	s.account.Hold(quota.Usage{})
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.sessions[s.id] == s {
		delete(e.sessions, s.id)
	}
}

// VMM describes the VMM of new sessions. When "auto" fell back to QEMU, fallback says why.
func (e *Engine) VMM() (info jailer.Info, fallback string, err error) { return e.machines.VMM() }

// Unpool removes the warm VMs of an image, which would keep it from being deleted.
func (e *Engine) Unpool(imageDigest string) {
	e.machines.Unpool(func(shape machine.Shape) bool { return shape.ImageDigest == imageDigest })
}

// ForgetTenant removes what the engine keeps for a tenant that has no sessions.
// It writes to the store, so it cannot be part of a transaction.
func (e *Engine) ForgetTenant(name string) {
	e.machines.Unpool(func(shape machine.Shape) bool { return shape.Tenant == name })
	e.ceilings.forget(name)
}

// Usage sums a tenant's sessions, or all of them for the empty name.
func (e *Engine) Usage(tenant string) quota.Usage { return e.ledger.Usage(tenant) }

// Limits returns what all sessions may hold together.
func (e *Engine) Limits() Limits { return e.cfg.Limits }

// Stats is the engine's state at one moment.
type Stats struct {
	Sessions map[v1.SessionState]int
	Pooled   int
	// Reserved is what sessions hold, out of Limits.
	Reserved quota.Usage
	Limits   Limits
}

// Stats counts sessions and what they hold.
func (e *Engine) Stats() Stats {
	stats := Stats{Sessions: map[v1.SessionState]int{}, Pooled: e.machines.Pooled(), Reserved: e.Usage(""), Limits: e.cfg.Limits}
	for _, s := range e.Live() {
		stats.Sessions[s.record().info.State]++
	}
	return stats
}
