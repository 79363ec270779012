package jailer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"glovebox/internal/termsafe"
)

const (
	// controlTimeout bounds a request to a VMM that has stopped answering.
	controlTimeout = 2 * time.Minute
	// slowestSnapshot is the least rate, in bytes a second, at which a VMM is
	// waited for while it saves or loads memory.
	slowestSnapshot = 4 * mib

	causeOOM         = "the host killed the VMM for lack of memory"
	causeWriteFailed = "a write to its disk failed, because the host's disk was full or faulty"
)

type vm struct {
	vmm         *vmm
	spec        Spec
	jail        jail
	bare        bool
	source      *snapshot // what Start restored, if anything
	cgroup      cgroup
	memoryLimit int64
	console     *console
	process     *process
	// bootedBy is a time by which the guest had booted. It is zero after a restore.
	bootedBy time.Time

	// writeFailed ends once a write to the disk is known to have failed.
	writeFailed     context.Context
	markWriteFailed context.CancelFunc

	done  chan struct{}
	cause string // written once, before done is closed

	// turn is held across Pause, Resume and Snapshot, and guards the fields below.
	turn chan struct{}
	// unsettled is set while a snapshot may have been left half made.
	unsettled bool
	// ram is the file behind a QEMU's memory: its template's sealed copy, or its
	// own when it boots for one.
	ram *memoryFile

	mu       sync.Mutex // guards the fields below
	released bool
	releases []func()
}

func (m *vmm) newVM(spec Spec) (*vm, error) {
	j, err := jailOf(m.host, spec.ID)
	if err != nil {
		return nil, err
	}
	v := &vm{vmm: m, spec: spec, jail: j, done: make(chan struct{}), turn: make(chan struct{}, 1)}
	v.writeFailed, v.markWriteFailed = context.WithCancel(context.Background())
	return v, nil
}

// scanConsole looks for the report of a failed write. A guest that forges one
// ends only its own VM, which it can do anyway.
func (v *vm) scanConsole(text []byte) {
	if v.vmm.driver.failedWrite().Match(text) {
		v.markWriteFailed()
	}
}

// watch makes p the VM's process.
func (v *vm) watch(p *process) {
	v.process = p
	context.AfterFunc(v.writeFailed, p.kill)
	go func() {
		status, err := p.wait()
		if err != nil {
			return
		}
		p.close()
		v.cause = describeExit(status, v.cgroup.oomKilled(), v.console.tail())
		if v.writeFailed.Err() != nil {
			v.cause = causeWriteFailed
		}
		v.release()
		close(v.done)
	}()
}

// onRelease runs f once the VMM has exited or the handle is closed.
func (v *vm) onRelease(f func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.released {
		f()
		return
	}
	v.releases = append(v.releases, f)
}

func (v *vm) release() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.released {
		return
	}
	v.released = true
	if v.console != nil {
		v.console.close()
	}
	for _, f := range v.releases {
		f()
	}
}

func (v *vm) Close() error {
	defer v.release()
	if v.process == nil {
		return nil
	}
	// A child stays watched, because only this process can reap it.
	if !v.process.child {
		v.process.close()
	}
	if !v.bare {
		return nil
	}
	v.process.kill()
	<-v.done
	return v.jail.remove()
}

func (v *vm) PID() int              { return v.process.pid }
func (v *vm) NetNSPath() string     { return fmt.Sprintf("/proc/%d/ns/net", v.process.pid) }
func (v *vm) Done() <-chan struct{} { return v.done }
func (v *vm) Console() []byte       { return v.console.tail() }

func (v *vm) Cause() string {
	select {
	case <-v.done:
		return v.cause
	default:
		return ""
	}
}

func (v *vm) Dial(ctx context.Context) (net.Conn, error) {
	conn, err := v.vmm.driver.dial(ctx, v)
	if err == nil {
		return conn, nil
	}
	if cause := v.Cause(); cause != "" {
		err = ExitError{cause}
	}
	return nil, fmt.Errorf("connect to VM %s: %w", v.spec.ID, err)
}

func (v *vm) Pause(ctx context.Context) error {
	return v.control(ctx, "pause", v.snapshotTimeout(), v.vmm.driver.pause)
}

