package harness

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// VMMs returns the pids of the processes in this host's jails.
func (h *Host) VMMs() []int {
	_, jailed := h.trail.processes()
	return slices.DeleteFunc(jailed, isGateway)
}

// Gateways returns the pids of this host's gateways.
func (h *Host) Gateways() []int {
	_, jailed := h.trail.processes()
	return slices.DeleteFunc(jailed, func(pid int) bool { return !isGateway(pid) })
}

// KillGateways ends this host's gateways with SIGKILL, and waits until they are gone.
func (h *Host) KillGateways() {
	h.t.Helper()
	killed := h.Gateways()
	for _, pid := range killed {
		h.check(syscall.Kill(pid, syscall.SIGKILL))
	}
	h.Eventually("the gateways to end", func() bool {
		return !slices.ContainsFunc(h.Gateways(), func(pid int) bool { return slices.Contains(killed, pid) })
	})
}

// Fronts returns the pids of this host's fronts.
func (h *Host) Fronts() []int {
	onHost, _ := h.trail.processes()
	return slices.DeleteFunc(onHost, func(pid int) bool { return !isFront(pid) })
}

func isFront(pid int) bool {
	return read("/proc", strconv.Itoa(pid), "cmdline") == "glovebox-front\x00"
}

func isGateway(pid int) bool {
	return strings.HasPrefix(read("/proc", strconv.Itoa(pid), "comm"), "glovebox-gate")
}

// Leftovers lists this host's processes, namespaces, mounts, cgroups, jails and
// session directories. It leaves out the processes in running, such as a daemon with
// its front, but not the namespaces that they hold.
//
// A namespace lives only by a process, a descriptor or a mount, so once those
// are gone it is too.
func (h *Host) Leftovers(running ...*Process) []string {
	var left []string
	add := func(kind string, names []string) {
		for _, name := range names {
			left = append(left, kind+" "+name)
		}
	}
	onHost, jailed := h.trail.processes()
	for _, pid := range append(onHost, jailed...) {
		if len(running) > 0 && isFront(pid) || h.trail.spares(pid) {
			continue
		}
		if !slices.ContainsFunc(running, func(p *Process) bool { return p.Cmd.Process.Pid == pid }) {
			left = append(left, describe(pid))
			continue
		}
		for _, fd := range glob("/proc", strconv.Itoa(pid), "fd", "*") {
			if target, _ := os.Readlink(fd); strings.HasPrefix(target, "net:[") && target != h.trail.hostNet {
				left = append(left, "namespace "+target+" held by "+describe(pid))
			}
		}
	}
	add("mount", slices.DeleteFunc(h.trail.hostMounts(), func(m string) bool { return slices.Contains(h.trail.mounts, m) }))
	add("cgroup", h.trail.cgroups())
	add("jail", h.trail.jailDirs())
	add("session directory", glob(h.StateDir, "sessions", "*"))
	return left
}

// AssertClean fails the test if there are Leftovers. With nothing running it
// allows no time, since a command must clean up before it exits.
func (h *Host) AssertClean(running ...*Process) {
	h.t.Helper()
	var grace time.Duration
	if len(running) > 0 {
		grace = StepTimeout() / 4
	}
	var left []string
	if !poll(grace, func() bool { left = h.Leftovers(running...); return left == nil }) {
		h.t.Errorf("left behind:\n  %s", strings.Join(left, "\n  "))
	}
}
