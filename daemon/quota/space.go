package quota

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"glovebox/daemon/fault"
	"glovebox/daemon/storage"
	"glovebox/daemon/store"
	"glovebox/internal/sparse"
	"glovebox/internal/units"
	"glovebox/internal/wait"
)

// Space shares out the free space of the file system that has the sessions'
// directories and the jails. A reservation counts in full until its release,
// however much of it is written.
type Space struct {
	// dir is on that file system. stateDir, with the store, may be on another.
	dir, stateDir string
	// minFree is left over by every reservation.
	minFree uint64
	// reflinks is nil until the file system has answered.
	reflinks atomic.Pointer[bool]

	mu       sync.Mutex // guards the fields below
	reserved uint64
	// released is closed and replaced at each release.
	released chan struct{}
}

// NewSpace returns the space of a state directory, whose storage must be mounted.
func NewSpace(stateDir string, minFree uint64) *Space {
	return &Space{dir: storage.Dir(stateDir), stateDir: stateDir, minFree: minFree, released: make(chan struct{})}
}

// Check fails when either disk is too full to start a VM, or to keep more for a session.
func (s *Space) Check() error { return cmp.Or(s.need(s.stateDir, s.minFree), s.need(s.dir, s.minFree)) }

// CheckScratch fails unless a short-lived file fits without stalling every VM. It
// asks less than Check, so that work can still be taken out of a host that is low.
func (s *Space) CheckScratch(bytes int64) error { return s.need(s.dir, uint64(bytes)+s.minFree/2) }

func (s *Space) need(dir string, bytes uint64) error {
	free, err := store.FreeBytes(dir)
	if err == nil && free < bytes {
		return s.full(dir, free, bytes)
	}
	return err
}

// Reserve sets bytes aside. If they may fit once other reservations are
// released it waits for that, so the caller must hold none.
func (s *Space) Reserve(ctx context.Context, bytes uint64) (release func(), err error) {
	for need := bytes + s.minFree; ; {
		s.mu.Lock()
		free, err := store.FreeBytes(s.dir)
		others, released := s.reserved, s.released
		fits := err == nil && free >= others+need
		if fits {
			s.reserved += bytes
		}
		s.mu.Unlock()
		switch {
		case fits:
			return func() { s.release(bytes) }, nil
		case err != nil:
			return nil, err
		case free+others < need:
			return nil, s.full(s.dir, free, need)
		}
		select {
		case <-released:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (s *Space) release(bytes uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reserved -= bytes
	close(s.released)
	s.released = make(chan struct{})
}

func (s *Space) full(dir string, free, need uint64) error {
	where := fmt.Errorf("--state-dir is %s", s.stateDir)
	if dir == s.dir && s.Excludes(s.stateDir) {
		where = fmt.Errorf("the storage under %s is full, and `glovebox setup --storage` with a larger size grows it", s.stateDir)
	}
	return fault.DiskFull.Wrap(where,
		"the host's disk is full: it has %s free and this needs %s; free some space, or end a session", units.Bytes(free), units.Bytes(need))
}

// Excludes reports whether path is on another file system.
func (s *Space) Excludes(path string) bool {
	var ours, theirs unix.Stat_t
	return unix.Stat(s.dir, &ours) == nil && unix.Stat(path, &theirs) == nil && ours.Dev != theirs.Dev
}

// ForCopy returns what a copy of a disk takes: nothing where files can share blocks.
func (s *Space) ForCopy(disk string) uint64 {
	if s.HasReflinks() {
		return 0
	}
	return Allocated(disk)
}

// HasReflinks reports whether the files in the sessions' directories can share blocks.
func (s *Space) HasReflinks() bool {
	if known := s.reflinks.Load(); known != nil {
		return *known
	}
	has, err := sparse.HasReflinks(s.dir)
	if err == nil {
		s.reflinks.Store(&has)
	}
	return has
}

// Shortage is how near to full the disk is.
type Shortage int

const (
	NoShortage Shortage = iota
	// LowSpace stalls the VMs whose disks grow.
	LowSpace
	// NoSpace stalls all of them, since any write could be the one that fails.
	NoSpace
)

const (
	// fastestFill, in bytes a second, sets how soon the free space is read again.
	fastestFill      = 4 << 30
	minPoll, maxPoll = 20 * time.Millisecond, time.Second
)

// Shortage also returns how long the disk is safe from the next level.
func (s *Space) Shortage() (Shortage, time.Duration) {
	s.mu.Lock()
	free, err := store.FreeBytes(s.dir)
	reserved := s.reserved
	s.mu.Unlock()
	// No guest's disk grows into the store's own file system, but what guests do is journaled there.
	forStore, storeErr := store.FreeBytes(s.stateDir)
	switch {
	case err != nil || storeErr != nil:
		return NoShortage, maxPoll
	case min(free, forStore) < s.minFree/2:
		return NoSpace, minPoll
	case free < s.minFree+reserved:
		return LowSpace, minPoll
	}
	spare := time.Duration(float64(min(free-reserved-s.minFree, forStore-s.minFree/2)) / fastestFill * float64(time.Second))
	return NoShortage, min(max(spare, minPoll), maxPoll)
}

// Outgrows returns true once the file has taken more than allowance in blocks that
// it did not have at the call, and false if ctx ends first. Its allocated size
// would not tell, since overwriting a shared block takes a new one.
func Outgrows(ctx context.Context, path string, allowance uint64) bool {
	grown := sparse.WatchGrowth(path)
	// A guest can cut its disk into so many extents that reading them takes long.
	for took := time.Duration(0); wait.Sleep(ctx, minPoll+took) == nil; {
		began := time.Now()
		if grown() > allowance {
			return true
		}
		took = time.Since(began)
	}
	return false
}
