package qemu

import (
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"glovebox/jailer/internal/process"
)

const (
	balloonID = "balloon"
	// maxDiskPunch bounds a discard on the disk. Linux reports free memory in 2 MiB or more.
	maxDiskPunch = 1 << 20
)

// hasBalloon reports whether the guest can give back the memory and the disk that
// it frees. A restored one has the devices that it booted with.
func (v *VM) hasBalloon() bool { return v.Source == nil || v.Source.Balloon }

// skipMemoryPunches lets the thread's children free the pages of a clone. QEMU
// first punches a hole in the file behind them, even one that it maps privately,
// and gives up when the template's seals refuse that. So a punch that is too long
// to be the disk's succeeds, and does nothing.
func skipMemoryPunches() error {
	// Offsets in the kernel's seccomp_data. QEMU's own filter checks the architecture.
	const syscallAt, modeAt, lengthAt = 0, 24, 40
	return process.Seccomp(0, []bpf.Instruction{
		bpf.LoadAbsolute{Off: syscallAt, Size: 4}, bpf.JumpIf{Val: unix.SYS_FALLOCATE, SkipFalse: 5},
		bpf.LoadAbsolute{Off: modeAt, Size: 4}, bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: unix.FALLOC_FL_PUNCH_HOLE, SkipFalse: 3},
		bpf.LoadAbsolute{Off: lengthAt, Size: 4}, bpf.JumpIf{Cond: bpf.JumpGreaterThan, Val: maxDiskPunch, SkipFalse: 1},
		bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO},
		bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW},
	})
}
