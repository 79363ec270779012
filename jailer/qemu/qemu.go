// Package qemu drives QEMU's emulated microvm, in a jail like Firecracker's. It
// is for machines without KVM, and is not a security boundary.
package qemu

import (
	"context"
	"net"
	"regexp"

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

// Start fills the jail, launches the VMM, and boots or restores the guest.
func (v *VM) Start(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, v.SnapshotTimeout())
	defer cancel()
	if err := v.Prepare(v.memoryLimit(), failedWrite); err != nil {
		return err
	}
	if v.Source != nil {
		v.KeepBase(v.Source, snapshot.MemoryName)
		v.KeepBase(v.Source, snapshot.PagesName)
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
