package jailer

import (
	"context"
	"fmt"

	"glovebox/jailer/internal/jail"
)

// These need no installed VMM.

// AllocateUID reserves a uid that no other VM on this host has. It stays reserved
// until release is called, or this process ends, and its VM is destroyed.
func AllocateUID() (uid int, release func(), err error) { return jail.AllocateUID() }

// IsGone reports whether a VM is known to have no VMM.
func IsGone(host Host, spec Spec) bool {
	dir, err := jail.DirOf(host, spec.ID)
	return err == nil && dir.HasNoVMM()
}

// Destroy kills a VM and its sidecar, and removes their cgroups and the jail, in
// whatever state a Start left them. It can be repeated, and returns once the
// processes are gone.
func Destroy(ctx context.Context, host Host, spec Spec) error {
	dir, err := jail.DirOf(host, spec.ID)
	if err != nil {
		return fmt.Errorf("destroy VM: %w", err)
	}
	if err := dir.Destroy(ctx, spec); err != nil {
		return fmt.Errorf("destroy VM %s: %w", spec.ID, err)
	}
	watchdog.remove(dir)
	return nil
}

// SidecarDir returns Sidecar.Dir, and makes nothing.
func SidecarDir(host Host, id string) (string, error) {
	dir, err := jail.DirOf(host, id)
	return dir.Path(jail.SidecarName), err
}

// OpenSidecar makes a VM's Sidecar, or finds the one that it has, and sets its
// limits. Destroy removes it, and so must not run meanwhile.
func OpenSidecar(host Host, spec Spec, memory int64, cpus int) (Sidecar, error) {
	sidecar, err := jail.OpenSidecar(host, spec.ID, memory, cpus)
	if err != nil {
		return Sidecar{}, fmt.Errorf("make a place beside VM %s: %w", spec.ID, err)
	}
	return sidecar, nil
}
