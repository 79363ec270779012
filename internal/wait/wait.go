// Package wait sleeps and polls until a context ends.
package wait

import (
	"context"
	"time"
)

// Sleep returns ctx's error if it ends within d.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Poll calls try until it is done or fails, for events that nothing announces.
// It oversleeps by at most a sixteenth of the time already waited.
func Poll(ctx context.Context, try func() (done bool, err error)) error {
	for began := time.Now(); ; {
		if done, err := try(); done || err != nil {
			return err
		}
		if err := Sleep(ctx, min(max(time.Since(began)/16, 100*time.Microsecond), 50*time.Millisecond)); err != nil {
			return err
		}
	}
}
