package fleet

import (
	"context"
	"hash/fnv"
	"math"
	"slices"

	"glovebox/daemon/fault"
	v1 "glovebox/proto/glovebox/v1"
)

const (
	// A host keeps the sessions of a kind until its load is this far above the mean, or it has
	// maxStarting of them starting. They then overflow to the next host in that kind's order.
	loadSlack   = 0.1
	maxStarting = 4
)

// Need is what a session's VM takes of a host. Zero fits anywhere.
type Need struct {
	VCPUs                  uint32
	MemoryBytes, DiskBytes uint64
}

// Wish says which host suits.
type Wish struct {
	Need
	// Kind is the same for sessions that share a template. Each kind orders the hosts in a way of its
	// own, the same on every replica, so it finds its template without asking. Empty takes the least loaded.
	Kind string
	// MachineType is that of stored memory, which any other host would have to give up.
	MachineType string
	// MustFit leaves out the hosts that seem full. Otherwise they come last, and say so themselves.
	MustFit bool
	Except  []string
}

// load is the greatest share of any resource that the host would have given out, with more.
func (p *peer) load(more Need) float64 {
	share := func(limit uint64, parts ...uint64) (sum float64) {
		for _, part := range parts {
			sum += float64(part) / float64(max(limit, 1))
		}
		return sum
	}
	limit, used := p.GetLimit(), p.GetReserved()
	return max(share(uint64(limit.GetVcpus()), uint64(used.GetVcpus()), uint64(p.given.VCPUs), uint64(more.VCPUs)),
		share(limit.GetMemoryBytes(), used.GetMemoryBytes(), p.given.MemoryBytes, more.MemoryBytes),
		share(limit.GetDiskBytes(), used.GetDiskBytes(), p.given.DiskBytes, more.DiskBytes))
}

func (p *peer) isOpen() bool { return p.State == v1.HostState_HOST_STATE_READY && p.CordonedBy == "" }

// rank is lower for a better host, in the order of its elements.
func (p *peer) rank(w Wish, meanLoad float64) [5]float64 {
	flag := func(set bool) float64 {
		if set {
			return 1
		}
		return 0
	}
	load := p.load(Need{})
	r := [5]float64{flag(w.Need != Need{} && p.load(w.Need) > 1), flag(w.MachineType != "" && p.MachineType != w.MachineType)}
	if w.Kind != "" && load <= meanLoad+loadSlack && p.starting < maxStarting {
		r[3] = order(w.Kind, p.Id)
	} else if r[2], r[3] = 1, float64(p.Sessions+p.sessions); w.Need != (Need{}) {
		r[3], r[4] = load, r[3]
	}
	return r
}

func order(kind, host string) float64 {
	h := fnv.New64a()
	h.Write([]byte(kind + "\x00" + host))
	// FNV leaves its last bytes in the low bits alone.
	return float64(h.Sum64()*0x9e3779b97f4a7c15) / math.MaxUint64
}

// Place chooses a host that is ready and not cordoned, and counts the session against it. The caller calls done once the host has answered.
func (d *Directory) Place(ctx context.Context, w Wish) (host string, done func(), _ error) {
	if err := d.Refresh(ctx, directoryPeriod); err != nil {
		return "", nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	open, meanLoad := make([]*peer, 0, len(d.peers)), 0.0
	for _, p := range d.peers {
		if p.isOpen() && !slices.Contains(w.Except, p.Id) {
			open, meanLoad = append(open, p), meanLoad+p.load(Need{})
		}
	}
	var best *peer
	var bestRank [5]float64
	for _, p := range open {
		if r := p.rank(w, meanLoad/float64(len(open))); best == nil || slices.Compare(r[:], bestRank[:]) < 0 {
			best, bestRank = p, r
		}
	}
	switch {
	case best == nil:
		return "", nil, fault.HostUnreachable.New("no host is ready to take a session: see `glovebox host list`")
	case w.MustFit && bestRank[0] > 0:
		return "", nil, fault.HostFull.New("no other host has room for the session: add one, or see `glovebox host list`")
	}
	best.given = Need{best.given.VCPUs + w.VCPUs, best.given.MemoryBytes + w.MemoryBytes, best.given.DiskBytes + w.DiskBytes}
	best.sessions, best.starting = best.sessions+1, best.starting+1
	return best.Id, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		best.starting--
	}, nil
}
