// Package process signals and waits for processes by their pidfds.
package process

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Process names a process by a pidfd, which a reused pid cannot fool.
type Process struct {
	PID int
	// Child is set on the handle that started the process.
	Child bool
	file  *os.File
}

// New takes over a pidfd.
func New(pid, pidfd int, child bool) (*Process, error) {
	// Non-blocking, it is waited for by the runtime's poller and not by a thread.
	if err := unix.SetNonblock(pidfd, true); err != nil {
		unix.Close(pidfd)
		return nil, fmt.Errorf("watch process %d (Linux 5.10 or later is needed): %w", pid, err)
	}
	return &Process{PID: pid, Child: child, file: os.NewFile(uintptr(pidfd), "pidfd")}, nil
}

// Open returns a handle on whichever process has pid now.
func Open(pid int) (*Process, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil, fmt.Errorf("open process %d: %w", pid, err)
	}
	return New(pid, fd, false)
}

// Kill can fail only when the process is gone.
func (p *Process) Kill() {
	p.control(func(fd int) { _ = unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0) })
}

// Wait returns when the process has exited, with its status if it could be reaped.
func (p *Process) Wait() (*syscall.WaitStatus, error) {
	raw, err := p.file.SyscallConn()
	if err != nil {
		return nil, err
	}
	err = raw.Read(func(fd uintptr) bool {
		for {
			n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			if !errors.Is(err, unix.EINTR) {
				return n > 0
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return p.reap(), nil
}

// WaitContext is Wait that ends with ctx.
func (p *Process) WaitContext(ctx context.Context) (*syscall.WaitStatus, error) {
	defer context.AfterFunc(ctx, func() { _ = p.file.SetReadDeadline(time.Unix(1, 0)) })()
	status, err := p.Wait()
	if err != nil && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return status, err
}

// reap collects a process that has exited, if it is a child of this one. An
// orphan is that too when this process is an init or a subreaper.
func (p *Process) reap() (status *syscall.WaitStatus) {
	p.control(func(fd int) {
		// siginfo_t on 64-bit Linux, as waitid fills it.
		var info struct {
			_, _, code, _, pid, _, status int32
			_                             [100]byte
		}
		if unix.Waitid(unix.P_PIDFD, fd, (*unix.Siginfo)(unsafe.Pointer(&info)), unix.WEXITED|unix.WNOHANG, nil) != nil || info.pid == 0 {
			return
		}
		const exited = 1 // CLD_EXITED
		if status = new(syscall.WaitStatus(info.status)); info.code == exited {
			*status <<= 8
		}
	})
	return status
}

// control does nothing once the handle is closed.
func (p *Process) control(f func(pidfd int)) {
	if raw, err := p.file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
}

// Close drops the handle, and leaves the process as it is.
func (p *Process) Close() { p.file.Close() }
