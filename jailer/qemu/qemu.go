// Package qemu drives QEMU's emulated microvm, in a jail like Firecracker's. It
// is for machines without KVM, and is not a security boundary.
package qemu

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"

	"golang.org/x/sys/unix"

	"glovebox/internal/wait"
	"glovebox/jailer/internal/hostfile"
	"glovebox/jailer/internal/jail"
	"glovebox/jailer/snapshot"
)

// QEMU inherits these sockets. Their names are outside its root.
const (
	monitorSocket = "monitor.sock"
	serialSocket  = "serial.sock"
)

// overhead covers QEMU itself, its translated code and some page cache for the drives.
const overhead = 320 << 20

// Name is this VMM's in records and settings.
const Name = "qemu"

// VM is one QEMU.
type VM struct {
	*jail.VM
	dir, binary string
	// unsettled is set while a migration may have been left unfinished.
	unsettled bool
	// ram is the file behind the memory: a template's sealed copy, or the VM's own
	// when it boots for one.
	ram *memoryFile
}

// New returns the driver of v, for binary within the installation in dir.
func New(v *jail.VM, dir, binary string) *VM { return &VM{VM: v, dir: dir, binary: binary} }

// Attach takes over a running VMM.
func (v *VM) Attach(ctx context.Context) error {
	if err := v.Find(ctx, failedWrite); err != nil {
		return err
	}
	v.unsettled = true
	if ram, release := adoptMemory(v.PID(), memoryFD); ram != nil {
		v.ram = ram
		v.OnRelease(release)
	}
	return nil
}

func (v *VM) memoryLimit() int64 {
	limit := v.Spec.MemoryBytes + v.Spec.MemoryBytes/32 + overhead
	if v.Source.Mapped() {
		// The first clone to touch a hole in the shared copy is charged for filling
		// it, as well as for its own page.
		limit += v.Spec.MemoryBytes
	}
	return limit
}

// QEMU prints nothing of a failed write, so this is the guest kernel's report.
var failedWrite = regexp.MustCompile(`error, dev vdb, sector \d+ op 0x1:`)

// SnapshotSpace is the most that Snapshot writes in the jail, and in the snapshot.
func (v *VM) SnapshotSpace() (scratch, stored int64) {
	if v.ram.sealed() {
		// The template's pages are stored beside the VM's own.
		return 0, 2 * v.Spec.MemoryBytes
	}
	return 0, v.Spec.MemoryBytes
}

// Start fills the jail, launches the VMM, and boots or restores the guest.
func (v *VM) Start(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, v.SnapshotTimeout())
	defer cancel()
	if err := v.Prepare(v.memoryLimit(), failedWrite); err != nil {
		return err
	}
	if err := v.launch(); err != nil {
		return err
	}
	return v.withMonitor(ctx, func(q *qmp) error {
		if v.Source != nil {
			if err := v.load(ctx, q); err != nil || v.Spec.Paused {
				return err
			}
		}
		return q.run("cont", nil)
	})
}

func (v *VM) withMonitor(ctx context.Context, f func(*qmp) error) error {
	q, err := dialQMP(ctx, v.Dir.Path(monitorSocket))
	if err != nil {
		return err
	}
	defer q.close()
	return f(q)
}

func (v *VM) load(ctx context.Context, q *qmp) error {
	state, err := os.Open(v.Source.Path(snapshot.StateName))
	if err != nil {
		return err
	}
	defer state.Close()
	ours, theirs, err := streamPair()
	if err != nil {
		return err
	}
	sent := make(chan error, 1)
	go func() {
		_, err := io.Copy(ours, state)
		ours.Close()
		sent <- err
	}()
	if err = q.migrate("migrate-incoming", theirs, v.Source.Mapped() && v.Source.Base == ""); err == nil {
		err = q.awaitMigration()
	}
	ours.Close()
	if sendErr := <-sent; err != nil && errors.Is(sendErr, unix.EIO) {
		return sendErr
	}
	if err == nil {
		return nil
	}
	// The guest has not run, so the console is QEMU's own.
	err = v.WithExitCause(ctx, err)
	if console := v.Console(); bytes.Contains(console, []byte("load of migration failed")) && !bytes.Contains(console, []byte("Cannot allocate memory")) && ctx.Err() == nil {
		return v.Source.Bad("%s", jail.LastLines(console))
	}
	return err
}

