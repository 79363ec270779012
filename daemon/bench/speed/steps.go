package speed

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "glovebox/proto/glovebox/v1"
)

// roundsPerRun keeps runs, which think for a hundred restores each, from taking most of the benchmark.
const roundsPerRun = 10

// measureSteps needs the floor of create, which sets how long the model thinks.
func (b *bench) measureSteps(ctx context.Context) error {
	if !b.report.Reflinks {
		b.report.Skipped = map[string]string{"steps": "--snapshot-steps needs reflinks, which `glovebox setup --storage SIZE` gives"}
		return nil
	}
	b.report.Steps, b.report.ThinkMS = b.Steps, 2*b.report.Measures["create"].Floor.P50
	think := time.Duration(b.report.ThinkMS * float64(time.Millisecond))
	b.progress("runs of %d steps, with a snapshot at each and without", b.Steps)
	runs := func(snapshots bool) *series {
		// One step is enough for the round that is not counted.
		next := script{1, think}
		return &series{take: func() (sample, error) {
			defer func() { next.steps = b.Steps }()
			return b.plain.timeRun(ctx, next, snapshots)
		}}
	}
	without, with := runs(false), runs(true)
	with.log = b.plain.log
	if err := interleave(max(b.Rounds/roundsPerRun, 1), without, with); err != nil {
		return err
	}
	b.report.addTimes("steps", with, without)
	return nil
}

// timeRun times a task in a session of its own, and checks that all of its work was done.
func (d *daemon) timeRun(ctx context.Context, model script, snapshots bool) (sample, error) {
	session, err := d.createAndRun(ctx)
	if err != nil {
		return sample{}, err
	}
	task := &v1.Task{
		Model: model.model(), SnapshotSteps: snapshots, Budget: &v1.Budget{Turns: uint32(model.steps + 1)},
		// With both, the daemon asks the model's server for neither.
		ContextWindow: 1 << 20, MaxOutputTokens: 1 << 10,
	}
	s, err := timed(lap{"run", func() error { return d.runTask(ctx, session, task) }})
	if err != nil {
		return s, err
	}
	list, err := d.snapshots.ListSnapshots(ctx, &v1.ListSnapshotsRequest{SessionId: session, PageSize: MaxSteps})
	if taken := len(list.GetSnapshots()); err == nil && snapshots && taken < model.steps {
		err = fmt.Errorf("a run of %d steps left only %d snapshots", model.steps, taken)
	}
	return s, errors.Join(err, d.kill(ctx, session))
}

func (d *daemon) runTask(ctx context.Context, session string, task *v1.Task) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	started, err := v1.NewAgentServiceClient(d.conn).StartTask(ctx, &v1.StartTaskRequest{SessionId: session, Task: task, Prompt: "Take the steps."})
	if err != nil {
		return err
	}
	events, err := v1.NewEventServiceClient(d.conn).FollowEvents(ctx, &v1.FollowEventsRequest{SessionId: session, Offset: started.Offset, Kinds: []string{"agent"}})
	for err == nil {
		var reply *v1.FollowEventsResponse
		reply, err = events.Recv()
		switch step := reply.GetEvent().GetAgent(); {
		case step.GetToolResult().GetIsError():
			return fmt.Errorf("a step failed: %.200q", step.GetToolResult().Output)
		case step.GetRunEnded().GetReason() == v1.RunEndReason_RUN_END_REASON_FINISHED:
			return nil
		case step.GetRunEnded() != nil:
			return fmt.Errorf("the run did not finish: %s", step.GetRunEnded().Detail)
		}
	}
	return err
}
