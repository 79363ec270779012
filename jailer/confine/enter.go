package confine

import (
	"errors"
	"fmt"
	"os"
	"slices"

	seccomp "github.com/elastic/go-seccomp-bpf"
	"golang.org/x/sys/unix"
)

// runtimeCalls are what Go needs to run, and to use the files that it has. None
// takes a path. tgkill reaches no further than the pid namespace.
var runtimeCalls = []string{
	"read", "write", "futex", "epoll_pwait", "nanosleep", "sched_yield", "writev", "close", "fcntl", "fstat",
	"epoll_create1", "epoll_ctl", "eventfd2", "pipe2", "splice",
	"mmap", "munmap", "madvise", "getrandom", "clock_gettime", "sched_getaffinity",
	"rt_sigaction", "rt_sigprocmask", "rt_sigreturn", "sigaltstack", "restart_syscall",
	"clone", "getpid", "gettid", "tgkill", "exit", "exit_group",
}

// SocketCalls let a program use the sockets that it was handed.
var SocketCalls = []string{"accept4", "recvmsg", "sendmsg", "shutdown", "getsockname", "getpeername", "getsockopt", "setsockopt"}

// NetworkCalls also let it dial TCP. It cannot listen anew, or make any other kind of socket.
var NetworkCalls = append([]string{"socket", "connect"}, SocketCalls...)

// refusedArguments narrows allowed calls. A call is refused if it meets all the
// conditions of any one entry.
var refusedArguments = map[string][]seccomp.ArgumentConditions{
	"clone": {{{Argument: 0, Operation: seccomp.BitsNotSet, Value: unix.CLONE_THREAD}}},
	"socket": {
		{{Argument: 0, Operation: seccomp.NotEqual, Value: unix.AF_INET}, {Argument: 0, Operation: seccomp.NotEqual, Value: unix.AF_INET6}},
		{{Argument: 1, Operation: seccomp.NotEqual, Value: unix.SOCK_STREAM | unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC}},
		{{Argument: 2, Operation: seccomp.NotEqual, Value: 0}},
	},
}

// Enter is the first call of a program that Start runs. From then on every system
// call fails with EPERM but those of Go's runtime and calls. It returns the
// first count of Command.Files.
func Enter(count int, calls ...string) ([]*os.File, error) {
	if os.Getpid() != 1 && os.Getenv(unprivilegedVariable) == "" || os.Getuid() == 0 {
		return nil, errors.New("this program is started by glovebox, and not by hand")
	}
	// A core file would hold the program's secrets.
	if err := errors.Join(unix.Close(programFD), unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)); err != nil {
		return nil, err
	}
	// Each narrowed call has a filter to itself: after a call's conditions fail,
	// the library goes on to compare an argument with the next call's number.
	var policies []seccomp.Policy
	for name, refused := range refusedArguments {
		group := seccomp.SyscallGroup{Action: seccomp.ActionErrno}
		for _, conditions := range refused {
			group.NamesWithCondtions = append(group.NamesWithCondtions, seccomp.NameWithConditions{Name: name, Conditions: conditions})
		}
		policies = append(policies, seccomp.Policy{DefaultAction: seccomp.ActionAllow, Syscalls: []seccomp.SyscallGroup{group}})
	}
	allowed := seccomp.SyscallGroup{Action: seccomp.ActionAllow, Names: slices.Concat(runtimeCalls, calls)}
	for _, policy := range append(policies, seccomp.Policy{DefaultAction: seccomp.ActionErrno, Syscalls: []seccomp.SyscallGroup{allowed}}) {
		if err := seccomp.LoadFilter(seccomp.Filter{NoNewPrivs: os.Getpid() != 1, Flag: seccomp.FilterFlagTSync, Policy: policy}); err != nil {
			return nil, fmt.Errorf("filter system calls: %w", err)
		}
	}
	files := make([]*os.File, count)
	for i := range files {
		fd := programFD + 1 + i
		// Start left it blocking, and so out of the runtime's poller.
		if err := unix.SetNonblock(fd, true); err != nil {
			return nil, fmt.Errorf("take file %d: %w", i, err)
		}
		files[i] = os.NewFile(uintptr(fd), "inherited")
	}
	return files, nil
}
