package process

import (
	"errors"
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// reaper waits for every child of this program, the orphans that PID 1 inherits
// included. Nothing else in the program may wait for a child.
type reaper struct {
	// mu is held across a fork, a wait and a signal, so that no exit is missed and
	// no signal reaches a reused pid.
	mu       sync.Mutex
	children map[int]*child
}

type child struct {
	pid   int
	ended chan syscall.WaitStatus
}

var theReaper = sync.OnceValue(func() *reaper {
	r := &reaper{children: map[int]*child{}}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGCHLD)
	go func() {
		for range signals {
			for r.reap() {
			}
		}
	}()
	return r
})

func (r *reaper) reap() (more bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var status syscall.WaitStatus
	pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
	if c := r.children[pid]; c != nil {
		delete(r.children, pid)
		c.ended <- status
	}
	return pid > 0 || errors.Is(err, syscall.EINTR)
}

func (r *reaper) start(path string, argv []string, attr *syscall.ProcAttr) (*child, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	pid, err := forkExec(path, argv, attr)
	if err != nil {
		return nil, err
	}
	c := &child{pid: pid, ended: make(chan syscall.WaitStatus, 1)}
	r.children[pid] = c
	return c, nil
}

// signal reaches c, or with group its process group, and reports whether c still ran.
func (r *reaper) signal(c *child, sig syscall.Signal, group bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.children[c.pid] != c {
		return false
	}
	pid := c.pid
	if group {
		pid = -pid
	}
	return syscall.Kill(pid, sig) == nil
}
