package session

import (
	"context"
	"slices"
	"sync"
	"time"

	guestv1 "glovebox/proto/glovebox/guest/v1"
)

const (
	// poolShapes is how many of the most recently used shapes are kept warm.
	poolShapes = 4
	// poolIdle is how long a shape stays warm without a session asking for it.
	// The default shape stays until others crowd it out.
	poolIdle = 30 * time.Minute
	// refillDelay leaves the CPU to a claimed VM's first command.
	refillDelay = 250 * time.Millisecond
)

// pool keeps VMs that are restored, jailed, warmed and then stopped. They have
// no gateway, and so no network, until a session claims them.
type pool struct {
	engine *Engine

	mu sync.Mutex // guards the fields below
	// shelves has the most recently wanted shape first.
	shelves []*shelf
	filling bool
}

type shelf struct {
	shape shape
	// wanted is zero for the default shape.
	wanted time.Time
	ready  []*machine
	// abort, when set, stops the VM that is being made, and returns once it is gone.
	abort func()
}

func (p *pool) shelfLocked(sh shape) *shelf {
	if i := slices.IndexFunc(p.shelves, func(s *shelf) bool { return s.shape == sh }); i >= 0 {
		return p.shelves[i]
	}
	return nil
}

// take returns a stopped VM, or nil.
func (p *pool) take(sh shape) (m *machine) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s := p.shelfLocked(sh); s != nil && len(s.ready) > 0 {
		m, s.ready = s.ready[0], slices.Clone(s.ready[1:])
	}
	return m
}

// giveBack shelves a VM that no session has touched. m may be nil.
func (p *pool) giveBack(sh shape, m *machine) {
	p.mu.Lock()
	if s := p.shelfLocked(sh); s != nil && m != nil {
		s.ready, m = append(s.ready, m), nil
	}
	p.mu.Unlock()
	if m != nil {
		p.engine.discard(m)
	}
}

func (p *pool) warmDefault() {
	e := p.engine
	if !e.cfg.Daemon || e.cfg.PoolSize <= 0 {
		return
	}
	tenant, err := e.tenant(e.ctx, DefaultTenant)
	var r record
	if err == nil {
		r, _, err = e.plan(Caller{Tenant: DefaultTenant}, tenant, nil)
	}
	if err != nil {
		if _, noVMM := e.vmm(); noVMM == nil && e.ctx.Err() == nil {
			e.cfg.Logger.Warn(LogPoolFailed, "error", err)
		}
		return
	}
	p.shelve(r.Shape, true)
}

// want keeps a shape warm from now on.
func (p *pool) want(sh shape) {
	if p.engine.cfg.Daemon && p.engine.cfg.PoolSize > 0 {
		p.shelve(sh, false)
	}
}

func (p *pool) shelve(sh shape, isDefault bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.engine.Held() {
		return
	}
	s := p.shelfLocked(sh)
	if s == nil {
		s = &shelf{shape: sh, wanted: time.Now()}
	}
	if isDefault {
		s.wanted = time.Time{}
	} else if !s.wanted.IsZero() {
		s.wanted = time.Now()
	}
	p.shelves = slices.Insert(slices.DeleteFunc(p.shelves, func(other *shelf) bool { return other == s }), 0, s)
	if !p.filling {
		p.filling = p.engine.background(p.fill)
	}
}

// fill makes one VM at a time, so that a refill never crowds out real work.
func (p *pool) fill() {
	e := p.engine
	select {
	case <-time.After(refillDelay):
	case <-e.ctx.Done():
	}
	for {
		p.trim()
		p.mu.Lock()
		i := slices.IndexFunc(p.shelves, func(s *shelf) bool { return len(s.ready) < e.cfg.PoolSize })
		if i < 0 || e.ctx.Err() != nil {
			p.filling = false
			p.mu.Unlock()
			return
		}
		short := p.shelves[i]
		ctx, cancel := context.WithCancel(e.ctx)
		done := make(chan struct{})
		short.abort = func() {
			cancel()
			<-done
		}
		p.mu.Unlock()
		err := p.add(ctx, short.shape)
		close(done)
		if err != nil && ctx.Err() == nil {
			e.cfg.Logger.Warn(LogPoolFailed, "error", err)
			// The next session of this shape asks again.
			p.remove(func(_ int, s *shelf) bool { return s == short })
		}
		cancel()
	}
}

func (p *pool) add(ctx context.Context, sh shape) error {
	e := p.engine
	if err := e.space.check(); err != nil {
		return err
	}
	return e.fromTemplate(ctx, sh, newID(), func(m *machine) error {
		// The claim then changes little in the guest, and by code that has run before.
		err := e.warm(ctx, m, &guestv1.PrepareRequest{Hostname: m.Folder, CaPem: e.cfg.CAPEM}, []string{"true"})
		if err == nil {
			err = m.vm.Pause(ctx)
		}
		if err != nil {
			e.discard(m)
			return err
		}
		p.giveBack(sh, m)
		e.cfg.Logger.Debug(LogPooled, "session", m.Folder)
		return nil
	})
}

func (p *pool) trim() {
	p.remove(func(rank int, s *shelf) bool {
		return rank >= poolShapes || !s.wanted.IsZero() && time.Since(s.wanted) > poolIdle
	})
}

func (p *pool) empty() { p.remove(func(int, *shelf) bool { return true }) }

// Unpool removes the warm VMs of an image, which would keep it from being deleted.
func (e *Engine) Unpool(imageDigest string) {
	e.pool.remove(func(_ int, s *shelf) bool { return s.shape.ImageDigest == imageDigest })
}

func (p *pool) remove(unwanted func(rank int, s *shelf) bool) {
	p.mu.Lock()
	var kept, removed []*shelf
	for rank, s := range p.shelves {
		if unwanted(rank, s) {
			removed = append(removed, s)
		} else {
			kept = append(kept, s)
		}
	}
	p.shelves = kept
	p.mu.Unlock()
	for _, s := range removed {
		if s.abort != nil {
			s.abort()
		}
		for _, m := range s.ready {
			p.engine.discard(m)
		}
	}
}

func (p *pool) size() (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.shelves {
		n += len(s.ready)
	}
	return n
}
