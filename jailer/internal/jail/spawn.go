package jail

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"glovebox/jailer/internal/process"
)

// Command is a process to start inside a VM's cgroup and a session of its own,
// with an empty environment.
type Command struct {
	Argv  []string
	Dir   string
	Files []*os.File
	Sys   syscall.SysProcAttr
	// Before and After run on the thread that forks. The child inherits what
	// Before does to that thread, which saves a helper process.
	Before func() error
	After  func(pid int) error
}

// Spawn starts c. A child that it returns must be waited for, even with an error.
func (v *VM) Spawn(c *Command) (*process.Process, error) {
	type result struct {
		p   *process.Process
		err error
	}
	results := make(chan result, 1)
	process.OnSpareThread(func() {
		p, err := v.fork(c)
		results <- result{p, err}
		if v.Bare && p != nil {
			<-v.done // the parent-death signal follows this thread
		}
	})
	r := <-results
	return r.p, r.err
}

func (v *VM) fork(c *Command) (p *process.Process, err error) {
	pidfd := -1
	c.Sys.Setsid, c.Sys.PidFD = true, &pidfd
	if v.Bare {
		c.Sys.Pdeathsig = syscall.SIGKILL
	} else {
		c.Sys.Cloneflags |= unix.CLONE_NEWIPC | unix.CLONE_NEWUTS
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			return nil, fmt.Errorf("set no_new_privs: %w", err)
		}
	}
	entry, err := v.Cgroup.Open()
	if err != nil {
		return nil, err
	}
	defer entry.Close()
	if c.Before != nil {
		if err := c.Before(); err != nil {
			return nil, err
		}
	}
	attr := &syscall.ProcAttr{Dir: c.Dir, Env: []string{}, Sys: &c.Sys}
	for _, f := range c.Files {
		attr.Files = append(attr.Files, f.Fd())
	}
	var pid int
	err = entry.Around(&c.Sys, func() (err error) {
		if pid, err = syscall.ForkExec(c.Argv[0], c.Argv, attr); err != nil {
			return fmt.Errorf("run %s: %w", c.Argv[0], err)
		}
		return nil
	})
	runtime.KeepAlive(c.Files)
	if pid <= 0 {
		return nil, err
	}
	p, watchErr := process.New(pid, pidfd, true)
	if watchErr != nil {
		_ = unix.Kill(pid, unix.SIGKILL)
		_, _ = unix.Wait4(pid, nil, 0, nil)
		return nil, watchErr
	}
	if c.After != nil {
		err = errors.Join(err, c.After(pid))
	}
	return p, err
}

// EnterNetNS moves the calling thread.
func EnterNetNS(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := unix.Setns(int(f.Fd()), unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("enter the network namespace %s: %w", path, err)
	}
	return nil
}
