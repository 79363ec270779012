package fleet

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"glovebox/daemon/fault"
	"glovebox/daemon/step"
	"glovebox/daemon/store"
	"glovebox/internal/wait"
)

const (
	leadPeriod = time.Second
	// lostHostsKept is how long a host with no session stays on the list, with its cordon and the records of its VMs.
	lostHostsKept = 7 * 24 * time.Hour
	takeoverBatch = 256
)

// Chore is work that one replica does for all. Two may overlap for a moment, which must do no harm.
type Chore struct {
	// Failure is what the log says of its error.
	Failure string
	// Do is called at once, and then after each Period.
	Period time.Duration
	Do     func(context.Context) error
}

// Lead runs the chores for as long as a replica is the one that has held its lease the longest.
func Lead(ctx context.Context, s *store.Store, replica string, logger hclog.Logger, chores ...Chore) {
	leads := func() bool {
		id, _, err := s.Leader(ctx)
		return err == nil && id == replica
	}
	for ; ctx.Err() == nil; _ = wait.Sleep(ctx, leadPeriod) {
		if !leads() {
			continue
		}
		leading, stop := context.WithCancel(ctx)
		var running sync.WaitGroup
		for _, c := range chores {
			running.Go(func() {
				for ; leading.Err() == nil; _ = wait.Sleep(leading, c.Period) {
					if err := c.Do(leading); err != nil && leading.Err() == nil {
						logger.Warn(c.Failure, "error", err)
					}
				}
			})
		}
		for wait.Sleep(ctx, leadPeriod) == nil && leads() {
		}
		stop()
		running.Wait()
	}
}

// Tidy removes the fleet's own records that are of no more use.
func Tidy(ctx context.Context, s *store.Store) error {
	return errors.Join(s.DeleteOldChanges(ctx), s.ForgetMembers(ctx, lostHostsKept))
}

// ReplaceLost gives the sessions of lost hosts to others. After an outage of the database every host
// looks lost, so it waits until the leader has held its own lease for a time in which they can return.
func (d *Directory) ReplaceLost(ctx context.Context, settle time.Duration, logger hclog.Logger) error {
	if _, held, err := d.store.Leader(ctx); err != nil || held < settle {
		return err
	}
	for {
		stranded, err := d.store.Stranded(ctx, takeoverBatch)
		if err != nil || len(stranded) == 0 {
			return err
		}
		err = step.Each(stranded, func(p store.Placement) error {
			to, done, err := d.Place(ctx, Wish{Need: Need{VCPUs: p.VCPUs, MemoryBytes: p.MemoryBytes}, MachineType: p.MachineType, Except: []string{p.Host}})
			if err != nil {
				return err
			}
			defer done()
			var moved bool
			err = d.store.Write(ctx, func(tx *store.Tx) (err error) {
				moved, err = tx.TakeOver(p, to)
				return err
			})
			if err == nil && moved {
				logger.Warn("a session was taken from a lost host", "session", p.Session, "tenant", p.Tenant, "from", p.Host, "to", to)
			}
			return err
		})
		if errors.Is(err, fault.HostUnreachable) {
			return nil // They wait for a host, which may be their own.
		} else if err != nil {
			return err
		}
	}
}
