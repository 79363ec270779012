// Package session is the engine: it owns sessions, their VMs, and every host
// resource behind them. Errors meant for users are gRPC statuses.
package session

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"glovebox/jailer"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	sweepInterval = time.Minute
	// parallelism bounds work done on many sessions at once.
	parallelism = 8
)

// Engine runs sessions. Several engines may share a state folder.
type Engine struct {
	cfg   Config
	host  jailer.Host
	owner *owner
	// vmm chooses the VMM for new sessions, once.
	vmm   func() (choice, error)
	pool  *pool
	space *space
	// drained is set from a drain until a release, and held likewise by a drain with a hold.
	drained, held atomic.Bool
	// creating orders creations that share an idempotency key.
	creating keyedLock
	// diffing orders each session's comparisons.
	diffing keyedLock

	// ctx ends when Close begins. work counts what Close waits for.
	ctx  context.Context
	stop context.CancelFunc
	work sync.WaitGroup

	mu       sync.Mutex // guards the fields below, and each Session.reserved
	closed   bool
	sessions map[string]*Session
	vmms     map[string]jailer.VMM
	ceilings map[string]ceiling
	// undone lists the VMs whose removal failed.
	undone []vmRecord
}

// Open starts an engine, after reclaiming what dead engines left behind.
func Open(ctx context.Context, cfg Config) (*Engine, error) {
	for _, name := range []string{"owners", "sessions", "jails"} {
		if err := os.MkdirAll(filepath.Join(cfg.StateDir, name), 0o700); err != nil {
			return nil, explain(err)
		}
	}
	if err := cfg.fill(); err != nil {
		return nil, fmt.Errorf("measure the host: %w", err)
	}
	e := &Engine{
		cfg:      cfg,
		host:     jailer.Host{JailDir: filepath.Join(cfg.StateDir, "jails"), CgroupParent: cfg.CgroupParent, Logger: cfg.Logger},
		sessions: map[string]*Session{},
		vmms:     map[string]jailer.VMM{},
		ceilings: map[string]ceiling{},
	}
	e.ctx, e.stop = context.WithCancel(context.Background())
	e.vmm = sync.OnceValues(e.chooseVMM)
	e.pool = &pool{engine: e}
	e.space = newSpace(cfg.StateDir, cfg.Limits.MinFreeBytes)
	var err error
	if e.owner, err = newOwner(filepath.Join(cfg.StateDir, "owners"), cfg.Daemon); err != nil {
		return nil, explain(err)
	}
	e.background(e.watchSpace)
	if err := e.recover(ctx); err != nil {
		return nil, errors.Join(explain(err), e.Close())
	}
	e.background(e.housekeep)
	return e, nil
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
	e.pool.warmDefault()
	tick := time.NewTicker(sweepInterval)
	defer tick.Stop()
	for {
		if err := errors.Join(e.expireRecords(e.ctx), e.collectTemplates()); err != nil && e.ctx.Err() == nil {
			e.cfg.Logger.Warn("housekeeping failed", "error", err)
		}
		select {
		case <-e.ctx.Done():
			return
		case <-tick.C:
		}
		e.pool.trim()
		if err := errors.Join(e.recover(e.ctx), e.retryUndo(e.ctx)); err != nil && e.ctx.Err() == nil {
			e.cfg.Logger.Warn("reclaiming failed", "error", err)
		}
	}
}

// Close stops the engine. A daemon's sessions keep running for the next one,
// and any other engine's are destroyed.
func (e *Engine) Close() error {
	e.mu.Lock()
	e.closed = true
	e.mu.Unlock()
	e.stop()
	err := e.each(func(s *Session) error {
		if e.cfg.Daemon {
			s.leave()
			return nil
		}
		return s.Kill(context.Background(), "the command that started it ended")
	})
	e.work.Wait()
	e.pool.empty()
	e.cfg.Journal.Flush()
	return errors.Join(err, e.owner.release())
}

// Live returns this engine's sessions that have not ended.
func (e *Engine) Live() []*Session {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Collect(maps.Values(e.sessions))
}

func (e *Engine) each(fn func(*Session) error) error { return forAll(e.Live(), fn) }

// forAll calls fn on every item, a few at a time, and joins the errors.
func forAll[T any](items []T, fn func(T) error) error {
	errs := make([]error, len(items))
	var group errgroup.Group
	group.SetLimit(parallelism)
	for i, item := range items {
		group.Go(func() error {
			errs[i] = fn(item)
			return nil
		})
	}
	return errors.Join(group.Wait(), errors.Join(errs...))
}

// Stats is the engine's state at one moment.
type Stats struct {
	Sessions map[v1.SessionState]int
	Pooled   int
	// Reserved is what sessions hold, out of Limits.
	Reserved Usage
	Limits   Limits
}

// Stats counts sessions and what they hold.
func (e *Engine) Stats() Stats {
	stats := Stats{Sessions: map[v1.SessionState]int{}, Pooled: e.pool.size(), Reserved: e.Usage(""), Limits: e.cfg.Limits}
	for _, s := range e.Live() {
		stats.Sessions[s.Info().State]++
	}
	return stats
}

func (e *Engine) folder(id string) string { return filepath.Join(e.cfg.StateDir, "sessions", id) }
func (e *Engine) disk(id string) string   { return filepath.Join(e.folder(id), "disk") }

// newID returns 100 random bits that are valid as a host name and a file name.
func newID() string { return strings.ToLower(rand.Text()[:20]) }
