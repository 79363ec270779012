package qemu

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"glovebox/jailer/internal/jail"
	"glovebox/jailer/internal/process"
)

// These do for QEMU what Firecracker's jailer does for Firecracker. Each changes
// the calling thread for good, so each runs under process.OnSpareThread.

// confineThread gives the thread a mount namespace that holds only the programs,
// read-only at the root, and the VM's files, and lets no child gain a capability.
func confineThread(programs, files, root string) error {
	const inert = unix.MS_NOSUID | unix.MS_NODEV
	filesAt := filepath.Join(root, filesDir)
	mount := func(source, target, kind string, flags uintptr, data string) func() error {
		return func() error { return unix.Mount(source, target, kind, flags, data) }
	}
	for _, step := range []struct {
		name string
		run  func() error
	}{
		{"make a mount namespace", func() error { return unix.Unshare(unix.CLONE_NEWNS) }},
		// This comes first, or the mounts below would appear on the host.
		{"make the mounts private", mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")},
		{"mount the programs", mount(programs, root, "", unix.MS_BIND, "")},
		{"protect the programs", mount("", root, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|inert, "")},
		{"mount the files", mount(files, filesAt, "", unix.MS_BIND, "")},
		{"protect the files", mount("", filesAt, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_NOEXEC|inert, "")},
		// QEMU takes a memfd only by a path. These options hide all but its own process.
		{"mount proc", mount("proc", filepath.Join(root, "proc"), "proc", unix.MS_RDONLY|unix.MS_NOEXEC|inert, "hidepid=ptraceable,subset=pid")},
		{"enter the root", func() error { return unix.Chdir(root) }},
		{"change the root", func() error { return unix.PivotRoot(".", ".") }},
		{"detach the host's mounts", func() error { return unix.Unmount(".", unix.MNT_DETACH) }},
		{"drop capabilities", process.DropCapabilities},
	} {
		if err := step.run(); err != nil {
			return fmt.Errorf("jail QEMU: %s: %w", step.name, err)
		}
	}
	return nil
}

// limitResources takes the VM's real ids, which lets it lower the limits without
// CAP_SYS_RESOURCE. Raw system calls keep that change to this thread.
func limitResources(pid, uid int, fileSize int64) error {
	const keep = ^uintptr(0)
	for _, call := range []uintptr{unix.SYS_SETRESGID, unix.SYS_SETRESUID} {
		if _, _, errno := unix.RawSyscall(call, uintptr(uid), keep, keep); errno != 0 {
			return fmt.Errorf("limit QEMU's resources: %w", errno)
		}
	}
	for resource, limit := range map[int]uint64{unix.RLIMIT_FSIZE: uint64(fileSize), unix.RLIMIT_NOFILE: jail.MaxOpenFiles, unix.RLIMIT_CORE: 0} {
		// EPERM is a limit that is lower already, and ESRCH an exit that is reported later.
		err := unix.Prlimit(pid, resource, &unix.Rlimit{Cur: limit, Max: limit}, nil)
		if err != nil && !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.ESRCH) {
			return fmt.Errorf("limit QEMU's resources: %w", err)
		}
	}
	return nil
}

// openTap attaches to the TAP in the thread's network namespace.
func openTap() (*os.File, error) {
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open /dev/net/tun (load the tun module): %w", err)
	}
	request, err := unix.NewIfreq(jail.TapName)
	if err == nil {
		request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
		err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
	}
	if err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("attach to %s: %w", jail.TapName, err)
	}
	return os.NewFile(uintptr(fd), jail.TapName), nil
}
