package speed

import (
	"crypto/rand"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

// parallelism is the engine's own bound on work done at once.
const parallelism = 8

type phase struct {
	name string
	took time.Duration
}

// sample is one timed operation.
type sample struct {
	start  time.Time
	total  time.Duration
	phases []phase
}

// lap is a phase that has yet to run.
type lap struct {
	name string
	do   func() error
}

// timed runs each lap in turn, up to the first failure.
func timed(laps ...lap) (sample, error) {
	s := sample{start: time.Now()}
	for _, l := range laps {
		if err := l.do(); err != nil {
			return sample{}, err
		}
		took := time.Since(s.start) - s.total
		s.total, s.phases = s.total+took, append(s.phases, phase{l.name, took})
	}
	return s, nil
}

// series is the samples of one side.
type series struct {
	take    func() (sample, error)
	samples []sample
	// log has the steps of a daemon's side.
	log *daemonLog
}

// interleave takes a sample of each series in every round. Who goes first
// rotates, since each sample leaves the kernel work to do. One round before
// those is not counted, because it fills caches.
func interleave(rounds int, all ...*series) error {
	for round := range rounds + 1 {
		for i := range all {
			s := all[(round+i)%len(all)]
			taken, err := s.take()
			if err != nil {
				return err
			}
			if round > 0 {
				s.samples = append(s.samples, taken)
			}
		}
	}
	return nil
}

// parallel calls do for 0 to n-1, several at a time, and returns the first error.
func parallel(n int, do func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(parallelism)
	for i := range n {
		group.Go(func() error { return do(i) })
	}
	return group.Wait()
}

func newID() string { return strings.ToLower(rand.Text()) }
