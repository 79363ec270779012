package worker

import (
	"slices"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"glovebox/jailer/internal/process"
)

// Offsets in the kernel's seccomp_data.
const syscallAt, archAt, firstArgAt = 0, 4, 16

// x32Bit marks the calls of another ABI, whose numbers differ.
const x32Bit = 0x40000000

// filterSyscalls takes from every thread and child what no namespace confines, and
// the ways to a user namespace.
func filterSyscalls() error {
	allow := bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}
	fail := func(errno unix.Errno) bpf.Instruction {
		return bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(errno)}
	}
	on := func(call uint32, then ...bpf.Instruction) []bpf.Instruction {
		return append([]bpf.Instruction{bpf.JumpIf{Val: call, SkipFalse: uint8(len(then))}}, then...)
	}
	firstArg := bpf.LoadAbsolute{Off: firstArgAt, Size: 4}
	program := slices.Concat(
		[]bpf.Instruction{
			bpf.LoadAbsolute{Off: archAt, Size: 4}, bpf.JumpIf{Val: unix.AUDIT_ARCH_X86_64, SkipTrue: 1}, fail(unix.ENOSYS),
			bpf.LoadAbsolute{Off: syscallAt, Size: 4}, bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: x32Bit, SkipFalse: 1}, fail(unix.ENOSYS),
		},
		// These then return 0. mksquashfs 4.5 gives the root directory to whoever runs it, whatever it is told.
		on(unix.SYS_GETUID, fail(0)), on(unix.SYS_GETGID, fail(0)),
		on(unix.SYS_SOCKET, firstArg, bpf.JumpIf{Val: unix.AF_UNIX, SkipTrue: 1}, fail(unix.EPERM), allow),
		on(unix.SYS_CLONE, firstArg, bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: unix.CLONE_NEWUSER, SkipFalse: 1}, fail(unix.EPERM), allow),
	)
	// clone3's flags are out of a filter's sight, and its callers fall back to clone.
	for _, call := range []uint32{
		unix.SYS_CLONE3, unix.SYS_UNSHARE, unix.SYS_IO_URING_SETUP, unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN,
		unix.SYS_USERFAULTFD, unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY,
	} {
		program = append(program, on(call, fail(unix.ENOSYS))...)
	}
	// It runs on the main thread, and the filter brings no_new_privs to the others.
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	return process.Seccomp(unix.SECCOMP_FILTER_FLAG_TSYNC|unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH, append(program, allow))
}
