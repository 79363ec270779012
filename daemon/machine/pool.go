package machine

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"glovebox/internal/wait"
	guestv1 "glovebox/proto/glovebox/guest/v1"
)

const (
	// fullShapes is how many shapes the pool has room for at its whole size.
	// More shapes share that room, down to one VM each.
	fullShapes = 4
	// poolIdle is how long a shape stays warm without a session asking for it.
	// The default shape stays until another needs its place.
	poolIdle = 30 * time.Minute
	// poolActive is how long after its last use a shape keeps its place in a
	// full pool. Shapes in use that replaced each other would all start cold.
	poolActive = 5 * time.Minute
	// refillDelay leaves the CPU to a claimed VM's first command.
	refillDelay = 250 * time.Millisecond
)

// Claim returns a pooled VM that is stopped ForStart, or nil.
func (h *Host) Claim(shape Shape) *VM { return h.pool.take(shape) }

// Unclaim takes back a claimed VM that no session has touched.
func (h *Host) Unclaim(shape Shape, v *VM) { h.pool.put(shape, v) }

// KeepWarm pools VMs of a shape from now on, if there is room.
func (h *Host) KeepWarm(shape Shape, isDefault bool) { h.pool.want(shape, isDefault) }

// Unpool stops keeping the chosen shapes warm, and returns once their VMs are gone.
func (h *Host) Unpool(chosen func(Shape) bool) {
	h.pool.drop(func(s *slot) bool { return chosen(s.shape) })
}

// Pooled counts the VMs that wait in the pool.
func (h *Host) Pooled() int { return h.pool.count() }

func (h *Host) startPooled(ctx context.Context, shape Shape) (pooled *VM, err error) {
	if err := h.cfg.Space.Check(); err != nil {
		return nil, err
	}
	err = h.Clone(ctx, shape, NewID(), func(v *VM) error {
		// The claim then changes little in the guest, and by code that has run before.
		err := v.warm(ctx, &guestv1.PrepareRequest{Hostname: v.Dir(), CaPem: h.cfg.CAPEM}, []string{"true"})
		if err == nil {
			err = v.Stop(ctx, ForStart)
		}
		if pooled = v; err != nil {
			v.Discard()
		}
		return err
	})
	return pooled, err
}

// pool keeps VMs that are restored, jailed, warmed and then stopped. They have
// no gateway, and so no network, until a session claims them.
type pool struct {
	size    int
	held    func() bool
	start   func(context.Context, Shape) (*VM, error)
	discard func(*VM)
	logger  hclog.Logger

	// ctx ends at close, which waits for filler.
	ctx    context.Context
	stop   context.CancelFunc
	filler sync.WaitGroup

	mu sync.Mutex // guards the fields below, and each slot
	// slots has the most recently wanted shape first.
	slots   []*slot
	filling bool
}

// slot holds the VMs of one shape.
type slot struct {
	shape     Shape
	wanted    time.Time
	isDefault bool
	ready     []*VM
	// abort is set once a VM has been started for the slot. It stops one that is
	// still being made, and returns once that is gone.
	abort func()
}

func newPool(size int, held func() bool, start func(context.Context, Shape) (*VM, error), discard func(*VM), logger hclog.Logger) *pool {
	p := &pool{size: size, held: held, start: start, discard: discard, logger: logger}
	p.ctx, p.stop = context.WithCancel(context.Background())
	return p
}

func (p *pool) close() {
	p.mu.Lock()
	p.stop()
	p.mu.Unlock()
	p.filler.Wait()
	p.drop(func(*slot) bool { return true })
}

func (p *pool) slotLocked(shape Shape) *slot {
	if i := slices.IndexFunc(p.slots, func(s *slot) bool { return s.shape == shape }); i >= 0 {
		return p.slots[i]
	}
	return nil
}

func (p *pool) take(shape Shape) (v *VM) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s := p.slotLocked(shape); s != nil && len(s.ready) > 0 {
		v, s.ready = s.ready[0], slices.Clone(s.ready[1:])
	}
	return v
}

func (p *pool) put(shape Shape, v *VM) {
	p.mu.Lock()
	s := p.slotLocked(shape)
	if s != nil {
		s.ready = append(s.ready, v)
	}
	p.mu.Unlock()
	if s == nil {
		p.discard(v)
	}
}

