package jail

import (
	"os"

	"glovebox/jailer/cgroup"
)

const (
	// SidecarName is Sidecar.Dir within the jail's directory.
	SidecarName       = "sidecar"
	sidecarRecordName = "sidecar.json"
)

// Sidecar is the place of a process that serves one VM, and ends with it.
type Sidecar struct {
	// UID is not the VMM's.
	UID int
	// Dir is root's alone.
	Dir string
	// Cgroup lies beside the VM's, so that a lack of memory in it cannot end the VM.
	Cgroup cgroup.Group
}

// OpenSidecar finishes whatever an earlier call left undone.
func OpenSidecar(host Host, id string, memory int64, cpus int) (Sidecar, error) {
	dir, err := DirOf(host, id)
	if err != nil {
		return Sidecar{}, err
	}
	if err := os.MkdirAll(dir.Path(SidecarName), 0o700); err != nil {
		return Sidecar{}, err
	}
	rec, err := dir.readRecord(sidecarRecordName)
	if err != nil {
		return Sidecar{}, err
	}
	if rec.UID == 0 {
		var release func()
		if rec.UID, release, err = AllocateUID(); err != nil {
			return Sidecar{}, err
		}
		defer release()
		if rec.Cgroup, err = dir.planBeside(host, cgroupName(id, rec.UID)); err != nil {
			return Sidecar{}, err
		}
		if err := dir.writeRecord(sidecarRecordName, rec); err != nil {
			return Sidecar{}, err
		}
	}
	if err := claimUID(rec.UID, id); err != nil {
		return Sidecar{}, err
	}
	return Sidecar{rec.UID, dir.Path(SidecarName), rec.Cgroup}, rec.Cgroup.Create(memory, cpus)
}

// planBeside goes by the VM's record, since this process may be in another cgroup
// than the one that started the VM.
func (j Dir) planBeside(host Host, name string) (cgroup.Group, error) {
	vm, err := j.readRecord(recordName)
	if err != nil {
		return cgroup.Group{}, err
	}
	if vm.Cgroup.Path == "" {
		return cgroup.Plan(host.CgroupParent, name)
	}
	return vm.Cgroup.Sibling(name), nil
}
