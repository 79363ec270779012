package speed

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	v1 "glovebox/proto/glovebox/v1"
)

// smallCommand is what a session does before each save. It changes a little of both memory and disk.
const smallCommand = "date >> steps"

func (b *bench) measureSaves(ctx context.Context, session string, bare *bareVM) error {
	b.progress("snapshot and pause")
	// In one session, each snapshot would also have the pages that a resume changed.
	toPause, err := b.plain.createAndRun(ctx)
	if err != nil {
		return err
	}
	floor, snapshot, pause := b.floorSnapshots(ctx, bare), b.snapshots(ctx, session), b.pauses(ctx, toPause)
	if err := interleave(b.Rounds, floor, snapshot, pause); err != nil {
		return err
	}
	b.report.addTimes("snapshot", snapshot, floor)
	b.report.addTimes("pause", pause, floor)
	return b.plain.kill(ctx, toPause)
}

func (b *bench) floorSnapshots(ctx context.Context, bare *bareVM) *series {
	return &series{take: func() (sample, error) {
		dir := filepath.Join(b.floor.dir, newID())
		s, err := timed(lap{"snapshot", func() error { return bare.snapshot(ctx, dir) }})
		if err != nil {
			return s, err
		}
		return s, errors.Join(bare.vm.Resume(ctx), os.RemoveAll(dir), bare.runTrue(ctx))
	}}
}

// snapshots keeps only the newest, since without reflinks each is a whole copy.
func (b *bench) snapshots(ctx context.Context, session string) *series {
	d, newest := b.plain, ""
	return d.afterSmallCommand(ctx, session, func() (sample, error) {
		previous := newest
		s, err := timed(lap{"CreateSnapshot", func() (err error) {
			newest, err = d.snapshot(ctx, session)
			return err
		}})
		if err == nil && previous != "" {
			_, err = d.snapshots.DeleteSnapshot(ctx, &v1.DeleteSnapshotRequest{Snapshot: previous})
		}
		return s, err
	})
}

func (b *bench) pauses(ctx context.Context, session string) *series {
	d := b.plain
	return d.afterSmallCommand(ctx, session, func() (sample, error) {
		s, err := timed(lap{"PauseSession", func() error { return d.pause(ctx, session) }})
		if err != nil {
			return s, err
		}
		return s, runTrue(ctx, d.processes, session) // which resumes it
	})
}

func (b *bench) measureRewind(ctx context.Context, session string) error {
	b.progress("rewind")
	d := b.plain
	id, err := d.snapshot(ctx, session)
	if err != nil {
		return err
	}
	floor, rewind := b.floorCreates(ctx), d.afterSmallCommand(ctx, session, func() (sample, error) {
		return timed(
			lap{"RewindSession", func() error {
				_, err := d.snapshots.RewindSession(ctx, &v1.RewindSessionRequest{SessionId: session, To: &v1.RewindSessionRequest_Snapshot{Snapshot: id}})
				return err
			}},
			lap{firstCommand, func() error { return runTrue(ctx, d.processes, session) }},
		)
	})
	if err := interleave(b.Rounds, floor, rewind); err != nil {
		return err
	}
	b.report.addTimes("rewind", rewind, floor)
	return nil
}

// afterSmallCommand runs that command before each sample, off the clock.
func (d *daemon) afterSmallCommand(ctx context.Context, session string, take func() (sample, error)) *series {
	return &series{log: d.log, take: func() (sample, error) {
		if err := run(ctx, d.processes, session, "sh", "-c", smallCommand); err != nil {
			return sample{}, err
		}
		return take()
	}}
}

func (d *daemon) snapshot(ctx context.Context, session string) (id string, err error) {
	reply, err := d.snapshots.CreateSnapshot(ctx, &v1.CreateSnapshotRequest{SessionId: session})
	return reply.GetSnapshot().GetId(), err
}
