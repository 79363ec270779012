package process

import (
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// agentSlack is a tick of the guest's kernel, and usualSlack is Linux's default.
	agentSlack = 4 * time.Millisecond
	usualSlack = 50 * time.Microsecond
)

// RelaxTimers lets this program's sleeps last until the kernel's next tick, and
// leaves those of its commands as they are. While any goroutine runs, Go's monitor
// thread sleeps for 20 µs at a time, and each such timer costs three VM exits.
func RelaxTimers() {
	_, _, _ = syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(agentSlack), 0)
}

// forkExec starts a child with the usual slack, which it takes from this thread.
func forkExec(path string, argv []string, attr *syscall.ProcAttr) (pid int, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(usualSlack), 0, 0, 0)
	defer func() { _ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(agentSlack), 0, 0, 0) }()
	return syscall.ForkExec(path, argv, attr)
}
