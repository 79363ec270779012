// Package jail is what both VMMs run in: a directory, a uid, a cgroup, a console and
// one watched process.
package jail

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"sync"
	"time"

	"glovebox/jailer/cgroup"
	"glovebox/jailer/internal/process"
	"glovebox/jailer/snapshot"
)

const (
	// ControlTimeout bounds a request to a VMM that has stopped answering.
	ControlTimeout = 2 * time.Minute
	// slowestSnapshot is the least rate, in bytes a second, at which a VMM is
	// waited for while it saves or loads memory.
	slowestSnapshot = 4 * mib
	// MaxOpenFiles is the VMM's limit on descriptors.
	MaxOpenFiles = 1024
)

// ErrNotPaused refuses a snapshot of a VM that runs.
var ErrNotPaused = errors.New("the VM is not paused")

// VM is a jail and the VMM's process in it.
type VM struct {
	Host Host
	Spec Spec
	Dir  Dir
	// Bare leaves out all confinement, for benchmarks.
	Bare bool
	// Source is what the VM was restored from, if this process did that.
	Source      *snapshot.Snapshot
	Cgroup      cgroup.Group
	MemoryLimit int64

	console *console
	process *process.Process

	// writeFailed ends once a write to the disk is known to have failed.
	writeFailed     context.Context
	markWriteFailed context.CancelFunc

	done  chan struct{}
	cause string // written once, before done is closed

	mu       sync.Mutex // guards the fields below
	released bool
	releases []func()
}

// New makes nothing yet: Prepare or Find comes next.
func New(host Host, spec Spec) (*VM, error) {
	dir, err := DirOf(host, spec.ID)
	if err != nil {
		return nil, err
	}
	v := &VM{Host: host, Spec: spec, Dir: dir, done: make(chan struct{})}
	v.writeFailed, v.markWriteFailed = context.WithCancel(context.Background())
	return v, nil
}

// Prepare makes all that a VMM needs in a new Dir. Each resource is on record
// before it exists. failedWrite matches the console's report of a failed write.
func (v *VM) Prepare(memoryLimit int64, failedWrite *regexp.Regexp) (err error) {
	if !v.Bare {
		if v.Cgroup, err = cgroup.Plan(v.Host.CgroupParent, cgroupName(v.Spec.ID, v.Spec.UID)); err != nil {
			return err
		}
		v.MemoryLimit = memoryLimit
		if err := v.Dir.writeRecord(recordName, record{Cgroup: v.Cgroup, MemoryLimit: memoryLimit}); err != nil {
			return err
		}
		if err := claimUID(v.Spec.UID, v.Spec.ID); err != nil {
			return err
		}
		if err := v.Cgroup.Create(memoryLimit, v.Spec.VCPUs); err != nil {
			return err
		}
	}
	v.console, err = createConsole(v.Dir.Path(consoleName), v.scanFor(failedWrite))
	return err
}

func cgroupName(id string, uid int) string { return fmt.Sprintf("%s-%d", id, uid) }

// Find takes over the VMM that this or another process started.
func (v *VM) Find(ctx context.Context, failedWrite *regexp.Regexp) error {
	rec, err := v.Dir.readRecord(recordName)
	if err != nil {
		return err
	}
	v.Cgroup, v.MemoryLimit = rec.Cgroup, rec.MemoryLimit
	p, err := v.Cgroup.FindVMM()
	switch {
	case err != nil:
		return err
	case p == nil && v.Cgroup.OOMKilled():
		return ExitError{causeOOM}
	case p == nil:
		return ErrNotRunning
	}
	if v.console, err = openConsole(v.Dir.Path(consoleName), v.scanFor(failedWrite)); err != nil {
		p.Close()
		return err
	}
	v.Watch(p)
	if err := v.CheckWrites(); err != nil {
		return v.WithExitCause(ctx, err)
	}
	return nil
}

// scanFor looks for the report of a failed write. A guest that forges one ends
// only its own VM, which it can do anyway.
func (v *VM) scanFor(failedWrite *regexp.Regexp) func([]byte) {
	return func(text []byte) {
		if failedWrite.Match(text) {
			v.markWriteFailed()
		}
	}
}

// CheckWrites fails if a write to the disk is known to have. The VMM is then killed.
func (v *VM) CheckWrites() error {
	if v.console.flush(); v.writeFailed.Err() != nil {
		return LinkError{errors.New(causeWriteFailed)}
	}
	return nil
}

// WriteFailed kills the VMM for a failed write, and returns the error for that.
func (v *VM) WriteFailed() error {
	v.markWriteFailed()
	return v.CheckWrites()
}

// Watch makes p the VM's process.
func (v *VM) Watch(p *process.Process) {
	v.process = p
	context.AfterFunc(v.writeFailed, p.Kill)
	go func() {
		status, err := p.Wait()
		if err != nil {
			return
		}
		p.Close()
		v.cause = describeExit(status, v.Cgroup.OOMKilled(), v.console.tail())
		if v.writeFailed.Err() != nil {
			v.cause = causeWriteFailed
		}
		v.release()
		close(v.done)
	}()
}

// OnRelease runs f once the VMM has exited or the handle is closed.
func (v *VM) OnRelease(f func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.released {
		f()
		return
	}
	v.releases = append(v.releases, f)
}

func (v *VM) release() {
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

// Close drops this handle, and leaves any but a bare VM running.
func (v *VM) Close() error {
	defer v.release()
	if v.process == nil {
		return nil
	}
	// A child stays watched, because only this process can reap it.
	if !v.process.Child {
		v.process.Close()
	}
	if !v.Bare {
		return nil
	}
	v.process.Kill()
	<-v.done
	return v.Dir.remove()
}

// PID is the VMM's.
func (v *VM) PID() int { return v.process.PID }

// NetNSPath names the VMM's network namespace.
func (v *VM) NetNSPath() string { return fmt.Sprintf("/proc/%d/ns/net", v.process.PID) }

// Done is closed when the VMM has exited.
func (v *VM) Done() <-chan struct{} { return v.done }

// Console returns the end of what the guest and the VMM printed.
func (v *VM) Console() []byte { return v.console.tail() }

// OpenConsole opens the VMM's end of the console.
func (v *VM) OpenConsole(flags int) (*os.File, error) { return v.console.writer(flags) }

// Cause says why the VMM exited, and is empty until then.
func (v *VM) Cause() string {
	select {
	case <-v.done:
		return v.cause
	default:
		return ""
	}
}

// SnapshotTimeout bounds a request that may save or load all memory.
func (v *VM) SnapshotTimeout() time.Duration {
	return ControlTimeout + time.Duration(v.Spec.MemoryBytes/slowestSnapshot)*time.Second
}
