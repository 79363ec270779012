package brain

import (
	"context"
	"fmt"
	"sync"
)

// stepSnapshot is taken while the model thinks, and the next tool call waits for it.
// Only the loop's goroutine uses it.
type stepSnapshot struct {
	step int
	// start can be repeated.
	start  func()
	taking sync.WaitGroup
}

// snapshotStep comes before each turn. A failure is told, and does not end the run.
func (s *sessionAgent) snapshotStep(ctx context.Context, l *loop) error {
	l.saving.wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	step := s.transcript.turns
	if l.saving != nil && l.saving.step == step {
		return nil
	}
	offset, err := s.Store.NextOffset(ctx, s.id)
	if err != nil {
		return err
	}
	saving := &stepSnapshot{step: step}
	saving.start = sync.OnceFunc(func() {
		saving.taking.Go(func() {
			if err := s.sandbox.SnapshotStep(ctx, uint32(step), offset); err != nil && ctx.Err() == nil {
				_ = s.write(ctx, notice(fmt.Sprintf("Step %d has no snapshot: %s.", step, s.describe(err)))) // the loop's next write fails too
			}
		})
	})
	// Whoever holds the tools is still copying files in, which belong in the snapshot.
	if l.saving = saving; !s.transcript.held {
		saving.start()
	}
	return nil
}

// finish takes the snapshot unless that has begun, and waits for it.
func (p *stepSnapshot) finish() {
	if p != nil {
		p.start()
		p.wait()
	}
}

func (p *stepSnapshot) wait() {
	if p != nil {
		p.taking.Wait()
	}
}
