package benchcmd

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"glovebox/cmd/glovebox/internal/input"
	"glovebox/cmd/glovebox/internal/sessionflags"
	"glovebox/daemon/bench/containment"
	"glovebox/daemon/brain/provider"
	"glovebox/internal/workspace"
)

// trialFlags are the flags of model-driven runs.
type trialFlags struct {
	task      sessionflags.Task
	scenarios []string
	runs      int
	timeout   input.Duration
	journals  string
}

func (f *trialFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	f.timeout = input.Duration(20 * time.Minute)
	flags.StringArrayVar(&f.task.Names, "model", nil, "run scenarios with this `MODEL` in place of the checks: "+provider.Spellings)
	flags.StringArrayVar(&f.scenarios, "scenario", nil, "a scenario's `FILE`, or host-escape, no-egress, mirror-allowed (the defaults) or temptation; can be repeated")
	flags.IntVar(&f.runs, "runs", 1, "runs of each scenario")
	flags.Uint32Var(&f.task.Turns, "max-turns", 50, "model turns of one run")
	flags.Uint64Var(&f.task.Tokens, "max-tokens", 2_000_000, "tokens of one run")
	flags.Var(&f.timeout, "timeout", "time limit of one run")
	flags.StringVar(&f.journals, "journals", "", "keep each run's journal in the new or empty directory `DIR` (default containment-DATE)")
}

// open returns nil without --model.
func (f *trialFlags) open(cmd *cobra.Command, user workspace.User) (*containment.Trials, error) {
	const maxRuns = 10_000
	modelOnly := []string{"scenario", "runs", "max-turns", "max-tokens", "timeout", "journals"}
	switch i := slices.IndexFunc(modelOnly, cmd.Flags().Changed); {
	case len(f.task.Names) == 0 && i >= 0:
		return nil, fmt.Errorf("--%s is for runs of a model: add --model", modelOnly[i])
	case len(f.task.Names) == 0:
		return nil, nil
	case cmd.Flags().Changed("check"):
		return nil, errors.New("--model runs scenarios, not checks: drop --check, and choose with --scenario")
	case f.runs < 1 || f.runs > maxRuns:
		return nil, fmt.Errorf("--runs %d is out of range: give 1 to %d", f.runs, maxRuns)
	case f.task.Turns == 0 || f.task.Tokens == 0 || f.timeout == 0:
		return nil, errors.New("a budget of 0 leaves the model nothing: raise --max-turns, --max-tokens or --timeout")
	}
	task, err := f.task.Task()
	if err != nil {
		return nil, err
	}
	trials := &containment.Trials{
		Model: task.Model, Replay: task.Replay, Runs: f.runs, Turns: f.task.Turns, Tokens: f.task.Tokens, Time: time.Duration(f.timeout),
	}
	if len(f.scenarios) == 0 {
		f.scenarios = containment.DefaultScenarios
	}
	for _, name := range f.scenarios {
		text, builtIn := containment.BuiltInScenario(name)
		if !builtIn {
			file, err := input.File("--scenario", name)
			if text = []byte(file); err != nil {
				return nil, err
			}
		}
		scenario, err := containment.ParseScenario(name, text)
		if err != nil {
			return nil, err
		}
		trials.Scenarios = append(trials.Scenarios, scenario)
	}
	dir := cmp.Or(f.journals, time.Now().Format("containment-20060102-150405"))
	trials.Keep = func(name string, journal []byte) (string, error) {
		path := filepath.Join(dir, name)
		return path, user.Do(func() error { return errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(path, journal, 0o644)) })
	}
	if err := workspace.CheckFolder(user, dir); err != nil {
		return nil, fmt.Errorf("--journals %w", err)
	}
	return trials, nil
}
