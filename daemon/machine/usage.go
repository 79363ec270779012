package machine

import (
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"glovebox/daemon/store"
	"glovebox/network/netns"
)

// Usage is what the host's kernel says of a VMM, which its guest cannot change but by using more.
type Usage struct {
	store.VMUsage
	// MemoryBytes is zero for a VM that has ended.
	MemoryBytes uint64
}

// Usage reads the VM's counters. Once the VMM is gone, it has them as they last were.
func (v *VM) Usage() Usage {
	v.usageMu.Lock()
	defer v.usageMu.Unlock()
	if v.meteredPID == 0 {
		return Usage{VMUsage: v.used}
	}
	now := Usage{VMUsage: store.VMUsage{Since: v.used.Since, Until: time.Now()}}
	if vmm, err := procfs.NewProc(v.meteredPID); err == nil && v.ctx.Err() == nil {
		// A read fails only as the process exits, and then gives zeros.
		stat, _ := vmm.Stat()
		devices, _ := vmm.NetDev()
		now.CPU, now.MemoryBytes = time.Duration(stat.CPUTime()*float64(time.Second)), uint64(stat.ResidentMemory())
		now.Sent, now.Received = devices[netns.TAP].RxBytes, devices[netns.TAP].TxBytes
	}
	v.used = v.used.Merge(now.VMUsage)
	return Usage{v.used, now.MemoryBytes}
}

func (v *VM) startMeter() {
	v.usageMu.Lock()
	defer v.usageMu.Unlock()
	v.meteredPID, v.used.Session, v.used.VM, v.used.Since = v.vmm.PID(), v.record.Dir, v.ID(), v.record.Started
	if v.used.Since.IsZero() {
		v.used.Since = time.Now()
	}
}

// stopMeter takes the last reading.
func (v *VM) stopMeter() {
	v.Usage()
	v.usageMu.Lock()
	defer v.usageMu.Unlock()
	v.meteredPID = 0
}

// DiskBytes is the blocks that the directory's disk has, or zero if it is gone.
func (d Dir) DiskBytes() uint64 {
	var stat unix.Stat_t
	if unix.Stat(d.Disk(), &stat) != nil {
		return 0
	}
	return uint64(stat.Blocks) * 512
}
