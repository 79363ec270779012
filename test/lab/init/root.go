package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"glovebox/test/lab/job"
)

var diskOptions = map[string]string{"ext4": "nobarrier,noinit_itable"}

type mount struct {
	source, target, kind string
	flags                uintptr
	data                 string
}

func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		if err := os.MkdirAll(m.target, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.source, m.target, m.kind, m.flags, m.data); err != nil {
			return fmt.Errorf("mount %s on %s: %w", m.source, m.target, err)
		}
	}
	return nil
}

// assembleRoot makes / the host's root under a layer on the local disk, so that
// every path is writable and no write reaches the host.
func assembleRoot(fileSystem string) error {
	if err := loadModules(); err != nil {
		return err
	}
	if err := mountAll(
		mount{"dev", "/dev", "devtmpfs", 0, ""},
		mount{"/dev/vda", "/disk", fileSystem, unix.MS_NOATIME, diskOptions[fileSystem]},
		mount{job.ShareTag, "/host", "virtiofs", unix.MS_RDONLY, ""},
		mount{"root", "/new", "overlay", unix.MS_NOATIME, "lowerdir=/host,upperdir=/disk/upper,workdir=/disk/work"},
		mount{"/disk", "/new" + job.Disk, "", unix.MS_MOVE, ""},
		mount{"/dev", "/new/dev", "", unix.MS_MOVE, ""},
	); err != nil {
		return err
	}
	// The jailer calls pivot_root, which cannot leave an initramfs.
	if err := errors.Join(unix.Chdir("/new"), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), unix.Chdir("/")); err != nil {
		return fmt.Errorf("switch the root: %w", err)
	}
	if err := mountAll(
		mount{"proc", "/proc", "proc", 0, ""},
		mount{"sys", "/sys", "sysfs", 0, ""},
		mount{"cgroup", "/sys/fs/cgroup", "cgroup2", 0, "favordynmods"},
		mount{"run", "/run", "tmpfs", 0, "mode=755"},
		mount{"shm", "/dev/shm", "tmpfs", 0, ""},
		mount{"pts", "/dev/pts", "devpts", 0, "ptmxmode=666"},
	); err != nil {
		return err
	}
	return errors.Join(
		os.Symlink("/proc/self/fd", "/dev/fd"), os.Symlink("fd/0", "/dev/stdin"),
		os.Symlink("fd/1", "/dev/stdout"), os.Symlink("fd/2", "/dev/stderr"),
		unix.Sethostname([]byte("lab")), raiseLoopback(),
		unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 1 << 16, Max: 1 << 19}),
	)
}

func loadModules() error {
	names, err := filepath.Glob("/modules/*.ko")
	if err != nil {
		return err
	}
	for _, name := range names {
		image, err := os.ReadFile(name)
		if err == nil {
			err = unix.InitModule(image, "")
		}
		// A driver for hardware that the lab lacks has nothing to do.
		if err != nil && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("load %s: %w", name, err)
		}
	}
	return nil
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request)
}