func (v *vm) Resume(ctx context.Context) error {
	return v.control(ctx, "resume", v.snapshotTimeout(), v.vmm.driver.resume)
}

func (v *vm) Snapshot(ctx context.Context, dir string) error { return v.snapshot(ctx, dir, false) }

func (v *vm) SnapshotSpace() (scratch, stored int64) { return v.vmm.driver.snapshotSpace(v) }

func (v *vm) snapshotTimeout() time.Duration {
	return controlTimeout + time.Duration(v.spec.MemoryBytes/slowestSnapshot)*time.Second
}

func (v *vm) control(ctx context.Context, op string, limit time.Duration, f func(context.Context, *vm) error) error {
	select {
	case v.turn <- struct{}{}:
		defer func() { <-v.turn }()
	case <-ctx.Done():
		return fmt.Errorf("%s VM %s: %w", op, v.spec.ID, ctx.Err())
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if err := f(ctx, v); err != nil {
		return fmt.Errorf("%s VM %s: %w", op, v.spec.ID, v.explain(ctx, err))
	}
	return nil
}

// explain replaces a broken connection to the VMM with the reason for it.
func (v *vm) explain(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if v.process == nil || !errors.As(err, new(linkError)) {
		return err
	}
	// A dying process closes its sockets a moment before it can be waited for.
	select {
	case <-v.done:
		return ExitError{v.cause}
	case <-time.After(5 * time.Second):
	case <-ctx.Done():
	}
	return err
}

// linkError is a failure to talk to the VMM, as opposed to a refusal by it.
type linkError struct{ error }

func (e linkError) Unwrap() error { return e.error }

// describeExit prefers what the host knows to the console, which the guest writes.
// The status is nil when the VMM was not a child of this process.
func describeExit(status *syscall.WaitStatus, oom bool, console []byte) string {
	if oom {
		return causeOOM
	}
	if status != nil && status.Signaled() {
		return "the VMM was killed by " + unix.SignalName(status.Signal())
	}
	if i := bytes.LastIndex(console, []byte("Kernel panic - ")); i >= 0 {
		line, _, _ := bytes.Cut(console[i+len("Kernel panic - "):], []byte("\n"))
		// After an oops, the panic's own line does not say where it was.
		if _, at, oops := bytes.Cut(console[:i], []byte(" RIP: ")); oops && bytes.Contains(line, []byte("Fatal exception")) {
			at, _, _ = bytes.Cut(at, []byte("\n"))
			line = bytes.Join([][]byte{bytes.TrimSpace(line), at}, []byte(" at "))
		}
		return "guest kernel panic: " + quote(bytes.TrimPrefix(line, []byte("not syncing: ")))
	}
	switch {
	case status != nil && status.ExitStatus() != 0:
		return fmt.Sprintf("the VMM exited with status %d: %s", status.ExitStatus(), lastLines(console))
	case status != nil, bytes.Contains(console, []byte("reboot: ")), bytes.Contains(console, []byte("exit_code=0")):
		return "the guest shut down"
	case bytes.Contains(console, []byte("exit_code=")), bytes.Contains(console, []byte("Shutting down VM")):
		return "the VMM failed: " + lastLines(console)
	}
	return "the VMM was killed"
}

func lastLines(console []byte) string {
	lines := bytes.FieldsFunc(console, func(r rune) bool { return r == '\r' || r == '\n' })
	return quote(bytes.Join(lines[max(0, len(lines)-3):], []byte("; ")))
}

// quote makes text from a VMM or a guest fit for an error message.
func quote[T string | []byte](text T) string {
	const limit = 600
	return termsafe.Line(string(bytes.TrimSpace([]byte(text[:min(len(text), limit)]))))
}

// await calls try until it is done, for the few events that the kernel does not
// announce. It oversleeps by at most a sixteenth of the time already waited.
func await(ctx context.Context, try func() (done bool, err error)) error {
	for began := time.Now(); ; {
		if done, err := try(); done || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(min(max(time.Since(began)/16, 100*time.Microsecond), 50*time.Millisecond)):
		}
	}
}
