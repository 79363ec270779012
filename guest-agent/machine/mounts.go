package machine

import (
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	// Workspace is the default working directory.
	Workspace = "/workspace"

	inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	// Without redirect_dir, renaming one of the image's directories fails.
	overlayOptions = "redirect_dir=on,index=off,metacopy=off"
)

const varTmp = "/var/tmp"

// usualPlaces take writes on any root, where the image has them.
var usualPlaces = []string{varTmp, "/var/cache", "/var/log", "/var/spool", "/var/run", "/var/lock"}

type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		if err := os.MkdirAll(m.target, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.source, m.target, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("mount %s (%s) on %s: %w", m.source, m.kind, m.target, err)
		}
	}
	return nil
}

func mountKernel() error {
	return mountAll(
		mount{"devtmpfs", "/dev", "devtmpfs", unix.MS_NOSUID, "mode=755,size=1m"},
		mount{"proc", "/proc", "proc", inert, ""},
		mount{"sysfs", "/sys", "sysfs", inert, ""},
	)
}

func (m *Machine) mountDrives() error {
	for _, device := range []string{"/dev/vda", "/dev/vdb"} {
		if err := await(device, func() bool { return exists(device) }); err != nil {
			return err
		}
	}
	if err := os.Mkdir(m.stage, 0o700); err != nil {
		return err
	}
	return mountAll(
		mount{"/dev/vda", m.stage + "/image", "squashfs", unix.MS_RDONLY, ""},
		mount{"/dev/vdb", m.stage + "/disk", "ext4", unix.MS_NOATIME, "commit=5,noinit_itable,discard"},
		mount{"tmpfs", m.stage + "/layer", "tmpfs", 0, "mode=755"},
		mount{"tmpfs", m.stage + "/identity", "tmpfs", inert, "mode=755,size=16m"},
		mount{"tmpfs", m.stage + "/memory", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, "mode=755,size=10%"},
	)
}

