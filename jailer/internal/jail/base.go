package jail

import "glovebox/jailer/snapshot"

// Base is where the jail keeps the file with this name of the VM's last snapshot.
func (v *VM) Base(name string) snapshot.Base { return snapshot.Base(v.Dir.Path("base-" + name)) }

// KeepBase makes a file of s, if it has one, what the next snapshot starts from.
// A failure only makes that one cost more.
func (v *VM) KeepBase(s *snapshot.Snapshot, name string) {
	if v.Bare {
		return
	}
	if err := v.Base(name).Keep(s, name, v.Link); err != nil {
		v.Host.Logger.Warn("the next snapshot will be a full one", "vm", v.Spec.ID, "error", err)
	}
}

// TouchedMemory estimates from above how much of its memory the guest has changed:
// it is the most that the VMM has held. A guest that has freed memory and then
// used other pages can have changed more.
func (v *VM) TouchedMemory() int64 {
	kib, err := v.process.Counters("status")
	if err != nil {
		return v.Spec.MemoryBytes
	}
	return min(v.Spec.MemoryBytes, (kib["VmHWM"]+kib["VmSwap"])<<10)
}

// BytesWritten is the kernel's count of all that the VMM has written, to any kind of file.
func (v *VM) BytesWritten() (int64, error) {
	counters, err := v.process.Counters("io")
	return counters["wchar"], err
}

// BlocksInUse is for the manifest of a VM that has its memory file mapped. Its own
// pages are left out: they may be many, and a snapshot has just written them.
func (v *VM) BlocksInUse() (blocks []uint32) {
	for offset := range v.process.PagesRead(snapshot.MemoryName, v.Spec.MemoryBytes) {
		if len(blocks) == snapshot.MaxInUse {
			break
		} else if block := uint32(offset / snapshot.BlockSize); len(blocks) == 0 || blocks[len(blocks)-1] != block {
			blocks = append(blocks, block)
		}
	}
	return blocks
}
