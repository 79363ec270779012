// Package jailer runs a VMM, Firecracker or QEMU, confined to a uid, a root
// directory, a cgroup and namespaces of its own.
//
// The VMM is trusted no more than its guest: whatever it can write or say is
// bounded, and no path that it controls is followed. All that is needed to find
// or remove a VM is on disk, so any process can do either from the Spec alone.
//
// A program that imports this package may be started again as the watchdog of
// its throwaway VMs. That copy never reaches main.
package jailer

import (
	"context"
	"net"

	"glovebox/jailer/firecracker"
	"glovebox/jailer/internal/jail"
	"glovebox/jailer/qemu"
	"glovebox/jailer/snapshot"
)

// The names in Info.Name.
const (
	Firecracker = firecracker.Name
	QEMU        = qemu.Name
)

var (
	// ErrBadSnapshot means that a snapshot is damaged or cannot load here, and
	// ErrForeignSnapshot that it is whole but from another VMM, CPU or host kernel.
	ErrBadSnapshot, ErrForeignSnapshot = snapshot.ErrBad, snapshot.ErrForeign
	// ErrNotRunning means that the VMM's process is gone.
	ErrNotRunning = jail.ErrNotRunning
)

type (
	// Host says where a VMM keeps its jails.
	Host = jail.Host
	// Spec describes one VM.
	Spec = jail.Spec
	// ExitError is an ErrNotRunning whose cause is known.
	ExitError = jail.ExitError
	// Sidecar is the place of a process that serves one VM.
	Sidecar = jail.Sidecar
)

// Info describes an installed VMM.
type Info struct {
	Name, Version string
	// Dir is the immutable, content-addressed copy of the binaries.
	Dir string
	// Key names the binaries, the CPU and the host kernel. A snapshot restores
	// only under the Key that made it.
	Key string
	// Verified is set for the pinned Firecracker release.
	Verified bool
	Emulated bool
	// Serial is set when VM.Dial returns a serial line, which needs framing.
	Serial bool
}

// VMM starts and finds VMs. It is safe for concurrent use.
type VMM interface {
	Info() Info
	// Start returns once the guest's CPUs run, or can with Spec.Paused. A failed Start leaves nothing.
	Start(ctx context.Context, spec Spec) (VM, error)
	// Attach finds a VM that this or another process started. Its error wraps
	// ErrNotRunning when there is none.
	Attach(ctx context.Context, spec Spec) (VM, error)
}

// VM is a handle on a running VMM. It is safe for concurrent use.
type VM interface {
	// Dial connects to the guest agent: over vsock, or over the raw serial line
	// when Info.Serial is set. That line takes one connection at a time.
	Dial(ctx context.Context) (net.Conn, error)
	// Pause and Resume can be repeated, also after Attach.
	Pause(ctx context.Context) error
	Resume(ctx context.Context) error
	// Snapshot saves a paused VM into the new directory dir, which ends synced,
	// read-only and out of every VMM's reach. The VM can be resumed afterwards,
	// also after a failure. The caller copies Disk between Snapshot and Resume.
	//
	// Where there are reflinks, it takes room only for what has changed since the
	// VM's last snapshot or its restore. It needs no other snapshot to stay.
	Snapshot(ctx context.Context, dir string) error
	// SnapshotSpace estimates from above the memory that a snapshot writes: scratch
	// to JailDir, where it is removed again, and stored to its own directory.
	SnapshotSpace() (scratch, stored int64)
	NetNSPath() string
	PID() int
	// Done is closed when the VMM has exited, unless Close came first. A VMM is
	// killed when a write to Disk fails, since the guest's file system may not
	// take another one before it is mounted again.
	Done() <-chan struct{}
	// Cause says why the VMM exited, in one line that is safe for a terminal. It
	// is empty until Done.
	Cause() string
	// Console returns the last 32 KiB that the guest and the VMM printed. It is untrusted.
	Console() []byte
	// Close drops this handle and leaves the VM running.
	Close() error
}
