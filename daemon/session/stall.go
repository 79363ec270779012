package session

import (
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// fastestFill, in bytes a second, sets how soon the free space is read again.
	fastestFill  = 4 << 30
	minSpacePoll = 20 * time.Millisecond
	maxSpacePoll = time.Second
	// growthAllowance is what a guest may add to its disk while space is low.
	growthAllowance = 8 * mib

	reasonStalled   = "its VM stands still until the host's disk has room"
	reasonUnstalled = "the host's disk has room again"
)

var errStalled = status.Error(codes.ResourceExhausted, "the host's disk is full, so the session's VM stands still with nothing lost: free some space, or end a session")

// shortage is how near to full the host's disk is.
type shortage int

const (
	noShortage shortage = iota
	// lowSpace stalls the VMs whose disks grow.
	lowSpace
	// noSpace stalls all of them, since any write could be the one that fails.
	noSpace
)

// shortage also returns how long the disk is safe from the next level.
func (s *space) shortage() (shortage, time.Duration) {
	free, reserved, err := s.measure()
	switch {
	case err != nil:
		return noShortage, maxSpacePoll
	case free < s.minFree/2:
		return noSpace, minSpacePoll
	case free < s.minFree+reserved:
		return lowSpace, minSpacePoll
	}
	spare := time.Duration(float64(free-reserved-s.minFree) / fastestFill * float64(time.Second))
	return noShortage, min(max(spare, minSpacePoll), maxSpacePoll)
}

// watchSpace stalls VMs before the host's disk fills, and lets them go on once
// it has room. A guest's file system does not survive a failed write.
func (e *Engine) watchSpace() {
	// What each disk took when this shortage first met it.
	var before map[*machine]uint64
	for {
		level, wait := e.space.shortage()
		seen := map[*machine]uint64{}
		for _, s := range e.Live() {
			m := s.machine()
			if m == nil {
				continue
			}
			grew := false
			if level != noShortage {
				now := allocated(m.Spec.Disk)
				then, known := before[m]
				if !known {
					then = now
				}
				seen[m], grew = then, now > then+growthAllowance
			}
			s.wantStalled(m, level == noSpace || grew)
		}
		before = seen
		if level == noShortage {
			// With room to spare, so that taking the reserve back starts no shortage.
			_ = e.cfg.Store.Reserve(2 * e.space.minFree) // the next round tries again
		}
		select {
		case <-e.ctx.Done():
			return
		case <-time.After(wait):
		}
	}
}

// wantStalled brings the VM and the record in line, in the background: a VMM
// that is slow to stop must not delay the others. It does not take the turn,
// whose holder may be waiting for a guest that is filling the disk.
func (s *Session) wantStalled(m *machine, want bool) {
	s.mu.Lock()
	settled := m.stalled == want && s.rec.info.Stalled == want
	s.mu.Unlock()
	if settled || !m.stalling.CompareAndSwap(false, true) {
		return
	}
	s.engine.background(func() {
		defer m.stalling.Store(false)
		err := errors.Join(s.setStalled(m, want), s.recordStalled(m))
		if err != nil && m.ctx.Err() == nil && s.engine.ctx.Err() == nil {
			s.engine.cfg.Logger.Error("cannot act on the host's free space", "session", s.id, "stall", want, "error", err)
			_ = sleep(s.engine.ctx, maxSpacePoll)
		}
	})
}

func (s *Session) setStalled(m *machine, want bool) (err error) {
	if s.isStalled(m) == want {
		return nil
	}
	if want {
		err = m.stop(m.ctx, forSpace)
	} else {
		err = m.run(m.ctx, forSpace)
	}
	if err != nil {
		return err
	}
	m.stale.Store(true)
	// Under the lock, so that a call that is cut finds the new state.
	s.modify(func() {
		m.stalled = want
		m.client.Drop(errors.New("the host's disk is full"))
	})
	return nil
}

func (s *Session) isStalled(m *machine) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return m.stalled
}

func (s *Session) recordStalled(m *machine) error {
	stalled := s.isStalled(m)
	if info := s.record().info; info.Stalled == stalled || info.State != running {
		return nil
	}
	return s.update(func(r *record) {
		if r.info.State != running || s.machine() != m {
			return
		}
		if r.info.Stalled, r.info.Reason = stalled, reasonUnstalled; stalled {
			r.info.Reason = reasonStalled
		}
	})
}
