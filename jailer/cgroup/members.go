package cgroup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"glovebox/internal/wait"
	"glovebox/jailer/internal/hostfile"
	"glovebox/jailer/internal/process"
)

// pids leaves out this process, one of whose threads may be passing through.
func (c Group) pids() ([]int, error) {
	if c.Path == "" {
		return nil, nil
	}
	data, err := os.ReadFile(c.file("pids", "cgroup.procs"))
	if errors.Is(err, unix.ENODEV) {
		return nil, nil
	}
	var pids []int
	for _, field := range strings.Fields(string(data)) {
		if pid, _ := strconv.Atoi(field); pid > 0 && pid != os.Getpid() {
			pids = append(pids, pid)
		}
	}
	return pids, hostfile.IgnoreMissing(err)
}

// members returns handles for the caller to close. A pid counts only if it is
// still listed once its handle is open, since it could have been reused before.
func (c Group) members() (members []*process.Process, _ error) {
	pids, err := c.pids()
	if len(pids) == 0 {
		return nil, err
	}
	var opened []*process.Process
	for _, pid := range pids {
		if p, openErr := process.Open(pid); openErr == nil {
			opened = append(opened, p)
		} else if !errors.Is(openErr, unix.ESRCH) && !errors.Is(openErr, unix.EINVAL) && !errors.Is(openErr, unix.ENOENT) {
			err = openErr
		}
	}
	if err == nil {
		pids, err = c.pids()
	}
	for _, p := range opened {
		if err == nil && slices.Contains(pids, p.PID) {
			members = append(members, p)
		} else {
			p.Close()
		}
	}
	return members, err
}

var namespaceInit = regexp.MustCompile(`(?m)^NSpid:(\t\d+)+\t1$`)

// FindVMM returns the member that is the first process of a pid namespace, or
// nil. The others may be Firecracker's jailer and KVM's kernel threads.
func (c Group) FindVMM() (vmm *process.Process, _ error) {
	members, err := c.members()
	for _, p := range members {
		status, readErr := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID))
		if vmm == nil && namespaceInit.Match(status) {
			vmm = p
			continue
		}
		if !errors.Is(readErr, unix.ESRCH) {
			err = errors.Join(err, hostfile.IgnoreMissing(readErr))
		}
		p.Close()
	}
	if vmm != nil {
		return vmm, nil
	}
	return nil, err
}

// Destroy kills the members and removes the group. It can be repeated.
func (c Group) Destroy(ctx context.Context) error {
	err := wait.Poll(ctx, func() (bool, error) {
		if err := c.Kill(ctx); err != nil {
			return false, err
		}
		for _, base := range c.bases() {
			// A cgroup is busy while a member forks, and while its last threads exit.
			switch err := unix.Rmdir(filepath.Join(base, c.Path)); {
			case errors.Is(err, unix.EBUSY):
				return false, nil
			case hostfile.IgnoreMissing(err) != nil && !errors.Is(err, unix.ENODEV):
				return false, err
			}
		}
		return true, nil
	})
	if err != nil {
		return fmt.Errorf("empty and remove the cgroup %s: %w", c.Path, err)
	}
	// An empty v1 parent would keep whoever owns our own cgroup from removing it.
	for _, base := range c.bases() {
		for dir := filepath.Dir(c.Path); !c.Unified && dir != "."; dir = filepath.Dir(dir) {
			_ = unix.Rmdir(filepath.Join(base, dir))
		}
	}
	return nil
}

// Kill returns once the members are gone, and keeps the group.
func (c Group) Kill(ctx context.Context) error {
	members, err := c.members()
	for _, p := range members {
		p.Kill()
	}
	for _, p := range members {
		if err == nil {
			_, err = p.WaitContext(ctx)
		}
		p.Close()
	}
	return err
}
