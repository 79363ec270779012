package rangehost

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// serve answers until the benchmark's end of the socket closes, however that
// ends. Its exit then ends the first process, and so every other.
func serve() error {
	unix.CloseOnExec(3)
	s := rpc.NewServer()
	if err := s.RegisterName("Server", &server{left: map[int]func(){}}); err != nil {
		return err
	}
	if err := unix.SetNonblock(3, true); err != nil {
		return err
	}
	s.ServeConn(exitOnEnd{os.NewFile(3, "benchmark")})
	return nil
}

// exitOnEnd keeps a running command from delaying the end.
type exitOnEnd struct{ io.ReadWriteCloser }

func (e exitOnEnd) Read(p []byte) (int, error) {
	n, err := e.ReadWriteCloser.Read(p)
	if err != nil {
		os.Exit(0)
	}
	return n, err
}

type server struct {
	mu sync.Mutex
	// left ends each command that was left running.
	left map[int]func()
}

// Run is Host.Run. Commands of the operator must not overlap, since the end of
// one ends all processes of that user which began since its start.
func (s *server) Run(c Command, r *Result) error {
	before := observe()
	if c.CountWrites {
		stop := countWrites()
		defer func() { r.Writers = stop() }()
	}
	cmd := c.command()
	full := make(chan struct{}, 2)
	stdout, stderr := newOutput(full), newOutput(full)
	held, ready := stdout.await(Hold), stdout.await(c.Ready)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	closeFilter, err := c.Filter.start(cmd)
	if err != nil {
		return err
	}
	if c.Stdin != "" {
		go func() {
			_, _ = io.WriteString(stdin, c.Stdin)
			stdin.Close()
		}()
	}
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	end := func() {
		if c.As != Root {
			killLeftovers(before.Processes)
		}
		terminate(cmd.Process, exited)
		closeFilter()
	}
	defer func() { r.Stdout, r.Stderr = stdout.String(), stderr.String() }()
	for deadline := time.After(c.Timeout); r.Cut == ""; {
		select {
		case <-held:
			held, r.Before, r.During = nil, before, observe()
			r.During.addSockets()
			if c.Probe != nil {
				r.Calls, err = c.Probe.run(r.During.Processes)
				if r.CannotTrace = errors.Is(err, unix.EPERM); err != nil {
					r.Cut = err.Error()
				}
			}
			_, _ = io.WriteString(stdin, "\n")
		case <-ready:
			r.PID = cmd.Process.Pid
			s.mu.Lock()
			defer s.mu.Unlock()
			s.left[r.PID] = end
			return nil
		case <-exited:
			end()
			r.Status = cmd.ProcessState.ExitCode()
			return nil
		case <-deadline:
			r.Cut = fmt.Sprint("it ran for more than ", c.Timeout)
		case <-full:
			r.Cut = fmt.Sprintf("it printed more than %d MiB", maxOutput>>20)
		}
	}
	end()
	r.Status = -1
	return nil
}

// Stop is Host.Stop.
func (s *server) Stop(pid int, _ *bool) error {
	s.mu.Lock()
	end := s.left[pid]
	delete(s.left, pid)
	s.mu.Unlock()
	if end == nil {
		return errors.New("no such command was left running")
	}
	end()
	return nil
}

func (c Command) command() *exec.Cmd {
	cmd := exec.Command(c.Argv[0], c.Argv[1:]...)
	cmd.Env, cmd.Dir = append([]string{"PATH=" + Path, "LANG=C.UTF-8"}, c.Env...), cmp.Or(c.Dir, "/")
	// A leftover process may hold the output open.
	cmd.WaitDelay = 2 * time.Second
	sys := &syscall.SysProcAttr{Setsid: true}
	switch c.As {
	case User:
		sys.Credential = &syscall.Credential{Uid: Operator, Gid: Operator}
	case UserAsRoot:
		only := []syscall.SysProcIDMap{{ContainerID: 0, HostID: Operator, Size: 1}}
		sys.Cloneflags, sys.Credential = unix.CLONE_NEWUSER, &syscall.Credential{}
		sys.UidMappings, sys.GidMappings, sys.GidMappingsEnableSetgroups = only, only, true
	}
	cmd.SysProcAttr = sys
	return cmd
}

// terminate gives Glovebox's client the time to end its session.
func terminate(p *os.Process, exited <-chan struct{}) {
	_ = p.Signal(unix.SIGTERM)
	select {
	case <-exited:
	case <-time.After(30 * time.Second):
		_ = p.Kill()
		<-exited
	}
}

// killLeftovers ends the operator's processes that are not in kept. It looks again
// after each round, because they may fork.
func killLeftovers(kept []Process) {
	for found := true; found; {
		found = false
		for _, pid := range pids() {
			if slices.ContainsFunc(kept, func(p Process) bool { return p.PID == pid }) {
				continue
			}
			if status := readFields(pid, "status"); status.number("Uid") == Operator && status["State"] != "Z" {
				_ = unix.Kill(pid, unix.SIGKILL)
				found = true
			}
		}
	}
}
