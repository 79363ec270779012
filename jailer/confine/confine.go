// Package confine runs one of Glovebox's own static programs with nothing but
// the files that it is handed.
//
// Start gives it a uid and a cgroup, an empty root, its own pid, mount, IPC and
// UTS namespaces, no capabilities and no_new_privs. A filter cannot forbid the
// exec that follows it, so the program calls Enter before it reads any input.
// It stays in the caller's network namespace, where the filter decides what it
// may open, and it outlives the caller.
package confine

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"glovebox/jailer/cgroup"
	"glovebox/jailer/internal/process"
)

// programFD is the program's own file, by which it is run. Command.Files follow it.
const programFD = 3

// Open opens a program for Start, which then runs that file even if an upgrade
// has replaced it.
func Open(path string) (*os.File, error) {
	program, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if info, err := program.Stat(); err != nil || !info.Mode().IsRegular() || info.Mode()&0o001 == 0 {
		program.Close()
		return nil, fmt.Errorf("%s is not a program that other users may run (chmod 755)", path)
	}
	return program, nil
}

// OpenBeside is Open for a program that is installed beside this one.
func OpenBeside(name string) (*os.File, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	program, err := Open(filepath.Join(filepath.Dir(self), name))
	if err != nil {
		return nil, fmt.Errorf("%w: keep %s beside glovebox, as `make` leaves it", err, name)
	}
	return program, nil
}

// Command is a program to start.
type Command struct {
	// Program comes from Open.
	Program *os.File
	// Env is the whole environment.
	Env []string
	// UID is the gid too. No other process should have it.
	UID int
	// Cgroup may be zero, for the caller's own.
	Cgroup cgroup.Group
	// Output takes standard output and standard error.
	Output *os.File
	// Files are what Enter returns.
	Files []*os.File
}

// Process is a program that was started.
type Process struct {
	// Kill can be called at any time.
	Kill func()
	// Wait returns how it ended, and can be repeated.
	Wait func() error
}

// Start starts c, and collects it when it exits.
func Start(c Command) (started Process, err error) {
	if c.UID <= 0 {
		return started, fmt.Errorf("uid %d cannot run a confined program", c.UID)
	}
	done := make(chan error, 1)
	process.OnSpareThread(func() { done <- c.start(&started) })
	if err := <-done; err != nil {
		return Process{}, fmt.Errorf("start %s: %w", c.Program.Name(), err)
	}
	return started, nil
}

// unprivilegedVariable tells Enter that StartUnprivileged ran the program.
const unprivilegedVariable = "GLOVEBOX_UNPRIVILEGED"

// StartUnprivileged is Start for a caller that is not root. The program keeps the caller's uid and
// namespaces. So it is confined by the filter of Enter alone, under which it can
// open no file, socket or process, but can signal the caller.
func StartUnprivileged(c Command) (Process, error) {
	cmd := &exec.Cmd{
		Path: fmt.Sprint("/proc/self/fd/", programFD), Args: []string{filepath.Base(c.Program.Name())}, Env: append(c.Env, unprivilegedVariable+"=1"), Dir: "/",
		Stdout: c.Output, Stderr: c.Output, ExtraFiles: append([]*os.File{c.Program}, c.Files...), SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := cmd.Start(); err != nil {
		return Process{}, fmt.Errorf("start %s: %w", c.Program.Name(), err)
	}
	return Process{Kill: func() { _ = cmd.Process.Kill() }, Wait: sync.OnceValue(cmd.Wait)}, nil
}

// start changes the calling thread for good, and the child inherits that.
func (c Command) start(started *Process) error {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer null.Close()
	entry, err := c.Cgroup.Open()
	if err != nil {
		return err
	}
	defer entry.Close()
	name := filepath.Base(c.Program.Name())
	if err := enterLaunchRoot(name); err != nil {
		return err
	}
	if err := errors.Join(process.DropCapabilities(), unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)); err != nil {
		return fmt.Errorf("drop privileges: %w", err)
	}

	pid, pidfd := 0, -1
	attr := &syscall.ProcAttr{Env: c.Env, Sys: &syscall.SysProcAttr{
		Setsid: true, PidFD: &pidfd,
		Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS,
		Credential: &syscall.Credential{Uid: uint32(c.UID), Gid: uint32(c.UID)},
	}}
	for _, f := range append([]*os.File{null, c.Output, c.Output, c.Program}, c.Files...) {
		attr.Files = append(attr.Files, f.Fd())
	}
	err = entry.Around(attr.Sys, func() (err error) {
		pid, err = syscall.ForkExec("/"+name, []string{name}, attr)
		return err
	})
	runtime.KeepAlive(c)
	if pid <= 0 {
		return err
	}
	child, watchErr := process.New(pid, pidfd, true)
	if watchErr != nil {
		_ = unix.Kill(pid, unix.SIGKILL)
		_, _ = unix.Wait4(pid, nil, 0, nil)
		return watchErr
	}
	if err = errors.Join(err, emptyRoot(name)); err != nil {
		child.Kill()
	}
	started.Kill, started.Wait = child.Kill, sync.OnceValue(func() error {
		defer child.Close()
		status, err := child.Wait()
		if status != nil && status.Signaled() {
			return fmt.Errorf("%s was killed by %s", name, unix.SignalName(status.Signal()))
		} else if status != nil && *status != 0 {
			return fmt.Errorf("%s exited with status %d", name, status.ExitStatus())
		}
		return err
	})
	go started.Wait() //nolint:errcheck // the caller may ask for it
	return err
}

const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

// enterLaunchRoot gives the thread a root that holds only what the exec needs: a
// link to programFD, through a proc that shows a process nothing but itself.
func enterLaunchRoot(name string) error {
	for _, step := range []func() error{
		func() error { return unix.Unshare(unix.CLONE_NEWNS) },
		// This comes first, or the mounts below would appear on the host.
		func() error { return unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "") },
		// Any directory would do, and every host has this one.
		func() error { return unix.Mount("empty", "/proc", "tmpfs", inert, "mode=755") },
		func() error { return unix.Chdir("/proc") },
		func() error { return unix.Mkdir("proc", 0o755) },
		func() error {
			return unix.Mount("proc", "proc", "proc", unix.MS_RDONLY|inert, "hidepid=ptraceable,subset=pid")
		},
		func() error { return unix.Symlink(fmt.Sprint("/proc/self/fd/", programFD), name) },
		func() error { return unix.PivotRoot(".", ".") },
		func() error { return unix.Unmount(".", unix.MNT_DETACH) },
	} {
		if err := step(); err != nil {
			return fmt.Errorf("make an empty root: %w", err)
		}
	}
	return nil
}

// emptyRoot follows the exec. The child shares this thread's mount namespace.
func emptyRoot(name string) error {
	err := errors.Join(unix.Unmount("/proc", unix.MNT_DETACH), unix.Rmdir("/proc"), unix.Unlink("/"+name),
		unix.Mount("", "/", "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|inert, ""))
	if err != nil {
		return fmt.Errorf("empty the root: %w", err)
	}
	return nil
}