// streamPair carries a migration, so that QEMU never holds a snapshot's file.
func streamPair() (ours, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("create a socket pair: %w", err)
	}
	return os.NewFile(uintptr(fds[0]), "migration"), os.NewFile(uintptr(fds[1]), "migration"), nil
}

// Dial connects to the guest agent.
func (v *VM) Dial(ctx context.Context) (net.Conn, error) {
	conn, err := hostfile.DialSocket(ctx, v.Dir.Path(serialSocket))
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// Pause stops the CPUs.
func (v *VM) Pause(ctx context.Context) error {
	return v.withMonitor(ctx, func(q *qmp) error { return q.run("stop", nil) })
}

// Resume lets them run.
func (v *VM) Resume(ctx context.Context) error {
	return v.withMonitor(ctx, func(q *qmp) error {
		// What the console said while no process read it is lost.
		if v.unsettled {
			if failed, err := q.failedWrites("disk"); err != nil {
				return err
			} else if failed {
				return v.WriteFailed()
			}
		}
		if _, err := v.settle(ctx, q); err != nil {
			return err
		}
		return q.run("cont", nil)
	})
}

// settle ends what remains of a migration, and returns the state of the machine.
func (v *VM) settle(ctx context.Context, q *qmp) (state string, err error) {
	err = wait.Poll(ctx, func() (bool, error) {
		if v.unsettled {
			migration, err := q.query("query-migrate")
			if err != nil {
				return false, err
			}
			if migration.Status != "" && !migrationOver(migration.Status) {
				return false, q.run("migrate_cancel", nil)
			}
			v.unsettled = false
		}
		// QEMU reports a migration as over just before it leaves this state.
		machine, err := q.query("query-status")
		state = machine.Status
		return state != "finish-migrate", err
	})
	return state, err
}

// Snapshot saves a paused VM.
func (v *VM) Snapshot(ctx context.Context, w *snapshot.Writer) error {
	return v.withMonitor(ctx, func(q *qmp) error {
		switch state, err := v.settle(ctx, q); {
		case err != nil:
			return err
		case state == "running":
			return jail.ErrNotPaused
		case state == "postmigrate":
			// QEMU saves a machine again only after it has run.
			if err := errors.Join(q.run("cont", nil), q.run("stop", nil)); err != nil {
				return err
			}
		}
		v.unsettled = true
		if err := v.save(ctx, q, w); err != nil {
			return err
		}
		v.unsettled = false
		if v.ram.sealed() {
			w.Base = v.ram.template
		}
		if v.ram == nil || v.ram.sealed() && w.Transient {
			return nil
		}
		memory, err := w.CopyFile(snapshot.MemoryName, v.ram.File, v.Spec.MemoryBytes)
		w.Memory = &memory
		return err
	})
}

func (v *VM) save(ctx context.Context, q *qmp, w *snapshot.Writer) error {
	if err := q.run("migrate-set-parameters", qmpArgs{"max-bandwidth": int64(1) << 40}); err != nil {
		return err
	}
	ours, theirs, err := streamPair()
	if err != nil {
		return err
	}
	defer ours.Close()
	defer context.AfterFunc(ctx, func() { ours.Close() })()
	// QEMU holds its global lock while it writes, so reading cannot wait for a reply.
	saved := make(chan error, 1)
	go func() {
		err := v.saveState(w, ours)
		ours.Close()
		saved <- err
	}()
	if err := q.migrate("migrate", theirs, v.ram != nil && !v.ram.sealed()); err != nil {
		ours.Close()
		<-saved
		return err
	}
	err = q.awaitMigration()
	if saveErr := <-saved; saveErr != nil {
		return saveErr
	}
	return err
}

func (v *VM) saveState(w *snapshot.Writer, stream io.Reader) (err error) {
	limit := v.Spec.MemoryBytes + v.Spec.MemoryBytes/64 + snapshot.MaxDeviceState
	var base io.ReaderAt
	if v.ram.sealed() {
		base = v.ram
	} else if v.ram != nil {
		w.State, err = w.CopyStream(snapshot.StateName, stream, limit)
		return err
	}
	w.State, err = w.FromStream(snapshot.StateName, stream, limit, func(dst io.Writer, src io.Reader) error {
		return copyDelta(dst, src, base, v.Spec.MemoryBytes)
	})
	return err
}
