// Package cgroup makes, limits, enters and removes cgroups, on v1 and v2 hosts.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"glovebox/jailer/internal/hostfile"
)

const (
	cpuPeriod = 100_000 // microseconds
	// spareTasks covers a VMM's device threads and QEMU's pool of 64 for disk I/O.
	spareTasks = 128
)

// Group is one cgroup in each hierarchy. The zero value is none at all. Its JSON
// form is stored, for another process to find it by.
type Group struct {
	Unified bool `json:"unified,omitempty"`
	// Bases has, for each controller, the existing cgroup that Path is relative to.
	Bases map[string]string `json:"bases"`
	Path  string            `json:"path"`
}

func (c Group) file(controller, name string) string {
	return filepath.Join(c.Bases[controller], c.Path, name)
}

// Sibling names a group with the same parent.
func (c Group) Sibling(name string) Group {
	c.Path = filepath.Join(filepath.Dir(c.Path), name)
	return c
}

// bases lists each hierarchy once.
func (c Group) bases() []string { return slices.Compact(slices.Sorted(maps.Values(c.Bases))) }

// Create makes the group, with room for a VMM that has this many vCPUs.
func (c Group) Create(memory int64, vcpus int) error {
	for _, base := range c.bases() {
		if err := c.mkdir(base); err != nil {
			return fmt.Errorf("create a cgroup (this needs root and a writable cgroup file system): %w", err)
		}
	}
	// Half a CPU beyond the guest's own is for its devices.
	quota := vcpus*cpuPeriod + cpuPeriod/2
	var cpu, swap error
	if c.Unified {
		cpu = writeControl(c.file("cpu", "cpu.max"), fmt.Sprint(quota, cpuPeriod))
		swap = hostfile.IgnoreMissing(writeControl(c.file("memory", "memory.swap.max"), "0"))
	} else {
		// v1 refuses a quota above the parent's, which then is the tighter limit.
		if cpu = writeControl(c.file("cpu", "cpu.cfs_quota_us"), strconv.Itoa(quota)); errors.Is(cpu, unix.EINVAL) {
			cpu = nil
		}
		swap = hostfile.IgnoreMissing(writeControl(c.file("memory", "memory.swappiness"), "0"))
	}
	return errors.Join(cpu, swap, c.LimitMemory(memory), writeControl(c.file("pids", "pids.max"), strconv.Itoa(spareTasks+vcpus)))
}

func (c Group) mkdir(base string) (err error) {
	dir := filepath.Join(base, c.Path)
	if !c.Unified {
		// The end of another VM may remove the parent in between.
		for range 100 {
			if err = os.MkdirAll(dir, 0o755); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENODEV) && !errors.Is(err, fs.ErrExist) {
				break
			}
		}
		return err
	}
	for name := range strings.SplitSeq(c.Path, "/") {
		if err := delegate(base); err != nil {
			return err
		}
		base = filepath.Join(base, name)
		if err := os.Mkdir(base, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// delegate gives the children of a v2 cgroup the controllers. It looks first,
// because the write takes a lock that is global to the host.
func delegate(dir string) error {
	path := filepath.Join(dir, "cgroup.subtree_control")
	data, err := os.ReadFile(path)
	if err != nil || requireControllers(func(name string) bool { return slices.Contains(strings.Fields(string(data)), name) }) == nil {
		return err
	}
	if strings.HasSuffix(dir, delegatedCgroup) {
		if err := moveToLeaf(dir); err != nil {
			return err
		}
	}
	if err = writeControl(path, "+"+strings.Join(controllers, " +")); errors.Is(err, unix.EBUSY) {
		return fmt.Errorf("%w: move the processes of %s into a child cgroup, or run the container in the host's cgroup namespace", err, dir)
	}
	return err
}

// moveToLeaf moves a v2 cgroup's processes into a child, since it cannot have
// both processes and limited children. systemd does this itself only from v254.
func moveToLeaf(dir string) error {
	leaf := filepath.Join(dir, "main")
	pids, err := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
	err = errors.Join(err, os.MkdirAll(leaf, 0o755))
	for pid := range strings.FieldsSeq(string(pids)) {
		err = errors.Join(err, writeControl(filepath.Join(leaf, "cgroup.procs"), pid))
	}
	return err
}

// ThrottleMemory makes the kernel slow the cgroup down past bytes. v1 cannot.
func (c Group) ThrottleMemory(bytes int64) error {
	if !c.Unified {
		return nil
	}
	return writeControl(c.file("memory", "memory.high"), strconv.FormatInt(bytes, 10))
}

// LimitMemory makes the kernel kill a member past bytes.
func (c Group) LimitMemory(bytes int64) error {
	name := "memory.limit_in_bytes"
	if c.Unified {
		name = "memory.max"
	} else if c.Path == "" {
		return nil
	}
	return writeControl(c.file("memory", name), strconv.FormatInt(bytes, 10))
}

// OOMKilled reports whether it has.
func (c Group) OOMKilled() bool {
	name := "memory.oom_control"
	if c.Unified {
		name = "memory.events"
	} else if c.Path == "" {
		return false
	}
	data, _ := os.ReadFile(c.file("memory", name))
	_, count, found := strings.Cut(string(data), "\noom_kill ")
	return found && !strings.HasPrefix(count, "0")
}

func writeControl(path, value string) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = f.WriteString(value)
	return err
}
