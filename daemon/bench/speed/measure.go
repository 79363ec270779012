package speed

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	v1 "glovebox/proto/glovebox/v1"
)

const firstCommand = "first command"

// measure takes the table's rows in turn.
func (b *bench) measure(ctx context.Context) error {
	// Each side keeps one VM alive throughout, and with it the template in memory.
	session, err := b.plain.createAndRun(ctx)
	if err != nil {
		return err
	}
	vms, err := b.plain.log.awaitVMs(ctx, time.Time{}, 1)
	if err != nil {
		return err
	}
	if b.floor, err = newFloor(filepath.Join(b.disks, "floor"), vms[0]); err != nil {
		return err
	}
	bare, err := b.floor.createAndRun(ctx)
	if err != nil {
		return err
	}
	b.report = newReport(b.floor.vmm.Info(), vms[0].Spec, b.Sessions)
	b.report.Reflinks, b.report.FullSnapshots = b.reflinks, b.Config.FullSnapshots

	if err := b.measureStarts(ctx); err != nil {
		return err
	}
	if err := b.measureFork(ctx, session, bare); err != nil {
		return err
	}
	if err := b.measureExec(ctx, session, bare); err != nil {
		return err
	}
	if err := b.measureSaves(ctx, session, bare); err != nil {
		return err
	}
	if err := b.measureRewind(ctx, session); err != nil {
		return err
	}
	if err := b.measureSteps(ctx); err != nil {
		return err
	}
	err = errors.Join(bare.close(), b.plain.kill(ctx, session), b.pooled.close())
	if b.pooled = nil; err != nil {
		return err
	}
	if err := b.measureMemory(ctx); err != nil || b.Quick {
		return err
	}
	b.progress("create with %d sessions alive", b.Sessions)
	floor, create := b.floorCreates(ctx), b.creates(ctx)
	if err := interleave(b.Rounds, floor, create); err != nil {
		return err
	}
	b.report.addTimes("growth", create, floor)
	return nil
}

func (b *bench) measureStarts(ctx context.Context) error {
	b.progress("create and resume")
	toResume, err := b.plain.createAndRun(ctx)
	if err != nil {
		return err
	}
	next, err := b.pooled.log.awaitPooled(ctx, 1)
	if err != nil {
		return err
	}
	floor, pooled, create, resume := b.floorCreates(ctx), b.pooledCreates(ctx, next), b.creates(ctx), b.resumes(ctx, toResume)
	if err := interleave(b.Rounds, floor, pooled, create, resume); err != nil {
		return err
	}
	b.report.addTimes("create_pooled", pooled, floor)
	b.report.addTimes("create", create, floor)
	b.report.addTimes("resume", resume, floor)
	return b.plain.kill(ctx, toResume)
}

func (b *bench) floorCreates(ctx context.Context) *series {
	return &series{take: func() (sample, error) {
		vm, err := b.floor.prepareClone(ctx)
		if err != nil {
			return sample{}, err
		}
		s, err := timed(
			lap{"restore", func() error { return vm.restore(ctx, vm.spec.Snapshot) }},
			lap{firstCommand, func() error { return vm.runTrue(ctx) }},
		)
		return s, errors.Join(err, vm.close())
	}}
}

// timeCreate kills the session afterwards.
func timeCreate(ctx context.Context, d *daemon) (s sample, id string, err error) {
	s, err = timed(
		lap{"CreateSession", func() (err error) {
			id, err = d.create(ctx)
			return err
		}},
		lap{firstCommand, func() error { return runTrue(ctx, d.processes, id) }},
	)
	if err != nil {
		return s, id, err
	}
	return s, id, d.kill(ctx, id)
}

func (b *bench) creates(ctx context.Context) *series {
	return &series{log: b.plain.log, take: func() (sample, error) {
		s, _, err := timeCreate(ctx, b.plain)
		return s, err
	}}
}

// pooledCreates starts from a full pool, whose VM will be the session next.
func (b *bench) pooledCreates(ctx context.Context, next string) *series {
	filled := 1
	return &series{log: b.pooled.log, take: func() (sample, error) {
		s, id, err := timeCreate(ctx, b.pooled)
		if err != nil {
			return s, err
		}
		if id != next {
			return s, fmt.Errorf("session %s did not come from the pool", id)
		}
		// The refill must not run during another side's sample.
		filled++
		next, err = b.pooled.log.awaitPooled(ctx, filled)
		return s, err
	}}
}

func (b *bench) resumes(ctx context.Context, id string) *series {
	d := b.plain
	return &series{log: d.log, take: func() (sample, error) {
		if err := d.pause(ctx, id); err != nil {
			return sample{}, err
		}
		return timed(
			lap{"ResumeSession", func() error {
				_, err := d.sessions.ResumeSession(ctx, &v1.ResumeSessionRequest{SessionId: id})
				return err
			}},
			lap{firstCommand, func() error { return runTrue(ctx, d.processes, id) }},
		)
	}}
}

func (b *bench) measureExec(ctx context.Context, session string, bare *bareVM) error {
	b.progress("one more command")
	floor := &series{take: func() (sample, error) {
		return timed(lap{"command", func() error { return bare.runTrue(ctx) }})
	}}
	exec := &series{log: b.plain.log, take: func() (sample, error) {
		return timed(lap{"command", func() error { return runTrue(ctx, b.plain.processes, session) }})
	}}
	if err := interleave(b.Rounds*execsPerRound, floor, exec); err != nil {
		return err
	}
	b.report.addTimes("exec", exec, floor)
	return nil
}
