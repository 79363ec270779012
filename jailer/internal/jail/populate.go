package jail

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"glovebox/jailer/internal/hostfile"
	"glovebox/jailer/snapshot"
)

// Names as the VMM sees them, relative to its working directory.
const (
	KernelName    = "kernel"
	InitramfsName = "initramfs"
	RootName      = "root.img"
	DiskName      = "disk.img"
	ModulesName   = "modules.img"
)

// Populate links the VM's files into dir, before any VMM can reach it.
func (v *VM) Populate(dir string) error {
	shared := map[string]string{RootName: v.Spec.Root}
	if v.Spec.Modules != "" {
		shared[ModulesName] = v.Spec.Modules
	}
	if v.Source == nil {
		shared[KernelName], shared[InitramfsName] = v.Spec.Kernel, v.Spec.Initramfs
	}
	for name, src := range shared {
		if err := v.Dir.cache().link(src, filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	disk := filepath.Join(dir, DiskName)
	if err := hostfile.HardLink(v.Spec.Disk, disk); errors.Is(err, syscall.EXDEV) {
		return fmt.Errorf("the disk %s must be on the same file system as %s", v.Spec.Disk, v.Dir.Path(".."))
	} else if err != nil {
		return err
	}
	if v.Bare {
		return nil
	}
	return errors.Join(os.Chmod(disk, 0o600), os.Chown(disk, v.Spec.UID, v.Spec.UID))
}

// FileSizeLimit covers the disk and a snapshot, the largest files that a VMM writes.
func (v *VM) FileSizeLimit() (int64, error) {
	info, err := os.Stat(v.Spec.Disk)
	if err != nil {
		return 0, err
	}
	return max(info.Size(), v.Spec.MemoryBytes, snapshot.MaxDeviceState), nil
}

// reclaimDisk takes the disk back from a uid that another VM may get next.
func reclaimDisk(spec Spec) error {
	info, err := os.Stat(spec.Disk)
	if err != nil || spec.UID == 0 || hostfile.Owner(info) != spec.UID {
		return nil
	}
	if err = os.Chown(spec.Disk, 0, 0); err == nil {
		err = os.Chmod(spec.Disk, 0o600)
	}
	return hostfile.IgnoreMissing(err)
}
