package e2e

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"glovebox/daemon/bench/speed"
	"glovebox/test/harness"
)

// The targets are the benchmark's to judge, on a quiet host. This checks what it reports.
func TestBenchSpeedReportsEveryMeasure(t *testing.T) {
	harness.Long(t, "it runs the whole benchmark")
	t.Parallel()
	h := harness.NewWithReflinks(t)
	// The engine suite's shape, which is quick to save and has a template.
	config := h.WriteFile("config.yaml", "version: 1\ndefaults: {memory: 160MiB, disk: 64MiB}\n")
	var report speed.Report
	if err := json.Unmarshal([]byte(h.MustRun("bench", "speed", "--config", config, "--json", "--rounds", "1", "--sessions", "2", "--steps", "1")), &report); err != nil {
		t.Fatal(err)
	}
	if emulated := harness.VMM() == "qemu" || harness.Lab(); report.VMM != harness.VMM() || emulated && !report.Emulated || !report.Reflinks {
		t.Errorf("the VMM is %q, emulated is %t, and reflinks is %t", report.VMM, report.Emulated, report.Reflinks)
	}
	const prepare, journal, start, store = "prepare the guest", "journal the command", "start the VMM", "store the memory"
	for name, steps := range map[string][]string{
		"create_pooled": {prepare, journal}, "create": {start, prepare, journal}, "exec": {journal},
		"resume": {start, prepare, journal}, "fork": {start, prepare, journal}, "memory": nil, "growth": {start, prepare, journal},
		"snapshot": {store}, "pause": {store}, "rewind": {start, prepare, journal}, "steps": {store}, "memory_marginal": nil,
	} {
		m := report.Measures[name]
		if m.Floor.P50 <= 0 || m.Glovebox.P50 <= 0 || math.Abs(report.Ratios[name]-m.Glovebox.P50/m.Floor.P50) > 0.001 {
			t.Errorf("%s has the ratio %v, from %+v", name, report.Ratios[name], m)
		}
		for _, step := range steps {
			if !slices.ContainsFunc(m.Glovebox.Steps, func(p speed.Phase) bool { return p.Name == step }) {
				t.Errorf("%s lacks the step %q: %v", name, step, m.Glovebox.Steps)
			}
		}
	}
	wantNoSpeedBench(t, h)
}

func TestBenchSpeedCleansUpWhenInterrupted(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	p := h.Start("bench", "speed")
	p.WaitFor("create and resume")
	if second := h.Run("bench", "speed"); second.Code != 125 || !strings.Contains(second.Stderr, "another benchmark") {
		t.Errorf("a second run gave %v", second)
	}
	p.Signal(os.Interrupt)
	if result := p.Wait(); result.Code != 125 || !strings.Contains(result.Stderr, "interrupted") || result.Stdout != "" {
		t.Errorf("it ended with %v", result)
	}
	wantNoSpeedBench(t, h)
}

func wantNoSpeedBench(t *testing.T, h *harness.Host) {
	t.Helper()
	if left, _ := filepath.Glob(filepath.Join(h.StateDir, "bench-speed*")); len(left) > 0 {
		t.Errorf("the state directory holds %q", left)
	}
	h.AssertClean()
}
