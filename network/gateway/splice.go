package gateway

import (
	"cmp"
	"errors"
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// pipeSize is also the kernel memory that a relay holds while its reader stalls.
const pipeSize = 256 << 10

// pipe carries bytes between two sockets without copying them. Only empty
// pipes are pooled, so no byte can pass from one connection to another.
type pipe struct {
	fds     [2]int
	cleanup runtime.Cleanup
}

var pipes sync.Pool

func takePipe() (*pipe, error) {
	if p, ok := pipes.Get().(*pipe); ok {
		return p, nil
	}
	p := new(pipe)
	if err := unix.Pipe2(p.fds[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return nil, os.NewSyscallError("pipe2", err)
	}
	// The default size works too, with more system calls.
	_, _ = unix.FcntlInt(uintptr(p.fds[0]), unix.F_SETPIPE_SZ, pipeSize)
	p.cleanup = runtime.AddCleanup(p, closeBoth, p.fds)
	return p, nil
}

func (p *pipe) discard() {
	p.cleanup.Stop()
	closeBoth(p.fds)
}

func closeBoth(fds [2]int) {
	unix.Close(fds[0])
	unix.Close(fds[1])
}

func spliceOnce(from, to, limit int) (int, error) {
	for {
		n, err := unix.Splice(from, nil, to, nil, limit, unix.SPLICE_F_NONBLOCK)
		if !errors.Is(err, unix.EINTR) {
			return max(int(n), 0), err
		}
	}
}

// splice moves src to dst until src ends. Unlike io.Copy it lets charge meter
// each piece before it leaves, and holds no pipe while src is quiet.
func splice(dst, src *socket, charge func(int) error) (total int64, err error) {
	from, err := src.tcp.SyscallConn()
	if err != nil {
		return 0, err
	}
	to, err := dst.tcp.SyscallConn()
	if err != nil {
		return 0, err
	}
	var (
		p     *pipe
		held  int
		fault error
	)
	defer func() {
		if p != nil {
			p.discard()
		}
	}()
	fill := func(fd uintptr) bool {
		if p, fault = takePipe(); fault != nil {
			return true
		}
		if held, fault = spliceOnce(int(fd), p.fds[1], pipeSize); held == 0 {
			pipes.Put(p)
			p = nil
		}
		return !errors.Is(fault, unix.EAGAIN)
	}
	drain := func(fd uintptr) bool {
		for fault = nil; held > 0 && fault == nil; {
			var n int
			n, fault = spliceOnce(p.fds[0], int(fd), held)
			held -= n
			total += int64(n)
		}
		return !errors.Is(fault, unix.EAGAIN)
	}
	flush := func() error {
		if err := to.Write(drain); err != nil {
			return err
		}
		return fault
	}
	for {
		if err := from.Read(fill); err != nil {
			return total, err
		}
		if held == 0 {
			return total, cmp.Or(fault, src.checkEnd())
		}
		if err := charge(held); err != nil {
			return total, err
		}
		piece := held
		if err := dst.write(flush); err != nil {
			return total, writeError{err}
		}
		pipes.Put(p)
		p = nil
		gather(piece)
	}
}

// gathering lets one relay hold a thread in gather. When many are busy, their pieces gather anyway.
var gathering sync.Mutex

// gather lets a bulk stream's next pieces collect, since waking for each TLS record costs more than
// moving it. Nothing waits after a small message, or while the relay is behind. Under time.Sleep,
// the poller would still wake for each.
func gather(lastPiece int) {
	const bulk, delay = 16 << 10, 200 * time.Microsecond
	if lastPiece >= bulk && lastPiece < pipeSize/2 && gathering.TryLock() {
		defer gathering.Unlock()
		_ = unix.Nanosleep(&unix.Timespec{Nsec: delay.Nanoseconds()}, nil)
	}
}