func (p *pool) want(shape Shape, isDefault bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.size <= 0 || p.held() || p.ctx.Err() != nil {
		return
	}
	s := p.slotLocked(shape)
	if s == nil {
		s = &slot{shape: shape}
	}
	s.wanted, s.isDefault = time.Now(), s.isDefault || isDefault
	p.slots = slices.Insert(slices.DeleteFunc(p.slots, func(other *slot) bool { return other == s }), 0, s)
	if !p.filling {
		p.filling = true
		p.filler.Go(p.fill)
	}
}

// fill makes one VM at a time, so that a refill never crowds out real work.
func (p *pool) fill() {
	_ = wait.Sleep(p.ctx, refillDelay) // the loop sees the end
	for {
		p.makeRoom()
		p.mu.Lock()
		if len(p.slots) > p.size*fullShapes {
			p.mu.Unlock()
			continue
		}
		i := slices.IndexFunc(p.slots, func(s *slot) bool { return len(s.ready) < p.depthLocked() })
		if i < 0 || p.ctx.Err() != nil {
			p.filling = false
			p.mu.Unlock()
			return
		}
		short := p.slots[i]
		ctx, cancel := context.WithCancel(p.ctx)
		done := make(chan struct{})
		short.abort = func() {
			cancel()
			<-done
		}
		p.mu.Unlock()
		v, err := p.start(ctx, short.shape)
		if err == nil {
			p.put(short.shape, v)
			// The speed benchmark reads this message and the next.
			p.logger.Debug("a VM is ready in the pool", "session", v.Dir())
		}
		close(done)
		if err != nil && ctx.Err() == nil {
			p.logger.Warn("the pool was not filled", "error", err)
			// The next session of this shape asks again.
			p.drop(func(s *slot) bool { return s == short })
		}
		cancel()
	}
}

// depthLocked is how many VMs each shape gets.
func (p *pool) depthLocked() int { return min(p.size, p.size*fullShapes/max(len(p.slots), 1)) }

// makeRoom brings the pool within its bounds after shapes have joined it.
func (p *pool) makeRoom() {
	var surplus []*VM
	p.mu.Lock()
	for len(p.slots) > p.size*fullShapes {
		evicted := p.nextToEvictLocked()
		surplus = append(surplus, p.slots[evicted].ready...)
		p.slots = slices.Delete(p.slots, evicted, evicted+1)
	}
	for _, s := range p.slots {
		keep := min(len(s.ready), p.depthLocked())
		s.ready, surplus = slices.Clone(s.ready[:keep]), append(surplus, s.ready[keep:]...)
	}
	p.mu.Unlock()
	for _, v := range surplus {
		p.discard(v)
	}
}

// nextToEvictLocked chooses the shape that leaves a pool with too many: one
// that is no longer active, or else one of the tenant that has the most. Among
// those, a newcomer goes before a shape that has had a VM.
func (p *pool) nextToEvictLocked() (evicted int) {
	if oldest := len(p.slots) - 1; time.Since(p.slots[oldest].wanted) > poolActive {
		return oldest
	}
	shapes := map[string]int{}
	for _, s := range p.slots {
		shapes[s.shape.Tenant]++
	}
	rank := func(s *slot) int {
		if s.abort == nil {
			return 2*shapes[s.shape.Tenant] + 1
		}
		return 2 * shapes[s.shape.Tenant]
	}
	for i, s := range p.slots {
		if rank(s) >= rank(p.slots[evicted]) {
			evicted = i
		}
	}
	return evicted
}

func (p *pool) dropIdle() {
	p.drop(func(s *slot) bool { return !s.isDefault && time.Since(s.wanted) > poolIdle })
}

func (p *pool) drop(unwanted func(*slot) bool) {
	var dropped []*slot
	p.mu.Lock()
	p.slots = slices.DeleteFunc(p.slots, func(s *slot) bool {
		gone := unwanted(s)
		if gone {
			dropped = append(dropped, s)
		}
		return gone
	})
	p.mu.Unlock()
	for _, s := range dropped {
		if s.abort != nil {
			s.abort()
		}
		for _, v := range s.ready {
			p.discard(v)
		}
	}
}

func (p *pool) count() (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.slots {
		n += len(s.ready)
	}
	return n
}
