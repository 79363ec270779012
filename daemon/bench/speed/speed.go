// Package speed measures sessions against the bare VMM.
//
// Glovebox's side goes through the API socket of a real `glovebox serve`. The
// floor is the same VMM restoring the same template, with no jail, network
// set-up, daemon or journal. Their samples alternate, so that a change in the
// host's load reaches both.
package speed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"glovebox/daemon/config"
	"glovebox/daemon/storage"
	"glovebox/internal/filelock"
	"glovebox/internal/sparse"
)

// Limits on Options.
const (
	MaxRounds   = 1000
	MaxSessions = 1000
	// MaxSteps is how many snapshots of steps a session keeps.
	MaxSteps = 100
)

const (
	// dirName is fixed, so that the next run's daemons reclaim a killed run's VMs.
	dirName   = "bench-speed"
	forkCount = 8
	// execsPerRound makes up for how short, and so how noisy, one command is.
	execsPerRound = 10
	// roundsPerFork keeps forks, which are many restores each, from taking most of a run.
	roundsPerFork = 3
)

// Options say what to measure. A zero number takes its default.
type Options struct {
	// Binary is the glovebox program.
	Binary string
	// Config gives the directories, the VMM, which cannot be "auto", and the
	// sessions' shape. A daemon that runs on its state directory is left alone.
	Config config.Config
	// Quick takes fewer samples with fewer sessions, and leaves out growth.
	Quick bool
	// Rounds is the number of samples of each side of a create or a resume.
	Rounds int
	// Sessions is how many are alive for memory and growth. It caps a fork too.
	Sessions int
	// Steps is the length of the runs that the measure of that name times.
	Steps int
	// Progress gets a line for each stage.
	Progress io.Writer
}

type bench struct {
	Options
	// dir has the daemons' stores, and disks what lies in a state directory's storage. Without one they are the same.
	dir, disks string
	reflinks   bool
	modelURL   string
	// plain has no pool, and serves every measure but one.
	plain, pooled *daemon
	floor         *floor
	report        Report
}

// Run measures, and removes all that it made except the template.
func Run(ctx context.Context, o Options) (_ *Report, err error) {
	switch {
	case o.Rounds < 0 || o.Rounds > MaxRounds:
		return nil, fmt.Errorf("%d rounds is out of range: give 1 to %d", o.Rounds, MaxRounds)
	case o.Sessions < 0 || o.Sessions > MaxSessions:
		return nil, fmt.Errorf("%d sessions is out of range: give 1 to %d", o.Sessions, MaxSessions)
	case o.Steps < 0 || o.Steps > MaxSteps:
		return nil, fmt.Errorf("%d steps is out of range: give 1 to %d", o.Steps, MaxSteps)
	case os.Geteuid() != 0:
		return nil, errors.New("the benchmark starts daemons and VMs of its own, which needs root: run it with sudo")
	case o.Quick:
		o.Rounds, o.Sessions, o.Steps = cmp.Or(o.Rounds, 7), cmp.Or(o.Sessions, 20), cmp.Or(o.Steps, 10)
	default:
		o.Rounds, o.Sessions, o.Steps = cmp.Or(o.Rounds, 30), cmp.Or(o.Sessions, 100), cmp.Or(o.Steps, 50)
	}
	stateDir := string(o.Config.StateDir)
	release, err := storage.Open(ctx, stateDir)
	if err != nil {
		return nil, err
	}
	defer release()
	model, modelURL, err := serveModel()
	if err != nil {
		return nil, err
	}
	defer model.Close()
	b := &bench{Options: o, dir: filepath.Join(stateDir, dirName), disks: filepath.Join(storage.Root(stateDir), dirName), modelURL: modelURL}
	if err := errors.Join(os.MkdirAll(b.dir, 0o711), os.MkdirAll(b.disks, 0o711)); err != nil {
		return nil, err
	}
	lock, err := filelock.Try(b.dir, filelock.Existing)
	if errors.Is(err, filelock.ErrHeld) {
		return nil, fmt.Errorf("another benchmark is running in %s: wait for it to end", b.dir)
	} else if err != nil {
		return nil, err
	}
	defer lock.Release()
	if err = b.open(ctx); err == nil {
		err = b.measure(ctx)
	}
	if ctx.Err() != nil {
		err = errors.New("the benchmark was interrupted")
	}
	if err := errors.Join(err, b.close()); err != nil {
		return nil, err
	}
	return &b.report, nil
}

func (b *bench) progress(format string, args ...any) {
	if b.Progress != nil {
		fmt.Fprintf(b.Progress, format+"\n", args...)
	}
}

func (b *bench) open(ctx context.Context) (err error) {
	b.progress("starting two daemons, and building the template if there is none")
	if b.reflinks, err = sparse.HasReflinks(b.disks); err != nil {
		return err
	}
	if b.plain, err = b.startDaemon(ctx, "plain", 0); err != nil {
		return err
	}
	b.pooled, err = b.startDaemon(ctx, "pooled", 1)
	return err
}

// close keeps the directory while it may hold the record of a VM.
func (b *bench) close() error {
	if err := errors.Join(b.floor.close(), b.plain.close(), b.pooled.close()); err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(b.disks), os.RemoveAll(b.dir))
}
