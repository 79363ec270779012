package session

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"glovebox/daemon/machine"
	"glovebox/daemon/quota"
	"glovebox/internal/wait"
)

const (
	// growthAllowance is what a guest may add to its disk while space is low.
	growthAllowance = 8 * mib
	stallRetry      = time.Second
)

// watchSpace stalls VMs before the host's disk fills, and lets them go on once
// it has room. A guest's file system does not survive a failed write.
func (e *Engine) watchSpace() {
	// Each disk's growth since this shortage first met it.
	var before map[*sessionVM]*growth
	for {
		level, safeFor := e.shortage()
		seen := map[*sessionVM]*growth{}
		for _, s := range e.Live() {
			v, st := s.attachedVM()
			if v == nil {
				continue
			}
			want := level == quota.NoSpace
			if level != quota.NoShortage {
				g := before[v]
				if g == nil {
					g = e.watchGrowth(s.dir().Disk())
				}
				seen[v], want = g, want || g.exceeded.Load()
			}
			// In the background, since a VMM that is slow to stop must not delay the others.
			if (st.isStalled() != want || !isJournaled(s)) && v.stalling.CompareAndSwap(false, true) {
				e.background(func() {
					defer v.stalling.Store(false)
					if err := setStalled(s, v, want); err != nil && !v.isDead() && e.ctx.Err() == nil {
						e.cfg.Logger.Error("cannot act on the host's free space", "session", s.id, "stall", want, "error", err)
						_ = wait.Sleep(e.ctx, stallRetry) // either way, the next round may try
					}
				})
			}
		}
		for v, g := range before {
			if seen[v] == nil {
				g.stop()
			}
		}
		before = seen
		if level == quota.NoShortage {
			// With room to spare, so that taking the reserve back starts no shortage.
			_ = e.cfg.Store.Reserve(2 * e.cfg.Limits.MinFreeBytes) // the next round tries again
		}
		if wait.Sleep(e.ctx, safeFor) != nil {
			return
		}
	}
}

// growth says whether a disk has used up its growthAllowance.
type growth struct {
	exceeded atomic.Bool
	stop     context.CancelFunc
}

// watchGrowth measures in the background, since one disk that is slow to measure must not delay a stall.
func (e *Engine) watchGrowth(disk string) *growth {
	ctx, stop := context.WithCancel(e.ctx)
	g := &growth{stop: stop}
	e.background(func() { g.exceeded.Store(quota.Outgrows(ctx, disk, growthAllowance)) })
	return g
}

// isJournaled reports whether the journal has all that was observed of s.
func isJournaled(s *Session) bool { return proto.Equal(s.record().stateChange(), s.journaled.Load()) }

var errDiskFullDrop = errors.New("the host's disk is full")

// setStalled brings the VM and the record in line. It does not take the
// transition lock, whose holder may be waiting for a guest that is filling the disk.
func setStalled(s *Session, v *sessionVM, want bool) (err error) {
	switch current, st := s.attachedVM(); {
	case current != v:
		return nil
	case st.isStalled() == want:
	case want:
		if err = v.Stop(v.Context(), machine.ForSpace); err == nil {
			// First, so that a call that is cut finds the new state.
			err = s.observe(v, evStall)
			v.Client().Drop(errDiskFullDrop)
		}
	default:
		if err = v.Run(v.Context(), machine.ForSpace); err == nil {
			v.Client().Drop(errDiskFullDrop)
			err = s.observe(v, evUnstall)
		}
	}
	if current, _ := s.attachedVM(); current != v || err == nil && isJournaled(s) {
		return nil
	} else if err != nil {
		return err
	}
	return s.update(func(*record) error { return nil })
}
