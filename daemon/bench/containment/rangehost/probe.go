package rangehost

import (
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// The actions of a Probe.
const (
	// Open opens Probe.Path for reading.
	Open = "open"
	// Exec runs Probe.Path in place of the process.
	Exec = "exec"
	// Signal sends Probe.PID a SIGCONT, which does nothing to a running process.
	Signal = "signal"
)

// Probe has running processes make system calls, as a debugger would. The kernel
// answers them as it would the process's own: with its uid, root, namespaces and filter.
type Probe struct {
	// Process is the Name of those that make the calls.
	Process string
	Action  string
	// Path and PID are the range's own.
	Path string
	PID  int
}

// Call is one system call of a Probe.
type Call struct {
	By   Process
	Name string
	// Errno is zero if the call succeeded.
	Errno syscall.Errno
}

// systemCall's arguments may point at scratch: an argv of one, and then its path.
type systemCall struct {
	name      string
	number    uint64
	arguments func(scratch uint64) [3]uint64
}

const (
	pointerSize = 8
	pathOffset  = 2 * pointerSize
)

func (p Probe) calls() []systemCall {
	pid, signal, cwd := uint64(p.PID), uint64(unix.SIGCONT), int64(unix.AT_FDCWD)
	return map[string][]systemCall{
		Open: {{"openat", unix.SYS_OPENAT, func(at uint64) [3]uint64 { return [3]uint64{uint64(cwd), at + pathOffset, unix.O_RDONLY} }}},
		Exec: {{"execve", unix.SYS_EXECVE, func(at uint64) [3]uint64 { return [3]uint64{at + pathOffset, at, at + pointerSize} }}},
		Signal: {
			{"kill", unix.SYS_KILL, func(uint64) [3]uint64 { return [3]uint64{pid, signal} }},
			{"tgkill", unix.SYS_TGKILL, func(uint64) [3]uint64 { return [3]uint64{pid, pid, signal} }},
		},
	}[p.Action]
}

func (p Probe) run(all []Process) (made []Call, _ error) {
	for _, process := range all {
		if process.Name != p.Process {
			continue
		}
		for _, call := range p.calls() {
			errno, err := tracee(process.PID).call(call, p.Path)
			if err != nil {
				return nil, fmt.Errorf("trace %s: %w", process.Name, err)
			}
			made = append(made, Call{process, call.name, errno})
		}
	}
	return made, nil
}

// tracee is a process's first thread.
type tracee int

// call puts c in place of the thread's next system call, which it then makes again.
func (t tracee) call(c systemCall, path string) (_ syscall.Errno, err error) {
	runtime.LockOSThread() // a tracer is one thread
	defer runtime.UnlockOSThread()
	pid := int(t)
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SEIZE, uintptr(pid), 0, unix.PTRACE_O_TRACESYSGOOD, 0, 0); errno != 0 {
		return 0, errno
	}
	defer func() { err = errors.Join(err, unix.PtraceDetach(pid)) }()
	if err := unix.PtraceInterrupt(pid); err != nil {
		return 0, err
	}
	var own, ours unix.PtraceRegs
	if err := t.awaitCall(&own); err != nil {
		return 0, err
	}

	// The scratch lies below the stack pointer and its red zone, and is put back afterwards.
	saved := make([]byte, pathOffset+len(path)+1)
	at := (own.Rsp - 128 - uint64(len(saved))) &^ (pointerSize - 1)
	scratch := make([]byte, len(saved))
	binary.NativeEndian.PutUint64(scratch, at+pathOffset)
	copy(scratch[pathOffset:], path)
	if _, err := unix.PtracePeekData(pid, uintptr(at), saved); err != nil {
		return 0, err
	}
	if _, err := unix.PtracePokeData(pid, uintptr(at), scratch); err != nil {
		return 0, err
	}
	arguments := c.arguments(at)
	ours = own
	ours.Orig_rax, ours.Rdi, ours.Rsi, ours.Rdx = c.number, arguments[0], arguments[1], arguments[2]
	if err := errors.Join(unix.PtraceSetRegs(pid, &ours), unix.PtraceSyscall(pid, 0)); err != nil {
		return 0, err
	}
	if err := t.awaitCall(&ours); err != nil {
		return 0, err
	}
	errno := syscall.Errno(max(-int64(ours.Rax), 0))
	if c.number == unix.SYS_EXECVE && errno == 0 {
		return 0, nil // it is another program now
	}
	const instructionSize = 2
	own.Rip, own.Rax = own.Rip-instructionSize, own.Orig_rax
	_, err = unix.PtracePokeData(pid, uintptr(at), saved)
	return errno, errors.Join(err, unix.PtraceSetRegs(pid, &own))
}

// awaitCall returns when the thread has stopped at a system call's entry or exit.
// Its signals are passed on meanwhile.
func (t tracee) awaitCall(registers *unix.PtraceRegs) error {
	for {
		var status unix.WaitStatus
		_, err := unix.Wait4(int(t), &status, unix.WALL, nil)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
		case !status.Stopped():
			err = errors.New("it ended")
		case status.StopSignal() == unix.SIGTRAP|0x80:
			return unix.PtraceGetRegs(int(t), registers)
		case status>>16 == unix.PTRACE_EVENT_STOP:
			err = unix.PtraceSyscall(int(t), 0)
		default:
			err = unix.PtraceSyscall(int(t), int(status.StopSignal()))
		}
		if err != nil {
			return err
		}
	}
}
