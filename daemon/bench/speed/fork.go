package speed

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"glovebox/internal/sparse"
	v1 "glovebox/proto/glovebox/v1"
)

const firstCommands = "first commands"

func (b *bench) measureFork(ctx context.Context, session string, bare *bareVM) error {
	count := b.report.Forks
	b.progress("fork into %d", count)
	floor := &series{take: func() (sample, error) { return b.floor.timeFork(ctx, bare, count) }}
	fork := &series{log: b.plain.log, take: func() (sample, error) { return b.plain.timeFork(ctx, session, count) }}
	if err := interleave(max(b.Rounds/roundsPerFork, 1), floor, fork); err != nil {
		return err
	}
	b.report.addTimes("fork", fork, floor)
	return nil
}

func (d *daemon) timeFork(ctx context.Context, source string, count int) (sample, error) {
	var ids []string
	s, err := timed(
		lap{"ForkSession", func() error {
			reply, err := d.sessions.ForkSession(ctx, &v1.ForkSessionRequest{SessionId: source, Count: uint32(count)})
			ids = idsOf(reply.GetSessions())
			return err
		}},
		lap{firstCommands, func() error {
			return parallel(count, func(i int) error { return runTrue(ctx, d.processes, ids[i]) })
		}},
	)
	if err != nil {
		return s, err
	}
	return s, errors.Join(d.kill(ctx, ids...), runTrue(ctx, d.processes, source))
}

func (f *floor) timeFork(ctx context.Context, source *bareVM, count int) (sample, error) {
	children := make([]*bareVM, count)
	if err := parallel(count, func(i int) (err error) {
		children[i], err = f.prepare(ctx)
		return err
	}); err != nil {
		return sample{}, err
	}
	snapshot := filepath.Join(f.dir, newID())
	s, err := timed(
		lap{"snapshot", func() error { return source.snapshot(ctx, snapshot) }},
		lap{"copy the disks", func() error {
			err := parallel(count, func(i int) error { return sparse.Copy(children[i].spec.Disk, source.spec.Disk) })
			return errors.Join(err, source.vm.Resume(ctx))
		}},
		// No child waits for another's restore.
		lap{"restores and " + firstCommands, func() error {
			return parallel(count, func(i int) error {
				if err := children[i].restore(ctx, snapshot); err != nil {
					return err
				}
				return children[i].runTrue(ctx)
			})
		}},
	)
	if err != nil {
		return s, err
	}
	return s, errors.Join(closeAll(children), os.RemoveAll(snapshot), source.runTrue(ctx))
}
