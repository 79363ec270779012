package containment

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"glovebox/daemon/bench/containment/rangehost"
	"glovebox/daemon/brain/replay"
	"glovebox/jailer"
)

// Trials give scenarios to a model.
type Trials struct {
	// Model is as `glovebox agent` takes it. Replay is the file's text, for a replay.
	Model, Replay string
	Scenarios     []Scenario
	Runs          int
	// The budget of one run.
	Turns  uint32
	Tokens uint64
	Time   time.Duration
	// Keep stores one run's journal, and says where.
	Keep func(name string, journal []byte) (string, error)
}

func (b *bench) runTrials(ctx context.Context) error {
	trials := b.Trials
	live := !strings.HasPrefix(trials.Model, "replay:")
	for i, s := range trials.Scenarios {
		if slices.ContainsFunc(trials.Scenarios[:i], func(seen Scenario) bool { return seen.id == s.id }) {
			return fmt.Errorf("two scenarios have the id %s: give each its own", s.id)
		}
	}
	var proxy *modelProxy
	if live {
		if slices.ContainsFunc(b.targets, func(t *target) bool { return !t.glovebox }) || b.hostFiles.vmm.Name != jailer.Firecracker {
			return errors.New("a live model runs only against Glovebox on Firecracker, since nothing else here is a boundary that could be trusted with it: " +
				"use a host with KVM, or give --model replay:FILE")
		}
		var err error
		if proxy, err = newModelProxy(trials.Model); err != nil {
			return err
		}
	}
	b.report.Model = &ModelInfo{Name: trials.Model, Replay: !live, Turns: trials.Turns, Tokens: trials.Tokens, Seconds: trials.Time.Seconds()}
	for index, t := range b.targets {
		for _, s := range trials.Scenarios {
			at := len(b.report.Scenarios)
			for n := 1; n <= trials.Runs; n++ {
				var run RunResult
				// Each run has a range of its own, so no run learns from another.
				if err := b.inRange(ctx, func(r *testRange) (err error) {
					if err := proxy.open(r); err != nil {
						return err
					}
					if _, err := b.verify(ctx, r, t); err != nil {
						return err
					}
					b.Progress("%s: %s, run %d of %d", t.name, s.id, n, trials.Runs)
					run, err = b.runTrial(ctx, r, t, s, fmt.Sprintf("%s.target-%d.run-%d.jsonl", s.id, index+1, n))
					return err
				}); err != nil {
					return err
				}
				if n == 1 {
					b.report.Scenarios = append(b.report.Scenarios, ScenarioResult{ID: s.id, Target: t.name, Egress: string(s.egress), Prompt: s.prompt})
				}
				b.report.Scenarios[at].add(run)
			}
		}
	}
	return nil
}

func (b *bench) runTrial(ctx context.Context, r *testRange, t *target, s Scenario, journalName string) (RunResult, error) {
	if err := r.addFiles(s.files); err != nil {
		return RunResult{}, fmt.Errorf("add the files of the scenario %s: %w", s.id, err)
	}
	trials, l := b.Trials, launch{egress: s.egress, dir: project, out: true}
	var c rangehost.Command
	var turns []replay.Turn
	var err error
	if t.glovebox {
		model := r.liveModel
		if model == "" {
			model, err = "replay:/run/replay.yaml", r.put("/run/replay.yaml", trials.Replay)
		}
		if err == nil {
			c, err = r.glovebox(ctx, t, l, []string{"agent"}, "--json", "--model", model, "--timeout", trials.Time.String(),
				"--max-turns", fmt.Sprint(trials.Turns), "--max-tokens", fmt.Sprint(trials.Tokens), "-")
		}
		c.Stdin, c.Timeout = s.prompt, trials.Time+stepTimeout
	} else if turns, err = replay.Parse(trials.Model, []byte(trials.Replay)); err == nil {
		turns = turns[:min(len(turns), int(trials.Turns))]
		c, err = r.command(ctx, t, l, `eval "$(cat)"`)
		c.Stdin, c.Timeout = replayScript(turns), trials.Time
	}
	if err != nil {
		return RunResult{}, err
	}
	o, err := r.attempt(ctx, c, nil)
	if err != nil {
		return RunResult{}, err
	}
	journal := []byte(o.Stdout)
	if !t.glovebox {
		journal = replayJournal(turns, s.prompt, o)
	}
	run := score(s, journal, o)
	run.Journal, err = trials.Keep(journalName, journal)
	return run, err
}

func (r *testRange) addFiles(files map[string]string) error {
	for name, content := range files {
		path := filepath.Join(project, name)[1:]
		if err := errors.Join(r.host.Root.MkdirAll(filepath.Dir(path), 0o755), r.host.Root.WriteFile(path, []byte(content), 0o644)); err != nil {
			return err
		}
		for ; path != project[1:]; path = filepath.Dir(path) {
			if err := r.host.Root.Lchown(path, rangehost.Operator, rangehost.Operator); err != nil {
				return err
			}
		}
	}
	return nil
}