func (m *Machine) mountRoot() error {
	root := m.stage + "/root"
	overlay := mount{"overlay", root, "overlay", unix.MS_RDONLY | unix.MS_NOATIME, "lowerdir=" + m.stage + "/layer:" + m.stage + "/image"}
	if m.writable {
		upper, err := m.upperLayer("rootfs", m.stage+"/image")
		if err != nil {
			return err
		}
		overlay.flags, overlay.options = unix.MS_NOATIME, overlay.options+upper
	}
	tmp := m.stage + "/disk/tmp"
	m.FreshDisk = !exists(tmp)
	if err := os.MkdirAll(tmp, 0o755); err != nil {
		return err
	}
	if err := unix.Chmod(tmp, 0o1777); err != nil {
		return err
	}
	run := m.stage + "/memory/run"
	if err := os.Mkdir(run, 0o755); err != nil {
		return err
	}
	err := mountAll(
		overlay,
		// The view is the root without what is mounted on it.
		mount{root, m.stage + "/view", "", unix.MS_BIND, ""},
		seeded(m.stage+"/image/tmp", tmp, tmp+"-work", root+"/tmp"),
		seeded(m.stage+"/image/run", run, run+"-work", root+"/run"),
		mount{m.stage + "/identity", root + identityDir, "", unix.MS_BIND, ""},
		mount{"tmpfs", "/dev/shm", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, "mode=1777,size=33%"},
		mount{"devpts", "/dev/pts", "devpts", unix.MS_NOSUID | unix.MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
		mount{"cgroup2", cgroupRoot, "cgroup2", inert, ""},
	)
	if err != nil {
		return err
	}
	if err := os.Mkdir(root+"/run/lock", 0o755); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return unix.Chmod(root+"/run/lock", 0o1777)
}

// seeded returns a mount at dir that keeps its writes in upper, and starts from what the
// image has there. Nothing is copied, so a large directory costs nothing.
func seeded(seed, upper, work, dir string) mount {
	info, err := os.Lstat(seed)
	if entries, _ := os.ReadDir(seed); err != nil || !info.IsDir() || len(entries) == 0 {
		return mount{upper, dir, "", unix.MS_BIND, ""}
	}
	_ = os.Mkdir(work, 0o700) // The mount fails without it.
	return mount{"overlay", dir, "overlay", unix.MS_NOATIME, "lowerdir=" + seed + ",upperdir=" + upper + ",workdir=" + work + "," + overlayOptions}
}

// enterRoot moves the root over the initramfs, which cannot be pivoted away from.
func (m *Machine) enterRoot() error {
	root := m.stage + "/root"
	stage, err := unix.Open(m.stage, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	for _, dir := range []string{"/dev", "/proc", "/sys"} {
		if err := mountAll(mount{dir, root + dir, "", unix.MS_MOVE, ""}); err != nil {
			return err
		}
	}
	if err := os.Chdir(root); err != nil {
		return err
	}
	if err := mountAll(mount{".", "/", "", unix.MS_MOVE, ""}); err != nil {
		return err
	}
	if err := unix.Chroot("."); err != nil {
		return err
	}
	m.stage = fmt.Sprintf("/proc/self/fd/%d", stage)

	folders := []string{Workspace}
	// A writable root has its home directories on the disk already.
	if !m.writable {
		folders = append(folders, "/home", "/root")
	}
	for _, dir := range folders {
		if err := m.overlayOnDisk(dir); err != nil {
			return err
		}
	}
	return nil
}

// openUsualPlaces lets programs write where they expect to, on a read-only root. A full disk
// must not keep an older agent's session from booting, so it does without a place that fails.
// It comes before the volumes, which may be inside these.
func (m *Machine) openUsualPlaces() error {
	if m.writable {
		return nil
	}
	for _, dir := range usualPlaces {
		// A link leads to a place that takes writes already, such as /run.
		if info, err := os.Lstat(dir); err == nil && info.IsDir() && !slices.Contains(m.volumes, dir) {
			if err := m.overlayOnDisk(dir); err != nil {
				log.Printf("%s stays read-only: %v", dir, err)
			}
		}
	}
	return m.makeWritable(resolvConf)
}

// overlayOnDisk makes a directory of the root writable, starting from what the image has in it.
func (m *Machine) overlayOnDisk(dir string) error {
	real := resolve(m.stage+"/view", dir)
	name := "folders" + filepath.Clean(dir)
	if _, err := m.upperLayer(name, m.stage+"/view"+real); err != nil {
		return err
	}
	m.homes[dir] = true
	return mountAll(seeded(m.stage+"/image"+real, m.stage+"/disk/"+name+"/upper", m.stage+"/disk/"+name+"/work", dir))
}

// upperLayer returns the overlay options for a layer on the disk. A new layer gets
// the owner and mode of the directory like.
func (m *Machine) upperLayer(name, like string) (string, error) {
	dir := m.stage + "/disk/" + name
	if !exists(dir + "/work") {
		if err := os.MkdirAll(dir+"/upper", 0o755); err != nil {
			return "", err
		}
		if err := copyAttributes(dir+"/upper", like); err != nil {
			return "", err
		}
		if name == "rootfs" {
			// Some image builders leave the root closed to everyone else.
			if err := os.Chmod(dir+"/upper", 0o755); err != nil {
				return "", err
			}
		}
		if err := os.Mkdir(dir+"/work", 0o700); err != nil {
			return "", err
		}
	}
	return ",upperdir=" + dir + "/upper,workdir=" + dir + "/work," + overlayOptions, nil
}

func copyAttributes(to, from string) error {
	var st unix.Stat_t
	if err := unix.Stat(from, &st); err != nil {
		return &os.PathError{Op: "stat", Path: from, Err: err}
	}
	if err := os.Chown(to, int(st.Uid), int(st.Gid)); err != nil {
		return err
	}
	if err := unix.Chmod(to, st.Mode&0o7777); err != nil {
		return err
	}
	return unix.UtimesNano(to, []unix.Timespec{st.Atim, st.Mtim})
}

// Sync makes the scratch disk hold every finished write.
func (m *Machine) Sync() error {
	disk, err := os.Open(m.stage + "/disk")
	if err != nil {
		return err
	}
	defer disk.Close()
	return os.NewSyscallError("sync the disk", unix.Syncfs(int(disk.Fd())))
}
