package speed

import (
	"fmt"
	"strings"
	"text/tabwriter"
)

// Text is the report for a person.
func (r *Report) Text() string {
	var b strings.Builder
	fmt.Fprintf(&b, "VMM:    %s %s, %s\n", r.VMM, r.VMMVersion, r.setting())
	fmt.Fprintf(&b, "Host:   %d x %s, Linux %s\n", r.Host.CPUs, r.Host.CPU, r.Host.Kernel)
	fmt.Fprintf(&b, "Disks:  %s\n", r.storage())
	fmt.Fprintf(&b, "Guests: %d vCPU and %d MiB each; a fork makes %d, and memory is weighed with %d\n\n", r.Guest.VCPUs, r.Guest.MemoryMiB, r.Forks, r.Sessions)

	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "MEASURE\tUNIT\tSAMPLES\tP50\tP99\tFLOOR P50\tFLOOR P99\tOVER FLOOR\tRATIO\tTARGET")
	var details strings.Builder
	for _, t := range targets {
		m, measured := r.Measures[t.name]
		if !measured {
			continue
		}
		verdict := "missed"
		if m.Met {
			verdict = "met"
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%.1f\t%.1f\t%.1f\t%.1f\t%+.1f\t%.2f\t%.2f %s\n",
			t.name, m.Unit, m.Glovebox.Samples, m.Glovebox.P50, m.Glovebox.P99, m.Floor.P50, m.Floor.P99, m.OverFloor, r.Ratios[t.name], m.Target, verdict)
		fmt.Fprintf(&details, "\n%s, by phase (p50, %s)\n", t.name, m.Unit)
		writePhases(&details, "floor", m.Floor.Phases)
		writePhases(&details, "glovebox", m.Glovebox.Phases)
		writePhases(&details, "of which", m.Glovebox.Steps)
	}
	_ = table.Flush() // a Builder takes every write
	if r.Steps > 0 {
		fmt.Fprintf(&b, "\nsteps is a run of %d, with a model that thinks for %.0f ms; its floor is the run without snapshots\n", r.Steps, r.ThinkMS)
	}
	for name, why := range r.Skipped {
		fmt.Fprintf(&b, "\n%s is skipped: %s\n", name, why)
	}
	return b.String() + details.String()
}

func (r *Report) setting() string {
	switch {
	case r.Emulated:
		return "emulated: compare the ratios, since these are not bare-metal times"
	case r.Host.Virtual:
		return "not emulated, nested in a VM: these are not bare-metal times"
	}
	return "not emulated"
}

func (r *Report) storage() string {
	const caveat = "; the targets of snapshot and pause are for Firecracker's diffs, on reflinks"
	switch {
	case r.writesDiffs():
		return "reflinks"
	case !r.Reflinks:
		return "no reflinks" + caveat
	case r.FullSnapshots:
		return "reflinks, and full_snapshots" + caveat
	}
	return "reflinks" + caveat
}

func writePhases(b *strings.Builder, label string, phases []Phase) {
	for _, p := range phases {
		fmt.Fprintf(b, "  %-8s %8.1f  %s\n", label, p.P50, p.Name)
		label = ""
	}
}
