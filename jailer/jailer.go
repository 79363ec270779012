// Package jailer runs a VMM, Firecracker or QEMU, confined to a uid, a root
// folder, a cgroup and namespaces of its own.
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
	"errors"
	"fmt"
	"net"
	"regexp"

	"github.com/hashicorp/go-hclog"
)

// The names in Info.Name.
const (
	Firecracker = "firecracker"
	QEMU        = "qemu"
)

// What every guest sees. A snapshot stores these, so they are the same in every jail.
const (
	tapName        = "tap0"
	guestMAC       = "06:00:c6:13:ff:02"
	agentPort      = 1024
	serialPortName = "glovebox"
)

const (
	mib      = 1 << 20
	maxVCPUs = 32
)

var (
	// ErrBadSnapshot means that a snapshot is damaged or belongs to another VMM
	// or machine. A fault of the host is never reported as this.
	ErrBadSnapshot = errors.New("snapshot is damaged or incompatible")
	// ErrForeignSnapshot is the ErrBadSnapshot of a snapshot that is whole, but was
	// made with another VMM, CPU or host kernel.
	ErrForeignSnapshot = fmt.Errorf("%w: it was made with another VMM, CPU or host kernel", ErrBadSnapshot)
	// ErrNotRunning means that the VMM's process is gone.
	ErrNotRunning = errors.New("VM is not running")
)

// ExitError is an ErrNotRunning whose cause is known, in the words of VM.Cause.
type ExitError struct{ Cause string }

func (e ExitError) Error() string { return ErrNotRunning.Error() + ": " + e.Cause }
func (e ExitError) Unwrap() error { return ErrNotRunning }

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

// Host says where a VMM keeps its jails.
type Host struct {
	// JailDir holds a folder for each VM, named by its ID, and ".cache" for
	// copies of files that cannot be linked.
	JailDir string
	// CgroupParent defaults to "glovebox". It lies under this process's own
	// cgroup on a v1 host, and at the top on a v2 host. There the default lies
	// in the cgroup of glovebox-vms.service, while that unit runs.
	CgroupParent string
	Logger       hclog.Logger
}

// Spec describes one VM. Its JSON form is stable: callers store it before Start,
// and give it back to Attach and Destroy.
type Spec struct {
	// ID is 1 to 64 letters, digits, hyphens and underscores.
	ID string `json:"id"`
	// UID comes from AllocateUID, and is the gid too.
	UID         int   `json:"uid"`
	VCPUs       int   `json:"vcpus"`
	MemoryBytes int64 `json:"memory_bytes"`
	// Kernel, Initramfs and KernelArgs are not used by a restore.
	Kernel     string   `json:"kernel,omitempty"`
	Initramfs  string   `json:"initramfs,omitempty"`
	KernelArgs []string `json:"kernel_args,omitempty"`
	// Root is the read-only first drive.
	Root string `json:"root"`
	// Disk is the second drive: a file on JailDir's file system, outside the
	// jail. It belongs to UID until Destroy, which it survives.
	Disk string `json:"disk"`
	// NetNS is a network namespace that has tap0. It is used during Start only.
	NetNS string `json:"netns,omitempty"`
	// The rates apply to each drive. Zero is no limit.
	DiskBytesPerSecond int64 `json:"disk_bytes_per_second,omitempty"`
	DiskOpsPerSecond   int64 `json:"disk_ops_per_second,omitempty"`
	// Snapshot is a folder to restore from. When empty, the VM boots.
	Snapshot string `json:"snapshot,omitempty"`
	// Paused leaves a restored VM's CPUs stopped, so that it writes nothing before Resume.
	Paused bool `json:"-"`
	// Template marks a boot whose snapshot many clones will share.
	Template bool `json:"template,omitempty"`
	// Throwaway ends the VM with this process, even when that is killed.
	Throwaway bool `json:"throwaway,omitempty"`
}

// VMM starts and finds VMs. It is safe for concurrent use.
type VMM interface {
	Info() Info
	// Start returns once the guest's CPUs run, or can with Spec.Paused. A failed Start leaves nothing.
	Start(ctx context.Context, spec Spec) (VM, error)
	// Attach finds a VM that this or another process started. Its error wraps
	// ErrNotRunning when there is none.
	Attach(ctx context.Context, spec Spec) (VM, error)
	// Destroy is the package's Destroy, on this VMM's Host.
	Destroy(ctx context.Context, spec Spec) error
}

// VM is a handle on a running VMM. It is safe for concurrent use.
type VM interface {
	// Dial connects to the guest agent: over vsock, or over the raw serial line
	// when Info.Serial is set. That line takes one connection at a time.
	Dial(ctx context.Context) (net.Conn, error)
	// Pause and Resume can be repeated, also after Attach.
	Pause(ctx context.Context) error
	Resume(ctx context.Context) error
	// Snapshot saves a paused VM into the new folder dir, which ends synced,
	// read-only and out of every VMM's reach. The VM can be resumed afterwards,
	// also after a failure. The caller copies Disk between Snapshot and Resume.
	Snapshot(ctx context.Context, dir string) error
	// SnapshotSpace is the most memory that a snapshot writes: scratch to JailDir,
	// where it is removed again, and stored to its own folder.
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

var validID = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`)

func (s Spec) check() error {
	switch {
	case s.UID <= 0:
		return fmt.Errorf("uid %d cannot run a VMM: take one from AllocateUID", s.UID)
	case s.VCPUs < 1 || s.VCPUs > maxVCPUs:
		return fmt.Errorf("%d vCPUs: give 1 to %d", s.VCPUs, maxVCPUs)
	case s.MemoryBytes < mib || s.MemoryBytes%mib != 0:
		return fmt.Errorf("%d bytes of memory: give a whole number of MiB", s.MemoryBytes)
	case s.DiskBytesPerSecond < 0 || s.DiskOpsPerSecond < 0:
		return errors.New("a disk rate is negative: give zero for no limit")
	case s.Root == "" || s.Disk == "" || s.NetNS == "":
		return errors.New("a VM needs a root image, a disk and a network namespace")
	case s.Snapshot == "" && (s.Kernel == "" || s.Initramfs == ""):
		return errors.New("a VM needs a kernel and an initramfs, or a snapshot")
	}
	return nil
}
