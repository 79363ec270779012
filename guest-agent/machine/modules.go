package machine

import (
	"errors"
	"log"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"glovebox/guest-agent/modprobe"
)

const (
	modulesDrive = "/dev/vdc"
	// ownProgram is the agent's binary, which acts as the program that a link to it is named for. Only root can run it.
	ownProgram   = "/proc/1/exe"
	modprobePath = "/usr/local/sbin/modprobe"
	miscMajor    = 10
	diskGroup    = 6
)

// loadBootModules frees each file once it is loaded, since the initramfs is memory. A
// module that is needed and fails shows as a missing device or file system.
func loadBootModules() error {
	paths, err := filepath.Glob("/modules/*.ko")
	for _, path := range paths {
		if err := modprobe.Insert(path, ""); err != nil && !errors.Is(err, unix.ENODEV) {
			log.Printf("load %s: %v", path, err)
		}
		_ = os.Remove(path)
	}
	return err
}

// placeModules adds to the layer what offerModules needs.
func (m *Machine) placeModules() error {
	if !m.hasModules {
		return nil
	}
	return errors.Join(m.layer.mkdir(resolve(m.layer.image, modprobe.Dir())), m.layer.link(modprobePath, ownProgram))
}

// offerModules lets the kernel load its other modules as they are needed.
func (m *Machine) offerModules() error {
	if !m.hasModules {
		return nil
	}
	if err := await(modulesDrive, func() bool { return exists(modulesDrive) }); err != nil {
		return err
	}
	errs := []error{
		mountAll(mount{modulesDrive, modprobe.Dir(), "squashfs", unix.MS_RDONLY | inert, ""}),
		set("/proc/sys/kernel/modprobe", modprobePath),
	}
	// Opening one of these loads its driver, which would make the node only then.
	for _, node := range []struct {
		path        string
		minor, mode uint32
		group       int
	}{{"/dev/net/tun", 200, 0o666, 0}, {"/dev/loop-control", 237, 0o660, diskGroup}, {"/dev/mapper/control", 236, 0o600, 0}} {
		errs = append(errs, os.MkdirAll(filepath.Dir(node.path), 0o755), unix.Mknod(node.path, unix.S_IFCHR, int(unix.Mkdev(miscMajor, node.minor))),
			unix.Chmod(node.path, node.mode), unix.Chown(node.path, 0, node.group))
	}
	return errors.Join(errs...)
}
