package storage

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// sectorSize lets direct I/O work on any disk.
const sectorSize = 4096

// mount makes dir show the file system in file, unless it does already.
func mount(file, dir string) error {
	loop, err := openLoop(file)
	if err != nil {
		return fmt.Errorf("%s needs a loop device (%w): run `sudo modprobe loop`, and let a container or a systemd unit use those devices", file, err)
	}
	defer loop.Close()
	var device, at, parent unix.Stat_t
	if err := errors.Join(os.MkdirAll(dir, 0o700), unix.Fstat(int(loop.Fd()), &device), unix.Stat(dir, &at), unix.Stat(filepath.Dir(dir), &parent)); err != nil {
		return fmt.Errorf("mount %s: %w", file, err)
	}
	if at.Dev == device.Rdev {
		return nil
	} else if at.Dev != parent.Dev {
		return fmt.Errorf("something other than %s is mounted at %s: unmount it", file, dir)
	}
	// Firecracker's jails need devices and programs.
	switch err := unix.Mount(loop.Name(), dir, "xfs", unix.MS_NOSUID|unix.MS_NOATIME, ""); {
	case err == nil:
		return nil
	case errors.Is(err, unix.ENODEV):
		return fmt.Errorf("%s needs XFS, which this kernel lacks: run `sudo modprobe xfs`", file)
	default:
		return fmt.Errorf("%s does not mount (%w): `sudo dmesg` gives the cause, and `sudo xfs_repair -f %[1]s` mends damage", file, err)
	}
}

// openLoop returns the file's one loop device, which lasts while it is open or mounted.
//
// A VM keeps the file system alive in its jail after the daemon's mount namespace
// has gone. The next daemon must join that one: two on one file would destroy it.
func openLoop(file string) (*os.File, error) {
	backing, err := os.OpenFile(file, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer backing.Close()
	var want unix.Stat_t
	if err := unix.Fstat(int(backing.Fd()), &want); err != nil {
		return nil, os.NewSyscallError("fstat", err)
	}
	bound, _ := filepath.Glob("/sys/block/loop*/loop") // the pattern is valid
	for _, dir := range bound {
		// If ours is among those that do not open, XFS refuses the second mount of its UUID.
		if loop, err := os.Open("/dev/" + filepath.Base(filepath.Dir(dir))); err == nil {
			if info, err := unix.IoctlLoopGetStatus64(int(loop.Fd())); err == nil && info.Device == want.Dev && info.Inode == want.Ino {
				return loop, nil
			}
			loop.Close()
		}
	}
	// Another process may take the free device first.
	for tries := 1; ; tries++ {
		if loop, err := attachLoop(backing); !errors.Is(err, unix.EBUSY) || tries == 100 {
			return loop, err
		}
	}
}

func attachLoop(backing *os.File) (*os.File, error) {
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return nil, err
	}
	defer control.Close()
	number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return nil, os.NewSyscallError("LOOP_CTL_GET_FREE", err)
	}
	loop, err := os.OpenFile(fmt.Sprint("/dev/loop", number), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer loop.Close()
	// Without direct I/O, the host would cache each block twice.
	config := unix.LoopConfig{Fd: uint32(backing.Fd()), Size: sectorSize, Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_DIRECT_IO}}
	if err := unix.IoctlLoopConfigure(int(loop.Fd()), &config); err != nil {
		return nil, os.NewSyscallError("LOOP_CONFIGURE", err)
	}
	// Some kernels mount no device that is open for writing.
	return os.Open(loop.Name())
}

// resizeLoop tells the file's loop device of its new size.
func resizeLoop(file string) error {
	loop, err := openLoop(file)
	if err != nil {
		return err
	}
	defer loop.Close()
	return os.NewSyscallError("LOOP_SET_CAPACITY", unix.IoctlSetInt(int(loop.Fd()), unix.LOOP_SET_CAPACITY, 0))
}
