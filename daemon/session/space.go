package session

import (
	"context"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"glovebox/daemon/hostfault"
	"glovebox/daemon/store"
)

// space shares out the free space of the state folder's file system. A
// reservation counts in full until its release, however much of it is written.
type space struct {
	dir string
	// minFree is left over by every reservation.
	minFree uint64

	mu       sync.Mutex // guards the fields below
	reserved uint64
	// released is closed and replaced at each release.
	released chan struct{}
}

func newSpace(dir string, minFree uint64) *space {
	return &space{dir: dir, minFree: minFree, released: make(chan struct{})}
}

// measure returns the free space, and how much of it is spoken for.
func (s *space) measure() (free, reserved uint64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	free, err = store.FreeBytes(s.dir)
	return free, s.reserved, err
}

// check fails when the disk is too full to start a VM, or to keep more for a session.
func (s *space) check() error { return s.need(s.minFree) }

// checkScratch fails unless a short-lived file fits without stalling every VM. It
// asks less than check, so that work can still be taken out of a host that is low.
func (s *space) checkScratch(bytes int64) error { return s.need(uint64(bytes) + s.minFree/2) }

func (s *space) need(bytes uint64) error {
	free, _, err := s.measure()
	if err == nil && free < bytes {
		return s.full(free, bytes)
	}
	return explain(err)
}

// reserve sets bytes aside. If they may fit once other reservations are
// released it waits for that, so the caller must hold none.
func (s *space) reserve(ctx context.Context, bytes uint64) (release func(), err error) {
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
			return nil, s.full(free, need)
		}
		select {
		case <-released:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (s *space) release(bytes uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reserved -= bytes
	close(s.released)
	s.released = make(chan struct{})
}

func (s *space) full(free, need uint64) error {
	return hostfault.New(codes.ResourceExhausted, fmt.Errorf("--state-dir is %s", s.dir),
		"the host's disk is full: it has %s free and this needs %s; free some space, or end a session", size(free), size(need))
}

// forSnapshot returns what a snapshot of m into dir takes of this file system.
func (s *space) forSnapshot(m *machine, dir string) uint64 {
	scratch, stored := m.vm.SnapshotSpace()
	var ours, theirs unix.Stat_t
	if unix.Stat(s.dir, &ours) == nil && unix.Stat(dir, &theirs) == nil && ours.Dev != theirs.Dev {
		return uint64(scratch)
	}
	return uint64(scratch + stored)
}

// forCopy returns what a copy of a disk takes: nothing where files can share blocks.
func (s *space) forCopy(disk string) uint64 {
	if s.hasReflinks() {
		return 0
	}
	return allocated(disk)
}

func (s *space) hasReflinks() bool {
	var fds [2]int
	for i := range fds {
		file, err := os.OpenFile(s.dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
		if err != nil {
			return false
		}
		defer file.Close()
		fds[i] = int(file.Fd())
	}
	return unix.IoctlFileClone(fds[0], fds[1]) == nil
}

// allocated returns the space that a sparse file takes, or zero if it is gone.
func allocated(path string) uint64 {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil {
		return 0
	}
	return uint64(st.Blocks) * 512
}
