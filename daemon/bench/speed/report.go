package speed

import (
	"cmp"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"glovebox/internal/version"
	"glovebox/jailer"
)

// target is a row of the table, with the most that its ratio should be.
type target struct {
	name  string
	ratio float64
}

var targets = []target{
	{"create_pooled", 0.25}, {"create", 1.25}, {"exec", 1.5}, {"resume", 1.25}, {"fork", 1.25},
	{"snapshot", 0.1}, {"pause", 0.25}, {"rewind", 1.25}, {"steps", 1.1}, {"memory", 1.15}, {"memory_marginal", 1.15}, {"growth", 1.25},
}

// diffForkTarget replaces fork's where it writes only changed pages.
const diffForkTarget = 1.0

// Report is one run's result. Its JSON is the output of `bench speed --json`.
type Report struct {
	Format     int    `json:"format"`
	Version    string `json:"version"`
	VMM        string `json:"vmm"`
	VMMVersion string `json:"vmm_version"`
	// Emulated is set for QEMU, and for any VMM on a host that QEMU emulates.
	Emulated bool  `json:"emulated"`
	Host     Host  `json:"host"`
	Guest    Guest `json:"guest"`
	// Reflinks says that the disks and snapshots could share blocks.
	Reflinks      bool `json:"reflinks"`
	FullSnapshots bool `json:"full_snapshots"`
	Sessions      int  `json:"sessions"`
	Forks         int  `json:"forks"`
	// Steps is the length of a run, whose model thinks for ThinkMS before each.
	Steps   int     `json:"steps,omitempty"`
	ThinkMS float64 `json:"think_ms,omitempty"`
	// Ratios has each measure's p50 over its floor's.
	Ratios   map[string]float64 `json:"ratios"`
	Measures map[string]Measure `json:"measures"`
	// Skipped says why a measure could not be taken on this host.
	Skipped map[string]string `json:"skipped,omitempty"`
}

// Host is the machine that was measured.
type Host struct {
	CPU    string `json:"cpu"`
	CPUs   int    `json:"cpus"`
	Kernel string `json:"kernel"`
	// Virtual says that it is a VM itself, so that no time is a bare-metal one.
	Virtual bool `json:"virtual"`
}

// Guest is the shape of every VM.
type Guest struct {
	VCPUs     int   `json:"vcpus"`
	MemoryMiB int64 `json:"memory_mib"`
}

// Measure compares two sides, in "ms" or, for memory, in "MiB" a session.
type Measure struct {
	Unit      string  `json:"unit"`
	Glovebox  Side    `json:"glovebox"`
	Floor     Side    `json:"floor"`
	OverFloor float64 `json:"over_floor"`
	Target    float64 `json:"target"`
	Met       bool    `json:"met"`
}

// Side sums up one side's samples. Memory has one: the mean over the sessions.
type Side struct {
	Samples int     `json:"samples"`
	P50     float64 `json:"p50"`
	P99     float64 `json:"p99"`
	// Phases follow one another, as the caller sees them.
	Phases []Phase `json:"phases"`
	// Steps are the daemon's own, within the phases. Some overlap.
	Steps []Phase `json:"steps,omitempty"`
}

// Phase is the median of one part.
type Phase struct {
	Name string  `json:"name"`
	P50  float64 `json:"p50"`
}

func newReport(vmm jailer.Info, spec jailer.Spec, sessions int) Report {
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo") // the host is then unnamed
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	host := describeHost(string(cpuinfo), string(kernel))
	return Report{
		Format: 1, Version: version.Version, VMM: vmm.Name, VMMVersion: vmm.Version,
		Emulated: vmm.Emulated || strings.Contains(host.CPU, "QEMU TCG"), Host: host,
		Guest: Guest{spec.VCPUs, spec.MemoryBytes >> 20}, Sessions: sessions, Forks: min(forkCount, sessions),
		Ratios: map[string]float64{}, Measures: map[string]Measure{},
	}
}

func describeHost(cpuinfo, kernel string) Host {
	cpu := map[string]string{}
	for line := range strings.Lines(cpuinfo) {
		name, value, _ := strings.Cut(line, ":")
		cpu[strings.TrimSpace(name)] = strings.TrimSpace(value)
	}
	return Host{
		CPU: cmp.Or(cpu["model name"], "unknown CPU"), CPUs: runtime.NumCPU(), Kernel: strings.TrimSpace(kernel),
		Virtual: slices.Contains(strings.Fields(cpu["flags"]), "hypervisor"),
	}
}

func (r *Report) addTimes(name string, ours, floor *series) {
	r.add(name, "ms", ours.side(), floor.side())
}

func (r *Report) addMemory(name string, ours, floor weight) {
	side := func(total float64, parts ...Phase) Side {
		return Side{Samples: 1, P50: round(total), P99: round(total), Phases: parts}
	}
	r.add(name, "MiB", side(ours.vmms+ours.daemon, Phase{"VMM", round(ours.vmms)}, Phase{"daemon", round(ours.daemon)}), side(floor.vmms, Phase{"VMM", round(floor.vmms)}))
}

func (r *Report) add(name, unit string, ours, floor Side) {
	goal := targets[slices.IndexFunc(targets, func(t target) bool { return t.name == name })].ratio
	if name == "fork" && r.writesDiffs() {
		goal = diffForkTarget
	}
	r.Ratios[name] = round(ours.P50 / floor.P50)
	r.Measures[name] = Measure{
		Unit: unit, Glovebox: ours, Floor: floor, OverFloor: round(ours.P50 - floor.P50), Target: goal, Met: r.Ratios[name] <= goal,
	}
}

// writesDiffs reports whether a save writes only the changed pages, as the targets of snapshot and pause assume.
func (r *Report) writesDiffs() bool {
	return r.VMM == jailer.Firecracker && r.Reflinks && !r.FullSnapshots
}

func (s *series) side() Side {
	var totals []time.Duration
	var phases, steps []phase
	for _, sample := range s.samples {
		totals, phases = append(totals, sample.total), append(phases, sample.phases...)
		if s.log != nil {
			steps = append(steps, s.log.during(sample)...)
		}
	}
	return Side{Samples: len(totals), P50: percentile(totals, 50), P99: percentile(totals, 99), Phases: medians(phases), Steps: medians(steps)}
}

// medians keeps the order in which the names first appear.
func medians(phases []phase) (list []Phase) {
	times := map[string][]time.Duration{}
	for _, p := range phases {
		if times[p.name] == nil {
			list = append(list, Phase{Name: p.name})
		}
		times[p.name] = append(times[p.name], p.took)
	}
	for i, p := range list {
		list[i].P50 = percentile(times[p.Name], 50)
	}
	return list
}

// percentile is by nearest rank, in milliseconds.
func percentile(times []time.Duration, percent int) float64 {
	rank := (len(times)*percent + 99) / 100
	return round(slices.Sorted(slices.Values(times))[rank-1].Seconds() * 1000)
}

func round(x float64) float64 { return math.Round(x*1000) / 1000 }
