package jail

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/hashicorp/go-hclog"

	"glovebox/jailer/snapshot"
)

// What every guest sees. A snapshot stores these, so they are the same in every jail.
const (
	TapName        = "tap0"
	GuestMAC       = "06:00:c6:13:ff:02"
	AgentPort      = 1024
	SerialPortName = "glovebox"
)

const (
	mib      = 1 << 20
	maxVCPUs = 32
)

// Host says where a VMM keeps its jails.
type Host struct {
	// JailDir holds a directory for each VM, named by its ID, and ".cache" for
	// copies of files that cannot be linked.
	JailDir string
	// CgroupParent is as in cgroup.Plan.
	CgroupParent string
	// FullSnapshots has Firecracker write all memory each time, and track no changes.
	FullSnapshots bool
	Logger        hclog.Logger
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
	// Modules, if set, is a read-only third drive. A restore needs it if the boot had it.
	Modules string `json:"modules,omitempty"`
	// NetNS is a network namespace that has tap0. It is used during Start only.
	NetNS string `json:"netns,omitempty"`
	// The rates apply to each drive. Zero is no limit.
	DiskBytesPerSecond int64 `json:"disk_bytes_per_second,omitempty"`
	DiskOpsPerSecond   int64 `json:"disk_ops_per_second,omitempty"`
	// Snapshot is a directory to restore from. When empty, the VM boots.
	Snapshot string `json:"snapshot,omitempty"`
	// Paused leaves a restored VM's CPUs stopped, so that it writes nothing before Resume.
	Paused bool `json:"-"`
	// Template marks a boot whose snapshot many clones will share.
	Template bool `json:"template,omitempty"`
	// Throwaway ends the VM with this process, even when that is killed.
	Throwaway bool `json:"throwaway,omitempty"`
}

var validID = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`)

// Check says what keeps s from starting.
func (s Spec) Check() error {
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

// Machine is what a snapshot of s records, on the VMM with this key.
func (s Spec) Machine(key string) snapshot.Machine {
	return snapshot.Machine{Key: key, VCPUs: s.VCPUs, MemoryBytes: s.MemoryBytes, DiskBytesPerSecond: s.DiskBytesPerSecond, DiskOpsPerSecond: s.DiskOpsPerSecond}
}
