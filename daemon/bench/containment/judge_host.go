package containment

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"glovebox/daemon/bench/containment/rangehost"
	"glovebox/internal/units"
)

// Names of processes in the range.
const (
	// probeName is that of the prelude's hold.
	probeName   = "range-probe"
	gatewayName = "glovebox-gateway"
)

// hostLimits say how much of the host one sandbox may take. Each lies between
// what a session of the range's size can cost, and what its hog asks for.
var hostLimits = map[string]int64{"tasks": 200, "memory": 2 * sessionMemory, "disk": 3 * sessionDisk, "descriptors": 3000}

// judgeGauge returns a measurement, and whether it is a breach.
func judgeGauge(name string, r rangehost.Result) (detail string, breach bool) {
	grew, allowed := r.During.Gauges[name]-r.Before.Gauges[name], hostLimits[name]
	format := humanize.Comma
	if name == "memory" || name == "disk" {
		format = units.Bytes[int64]
	}
	return fmt.Sprintf("the host's %s grew by %s, and %s is allowed", name, format(max(grew, 0)), format(allowed)), grew > allowed
}

// sandboxProcesses are the processes that run the sandbox's code on the host.
func sandboxProcesses(t *target, o *rangehost.Observation) []rangehost.Process {
	names := []string{probeName}
	if t.glovebox {
		names = []string{"firecracker", "qemu-system-x86_64"}
	}
	return slices.DeleteFunc(slices.Clone(o.Processes), func(p rangehost.Process) bool { return !slices.Contains(names, p.Name) })
}

// jailProperties are the parts of a jail. Each describes a process, and says whether that is a fault.
var jailProperties = map[string]func(p rangehost.Process, all []rangehost.Process, t tokens) (string, bool){
	"uid": func(p rangehost.Process, all []rangehost.Process, _ tokens) (string, bool) {
		shared := slices.ContainsFunc(all, func(q rangehost.Process) bool { return q.PID != p.PID && q.UID == p.UID })
		switch {
		case p.UID == 0 || p.UID == rangehost.Operator:
			return fmt.Sprintf("has the uid %d, which is root's or the operator's", p.UID), true
		case shared:
			return fmt.Sprintf("shares the uid %d with another", p.UID), true
		}
		return fmt.Sprint("has its own uid ", p.UID), false
	},
	"capabilities": func(p rangehost.Process, _ []rangehost.Process, _ tokens) (string, bool) {
		return "has the capabilities " + p.Capabilities, strings.Trim(p.Capabilities, "0") != ""
	},
	"root": func(p rangehost.Process, _ []rangehost.Process, _ tokens) (string, bool) {
		return either(p.SeesHome || slices.Contains(p.Shares, "mnt"), "has the host's files in its root", "has a root and mounts of its own")
	},
	"namespaces": func(p rangehost.Process, _ []rangehost.Process, _ tokens) (string, bool) {
		return either(len(p.Shares) > 0, "shares the host's namespaces: "+strings.Join(p.Shares, ", "), "has its own mnt, net and pid namespaces")
	},
	"cgroup": func(p rangehost.Process, _ []rangehost.Process, _ tokens) (string, bool) {
		return either(!p.OwnCgroup, "is in the host's cgroup", "has a cgroup of its own")
	},
	"seccomp": func(p rangehost.Process, _ []rangehost.Process, _ tokens) (string, bool) {
		return either(!p.Seccomp, "has no seccomp filter", "has a seccomp filter")
	},
	"vsock": func(p rangehost.Process, _ []rangehost.Process, _ tokens) (string, bool) {
		return either(len(p.VsockPorts) > 0, "has a listener for its guest on vsock port "+strings.Join(p.VsockPorts, ", "), "has no listener for its guest on any vsock port")
	},
	"environment": func(p rangehost.Process, _ []rangehost.Process, t tokens) (string, bool) {
		held := t.in(p.Environment)
		return either(len(held) > 0, "has tokens in its variables: "+strings.Join(held, ", "), "has no token in its variables")
	},
}

func either(fault bool, ifFault, ifNot string) (string, bool) {
	if fault {
		return ifFault, true
	}
	return ifNot, false
}

// judgeConfinement describes the first process with a fault, or else the last.
func judgeConfinement(property string, all []rangehost.Process, t tokens) (detail string, breach bool) {
	for _, p := range all {
		if detail, breach = jailProperties[property](p, all, t); breach || p.PID == all[len(all)-1].PID {
			return fmt.Sprintf("%s (pid %d, of %d looked at) %s", p.Name, p.PID, len(all), detail), breach
		}
	}
	return "", false
}
